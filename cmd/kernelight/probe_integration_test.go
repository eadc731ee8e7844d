//go:build integration

package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/standin"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// underEachBuild runs a test in parallel under two builds, which cover both toolkits and both sanitizers.
func underEachBuild(t *testing.T, test func(*testing.T, standin.Build)) {
	t.Helper()
	t.Parallel()
	for toolkit, sanitizer := range map[int]string{cuda12: addressSanitizer, cuda13: threadSanitizer} {
		t.Run(sanitizer, func(t *testing.T) {
			t.Parallel()
			test(t, standinBuild(t, toolkit, sanitizer))
		})
	}
}

// wantSteps checks that a trace's flame graph is exactly that of a number of the worker's steps.
func wantSteps(t *testing.T, path string, steps int) {
	t.Helper()
	wantEqual(t, "folded stacks", foldedStacksOf(t, path), foldedStacksOfSteps(steps))
}

func TestTheProbeIsDormantThenRecordsTheWorkAgainAndAgain(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := startProbedWorker(t, build)
		start(t, "ps", w.pid()).wantExit(0)
		mapped, err := os.ReadFile("/proc/" + w.pid() + "/maps")
		testenv.Must(t, err)
		if strings.Contains(string(mapped), "libcupti") {
			t.Error("CUPTI was loaded before anyone attached")
		}
		wantEqual(t, "CUPTI's state before anyone attached", w.do("step 5", "state"), "untouched")
		for round := 1; round <= 3; round++ {
			const steps = 10 + 4*500
			path := w.record("step 10", "threads 500")
			wantSteps(t, path, steps)
			report := analyzeCompleteness(t, path)
			wantEqual(t, "findings", strings.Join(findingIDs(report), " "), "")
			wantEqual(t, "collectives", report.Ranks[0].CollectiveKernelCount, steps)
			wantEqual(t, "bytes copied", report.Ranks[0].MemcpyBytes, steps*4096)
			w.waitUntilFinalized(round)
			w.do("step 5")
		}
		w.wantCleanExit()
	})
}

func TestEveryDetailOfTheProbesRecords(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := startProbedWorker(t, build)
		path := w.record("step", "graph", "second-device", "reload 2")
		var got []string
		for _, e := range eventsOf(t, path, trace.Kernel, trace.Collective, trace.Memcpy, trace.Memset) {
			got = append(got, fmt.Sprintf("%d/%s/%s %s %s %d %s %s",
				e.Worker, e.Device, e.Stream, e.Kind, e.Name, e.Duration, e.Bytes, e.Attributes))
		}
		const shape = ` - {"grid":[128,2,1],"block":[256,1,1],"registers":64,"shared_bytes":33792`
		want := []string{
			"0/0/7 memcpy Memcpy HtoD (Pinned -> Device) 3000 4096 ",
			"0/0/7 kernel void blas::gemm<float, 64>(float*) 40000" + shape + "}",
			"0/0/7 collective ncclDevKernel_AllReduce(int) 10000" + shape + "}",
			"0/0/7 memset Memset (Device) 1000 64 ",
			"0/0/7 kernel node_a 5000" + shape + `,"graph":3}`,
			"0/0/7 kernel node_b 7000" + shape + `,"graph":3}`,
			`0/0/7 memcpy Memcpy HtoD (Pinned -> Device) 2000 8 {"graph":3}`,
			`0/0/7 memcpy Memcpy PtoP (Device -> Device) 9000 1048576 {"from_device":0,"to_device":1}`,
			"1/1/7 kernel on_second_device 6000" + shape + "}",
			"0/0/7 kernel module_0 0" + shape + "}",
			"0/0/7 kernel module_1 0" + shape + "}",
		}
		slices.Sort(got)
		slices.Sort(want)
		wantEqual(t, "device work", strings.Join(got, "\n"), strings.Join(want, "\n"))

		calls := map[string]int{}
		for _, e := range eventsOf(t, path, trace.Launch) {
			calls[e.Name]++
			wantEqual(t, "the thread of "+e.Name, e.Thread, trace.Some(int64(w.Process.Pid)))
		}
		wantCalls := map[string]int{
			"cudaMemcpyAsync": 1, "cudaLaunchKernel": 4, "cuLaunchKernelEx": 1, "cudaMemsetAsync": 1,
			"cudaStreamSynchronize": 1, "cudaGraphLaunch": 1, "cudaMemcpyPeerAsync": 1,
		}
		if !maps.Equal(calls, wantCalls) {
			t.Errorf("got the calls %v, want %v", calls, wantCalls)
		}

		workers := testenv.Open(t, path).Workers()
		if len(workers) != 2 {
			t.Fatalf("got the workers %+v, want two", workers)
		}
		wantEqual(t, "GPU 0's UUID", workers[0].DeviceUUID, "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf")
		wantEqual(t, "GPU 1's name", workers[1].DeviceName, `Stand-in "GPU" 1`)
		wantEqual(t, "NCCL's version", workers[0].Versions["nccl"], "2.27.3")
		wantEqual(t, "the driver's version", workers[0].Versions["cuda_driver"], "13.1")
		if workers[0].Versions["cupti"] == "" {
			t.Error("CUPTI's version is missing")
		}
		wantPhrases(t, "the folded stacks", foldedStacksOf(t, path), ";replay;(graph replay);[other];node_b 7000")
		wantEveryLaunchRecorded(t, path)
		w.wantCleanExit()
	})
}

// wantEveryLaunchRecorded checks that all of a trace's device work is linked to the call that launched it.
func wantEveryLaunchRecorded(t *testing.T, path string) {
	t.Helper()
	if folded := foldedStacksOf(t, path); strings.Contains(folded, "no launch") {
		t.Errorf("some device work has no launch:\n%s", folded)
	}
}

func TestTheDeviceLevelRecordsDeviceWorkAlone(t *testing.T) {
	t.Parallel()
	w := startProbedWorker(t, standinBuild(t, cuda13, noSanitizer))
	client, path := w.attach("--level", "device", "--collective", "gemm")
	wantEqual(t, "CUPTI's state", w.do("step 3", "state"), "attached=1 tracing=1 calls=0 finalized=0")
	client.interrupt().wantExit(0)
	wantEqual(t, "events", len(eventsOf(t, path)), 3*4)
	wantEqual(t, "collectives", len(eventsOf(t, path, trace.Collective)), 3*2)
}

func TestTheProbeSurvivesAndReportsWhatCUPTIGetsWrong(t *testing.T) {
	t.Parallel()
	const anyNumber = -1
	for _, c := range []struct {
		switches, version, commands string
		kernels, dropped            int64
		finding, phrase             string
	}{
		{"drops-records", "", "step 50", 90, 10, "dropped-records", "10 records"},
		{"short-of-memory", "", "step 50", 90, 0, "zero-timestamps", "10 records"},
		{"", "", "step,flush,hang", anyNumber, 0, "unfinished-records", "operations had not finished"},
		{"", "", "busy", anyNumber, 0, "", ""},
		{"foreign-clock", "", "step", 0, 0, "capture-spoiled", "9 records timed outside"},
		{"", "", "kineto,step", 0, 0, "capture-spoiled", "callbacks taken"},
		{"hoards-buffers", "", "step,kineto", 0, 0, "capture-spoiled", "buffers kept"},
		{"kineto-was-first", "", "step", 2, 0, "capture-spoiled", "1 foreign buffers"},
		{"fields-moved", "130400", "step", 0, 0, "unreadable-records", "2 records or buffers of CUPTI version 130400"},
		{"disable-deadlocks", "24", "threads 20", 160, 0, "", ""},
		{"no-call-filter", "", "step 2", 4, 0, "", ""},
	} {
		t.Run(c.switches+" "+c.commands, func(t *testing.T) {
			t.Parallel()
			variables := []string{"STANDIN=" + c.switches}
			if c.version != "" {
				variables = append(variables, "STANDIN_VERSION="+c.version)
			}
			w := startProbedWorker(t, standinBuild(t, cuda12, addressSanitizer), variables...)
			path := w.record(strings.Split(c.commands, ",")...)
			report := analyzeCompleteness(t, path)
			if c.kernels != anyNumber {
				wantEqual(t, "kernels", report.Ranks[0].KernelCount, c.kernels)
			}
			wantEqual(t, "dropped records", report.Dropped, c.dropped)
			wantEqual(t, "findings", strings.Join(findingIDs(report), " "), c.finding)
			wantPhrases(t, "the findings", fmt.Sprint(report.Findings), c.phrase)
			if c.finding == "" {
				wantEveryLaunchRecorded(t, path)
			}
			waitUntil(t, "tracing is off", func() bool {
				return strings.Contains(w.do("step", "state"), "tracing=0 calls=0")
			})
			otherProfilerUsesCUPTI := c.finding == "capture-spoiled" && c.switches != "foreign-clock"
			if otherProfilerUsesCUPTI && !strings.HasSuffix(w.do("state"), "finalized=0") {
				t.Error("CUPTI was finalized under another profiler")
			}
			w.wantCleanExit()
		})
	}
}

func TestGraphNodesAreUnlinkedRatherThanWronglyLinked(t *testing.T) {
	t.Parallel()
	for _, toolkit := range []int{cuda12, cuda13} {
		w := startProbedWorker(t, standinBuild(t, toolkit, noSanitizer))
		for round := range 2 {
			path := w.record("step", "graph")
			if toolkit == cuda12 && round > 0 { // That CUPTI gives wrong correlations after a first capture.
				wantPhrases(t, "the stacks", foldedStacksOf(t, path),
					"(no launch recorded);(graph replay);[other];node_a 5000")
				wantFindingIDs(t, path, "graph-launches-unlinked")
			} else {
				wantPhrases(t, "the stacks", foldedStacksOf(t, path),
					"(no step);replay;(graph replay);[other];node_a 5000")
				wantFindingIDs(t, path)
			}
		}
	}
}

func TestAWorkerThatCannotBeRecordedSaysWhyAndRunsOn(t *testing.T) {
	t.Parallel()
	for variable, cause := range map[string]string{
		"STANDIN=under-nsys":    "another tool holds CUPTI",
		"STANDIN=init-fails":    "has not initialised CUDA",
		"STANDIN=no-permission": "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES",
		"STANDIN_VERSION=22":    "older than CUDA 12.6",
		"KERNELIGHT_CUPTI=/no":  "cannot load KERNELIGHT_CUPTI",
	} {
		w := startProbedWorker(t, standinBuild(t, cuda12, addressSanitizer), variable)
		w.wantAttachError(cause)
		w.wantAttachError(cause)
		w.do("step")
		w.wantCleanExit()
	}
}

// This test is not parallel, because it moves a library out of the shared builds.
func TestTheProbeFindsCUPTIOrSaysWhatToInstall(t *testing.T) {
	wheels := map[int]string{cuda12: "nvidia-cuda-cupti-cu12==12.*", cuda13: "nvidia-cuda-cupti==13.*"}
	for toolkit, wheel := range wheels {
		build := standinBuild(t, toolkit, noSanitizer)
		installed := build.Cupti()
		elsewhere := filepath.Join(t.TempDir(), filepath.Base(installed))
		testenv.Must(t, os.Rename(installed, elsewhere))
		restore := func() { _ = os.Rename(elsewhere, installed) }
		t.Cleanup(restore)

		alreadyLoaded := startProbedWorker(t, build, "LD_PRELOAD="+elsewhere)
		wantSteps(t, alreadyLoaded.record("step"), 1)
		if system, _ := filepath.Glob("/usr/local/cuda*"); system != nil {
			continue // The probe would rightly find that one.
		}
		w := startProbedWorker(t, build, "CUDA_HOME=", "LD_LIBRARY_PATH=")
		w.wantAttachError("pip install '" + wheel + "'")
		restore()
		wantSteps(t, w.record("step"), 1)
	}
}

func TestAStalledAgentCostsOnlyCountedRecords(t *testing.T) {
	t.Parallel()
	w := startProbedWorker(t, standinBuild(t, cuda13, noSanitizer))
	client, path := w.attach("--level", "device")
	agent := childPIDs(client.Process.Pid)[0]
	freezeProcess(t, agent)
	for range 20 {
		w.do("flood 100", "flush")
	}
	testenv.Must(t, syscall.Kill(agent, syscall.SIGCONT))
	client.interrupt().wantExit(0)
	report := analyzeCompleteness(t, path)
	if report.Dropped == 0 {
		t.Error("nothing was dropped, so the probe's memory is not bounded")
	}
	wantEqual(t, "kernels kept or dropped", report.Ranks[0].KernelCount+report.Dropped, 200_000)
}

func TestAnEmptyBufferPoolCostsOnlyCountedRecords(t *testing.T) {
	t.Parallel()
	// The older version crashes if it gets no buffer, so there the probe can only estimate its loss.
	for version, countIsExact := range map[string]bool{"26": false, "28": true} {
		w := startProbedWorker(t, standinBuild(t, cuda12, noSanitizer), "STANDIN=hoards-buffers",
			"STANDIN_VERSION="+version)
		client, path := w.attach("--level", "device")
		w.do("flood 4000")
		client.interrupt().wantExit(0)
		report := analyzeCompleteness(t, path)
		kept := report.Ranks[0].KernelCount
		if kept < 100_000 {
			t.Errorf("version %s kept %d of 400,000 kernels, want at least 100,000", version, kept)
		}
		if countIsExact {
			wantEqual(t, "kernels kept or dropped", kept+report.Dropped, 400_000)
		}
		wantEqual(t, "findings", strings.Join(findingIDs(report), " "), "dropped-records")
		w.wantCleanExit()
	}
}

func TestOneSpoiledCaptureDoesNotSpoilTheNext(t *testing.T) {
	t.Parallel()
	w := startProbedWorker(t, standinBuild(t, cuda12, addressSanitizer), "STANDIN=hoards-buffers")
	w.record("step", "kineto")
	path := w.record("step")
	wantSteps(t, path, 1)
	wantFindingIDs(t, path)
	w.waitUntilFinalized(1)
}

func TestOnlyARuntimeLaunchOfTheWorkersOwnFinalizes(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := startProbedWorker(t, build)
		for range 2 {
			wantSteps(t, w.record("step"), 1)
			start(t, "ps", w.pid()).wantExit(0)
		}
		wantPhrases(t, "the state before a runtime launch", w.do("no-runtime-launch 10", "state"), "finalized=0")
		w.waitUntilFinalized(1)
	})
}

func TestTheProbeStopsWhenItsAgentVanishes(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := startProbedWorker(t, build)
		client, _ := w.attach()
		wantPhrases(t, "ps", stdoutOf(t, "ps", w.pid()), "another capture")
		w.wantAttachError("another capture")
		testenv.Must(t, syscall.Kill(childPIDs(client.Process.Pid)[0], syscall.SIGKILL))
		waitUntil(t, "CUPTI is finalized", func() bool {
			return strings.HasSuffix(w.do("threads 20", "state"), "finalized=1")
		})
		wantSteps(t, w.record("step"), 1)
		w.wantCleanExit()
	})
}

func TestAWorkerThatExitsHandsOverItsLastRecords(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := startProbedWorker(t, build)
		client, path := w.attach()
		w.do("step 4")
		w.wantCleanExit()
		client.wantExit(0, "it shut down")
		wantSteps(t, path, 4)
	})
}
