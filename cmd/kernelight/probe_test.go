package main

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/standin"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// underEachBuild covers both toolkits and both sanitizers.
func underEachBuild(t *testing.T, test func(*testing.T, standin.Build)) {
	t.Helper()
	for _, build := range []struct {
		toolkit   int
		sanitizer string
	}{{0, "address,undefined"}, {1, "thread"}} {
		t.Run(build.sanitizer, func(t *testing.T) { test(t, standins(t, build.toolkit, build.sanitizer)) })
	}
}

func plantedStacks(steps int) string {
	return fmt.Sprintf("worker 0;decode;Memset (Device) %d\nworker 0;decode;attention;blas::gemm %d\n"+
		"worker 0;decode;ncclDevKernel_AllReduce %d\nworker 0;decode;upload;Memcpy HtoD (Pinned -> Device) %d\n",
		steps*1000, steps*40_000, steps*10_000, steps*3000)
}

func TestTheProbeIsDormantThenRecordsThePlantedWorkAgainAndAgain(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := prepared(t, build)
		start(t, "ps", w.pid()).exits(0)
		mapped, _ := os.ReadFile("/proc/" + w.pid() + "/maps")
		if w.do("step 5", "state") != "untouched" || strings.Contains(string(mapped), "libcupti") {
			t.Fatal("CUPTI was touched before anyone attached")
		}
		for round := 1; round <= 3; round++ {
			path := w.record("step 10", "threads 500")
			if got, report := foldedOf(
				t,
				path,
			), reportOf(
				t,
				path,
			); got != plantedStacks(2010) || len(report.Findings) > 0 ||
				report.Ranks[0].CollectiveKernelCount != 2010 ||
				report.Ranks[0].MemcpyBytes != 2010*4096 {
				t.Fatalf("round %d:\n%s%+v", round, got, report)
			}
			w.goesDormant(round)
			w.do("step 5")
		}
		w.endsCleanly()
	})
}

func TestEveryDetailOfTheProbesRecords(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := prepared(t, build)
		path := w.record("step", "graph", "second-device", "reload 2")
		var got []string
		for _, e := range eventsOf(t, path, trace.Kernel, trace.Collective, trace.Memcpy, trace.Memset) {
			got = append(
				got,
				fmt.Sprintf(
					"%d/%s/%s %s %s %d %s %s",
					e.Worker,
					e.Device,
					e.Stream,
					e.Kind,
					e.Name,
					e.Duration,
					e.Bytes,
					e.Attributes,
				),
			)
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
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}

		calls := map[string]int{}
		for _, e := range eventsOf(t, path, trace.Launch) {
			calls[e.Name]++
			if e.Thread != trace.Some(int64(w.Process.Pid)) {
				t.Errorf("%s has thread %s", e.Name, e.Thread)
			}
		}
		if want := (map[string]int{
			"cudaMemcpyAsync": 1, "cudaLaunchKernel": 4, "cuLaunchKernelEx": 1, "cudaMemsetAsync": 1,
			"cudaStreamSynchronize": 1, "cudaGraphLaunch": 1, "cudaMemcpyPeerAsync": 1,
		}); !maps.Equal(calls, want) {
			t.Errorf("calls = %v", calls)
		}
		workers := testenv.Open(t, path).Workers()
		if len(workers) != 2 || workers[0].DeviceUUID != "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf" || workers[1].DeviceName != `Stand-in "GPU" 1` ||
			workers[0].Versions["nccl"] != "2.27.3" ||
			workers[0].Versions["cuda_driver"] != "13.1" ||
			workers[0].Versions["cupti"] == "" {
			t.Errorf("workers = %+v", workers)
		}
		if folded := foldedOf(
			t,
			path,
		); !strings.Contains(folded, ";replay;(graph replay);[other];node_b 7000") ||
			strings.Contains(folded, "no launch") {
			t.Error(folded)
		}
		w.endsCleanly()
	})
}

func TestTheLighterLevelRecordsDeviceWorkAlone(t *testing.T) {
	w := prepared(t, standins(t, 1, ""))
	client, path := w.attach("--level", "device", "--collective", "gemm")
	if state := w.do("step 3", "state"); state != "attached=1 tracing=1 calls=0 finalized=0" {
		t.Errorf("CUPTI's state is %s", state)
	}
	client.interrupt().exits(0)
	if all, collectives := eventsOf(
		t,
		path,
	), eventsOf(
		t,
		path,
		trace.Collective,
	); len(all) != 3*4 ||
		len(collectives) != 3*2 {
		t.Errorf("events = %+v", all)
	}
}

func TestTheProbeSurvivesAndReportsWhatCUPTIGetsWrong(t *testing.T) {
	for _, c := range []struct {
		switches, version string
		commands          []string
		kernels, dropped  int64
		finding, says     string
	}{
		{"drops-records", "", []string{"step 50"}, 90, 10, "dropped-records", "10 records"},
		{"short-of-memory", "", []string{"step 50"}, 90, 0, "zero-timestamps", "10 records"},
		{"", "", []string{"step", "flush", "hang"}, -1, 0, "unfinished-records", "operations had not finished"},
		{"", "", []string{"busy"}, -1, 0, "", ""},
		{"foreign-clock", "", []string{"step"}, 0, 0, "capture-spoiled", "9 records timed outside"},
		{"", "", []string{"kineto", "step"}, 0, 0, "capture-spoiled", "callbacks taken"},
		{"hoards-buffers", "", []string{"step", "kineto"}, 0, 0, "capture-spoiled", "buffers kept"},
		{"kineto-was-first", "", []string{"step"}, 2, 0, "capture-spoiled", "1 foreign buffers"},
		{"fields-moved", "130400", []string{"step"}, 0, 0, "unreadable-records", "2 records or buffers of CUPTI version 130400"},
		{"disable-deadlocks", "24", []string{"threads 20"}, 160, 0, "", ""},
		{"no-call-filter", "", []string{"step 2"}, 4, 0, "", ""},
	} {
		t.Run(c.switches+strings.Join(c.commands, ","), func(t *testing.T) {
			variables := []string{"STANDIN=" + c.switches}
			if c.version != "" {
				variables = append(variables, "STANDIN_VERSION="+c.version)
			}
			w := prepared(t, standins(t, 0, "address,undefined"), variables...)
			path := w.record(c.commands...)
			report := reportOf(t, path)
			if c.kernels >= 0 && report.Ranks[0].KernelCount != c.kernels || report.Dropped != c.dropped ||
				strings.Join(findingIDs(report), " ") != c.finding ||
				!strings.Contains(fmt.Sprint(report.Findings), c.says) ||
				c.finding == "" && strings.Contains(foldedOf(t, path), "no launch") {
				t.Errorf(
					"%d kernels, %d dropped, findings %+v",
					report.Ranks[0].KernelCount,
					report.Dropped,
					report.Findings,
				)
			}
			eventually(
				t,
				"tracing is off",
				func() bool { return strings.Contains(w.do("step", "state"), "tracing=0 calls=0") },
			)
			// Another profiler's CUPTI is not ours to finalize.
			if shared := c.finding == "capture-spoiled" &&
				c.switches != "foreign-clock"; shared &&
				!strings.HasSuffix(w.do("state"), "finalized=0") {
				t.Error("CUPTI was finalized under another profiler")
			}
			w.endsCleanly()
		})
	}
}

func TestGraphNodesAreUnlinkedRatherThanWronglyLinked(t *testing.T) {
	for toolkit, wrongLater := range []bool{true, false} {
		w := prepared(t, standins(t, toolkit, ""))
		for round := range 2 {
			path := w.record("step", "graph")
			want, findings := "(no step);replay;(graph replay);[other];node_a 5000", ""
			if round > 0 && wrongLater {
				want, findings = "(no launch recorded);(graph replay);[other];node_a 5000", "graph-launches-unlinked"
			}
			if folded, ids := foldedOf(
				t,
				path,
			), findingIDs(
				reportOf(t, path),
			); !strings.Contains(folded, want) ||
				strings.Join(ids, "") != findings {
				t.Errorf("toolkit %d, round %d: %v\n%s", toolkit, round, ids, folded)
			}
		}
	}
}

func TestAWorkerThatCannotBeRecordedSaysWhyAndRunsOn(t *testing.T) {
	for variable, cause := range map[string]string{
		"STANDIN=under-nsys":    "another tool holds CUPTI",
		"STANDIN=init-fails":    "has not initialised CUDA",
		"STANDIN=no-permission": "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES",
		"STANDIN_VERSION=22":    "older than CUDA 12.6",
		"KERNELIGHT_CUPTI=/no":  "cannot load KERNELIGHT_CUPTI",
	} {
		w := prepared(t, standins(t, 0, "address,undefined"), variable)
		for range 2 {
			start(t, "attach", w.pid(), "-o", filepath.Join(t.TempDir(), "run.trace")).exits(1, cause)
		}
		w.do("step")
		w.endsCleanly()
	}
}

func TestTheProbeFindsCUPTIOrSaysWhatToInstall(t *testing.T) {
	for toolkit, wheel := range []string{"nvidia-cuda-cupti-cu12==12.*", "nvidia-cuda-cupti==13.*"} {
		build := standins(t, toolkit, "")
		installed, elsewhere := build.Cupti(), filepath.Join(t.TempDir(), filepath.Base(build.Cupti()))
		testenv.Must(t, os.Rename(installed, elsewhere))
		restore := func() { _ = os.Rename(elsewhere, installed) }
		t.Cleanup(restore)

		loaded := prepared(t, build, "LD_PRELOAD="+elsewhere)
		if got := foldedOf(t, loaded.record("step")); got != plantedStacks(1) {
			t.Errorf("with CUPTI already loaded:\n%s", got)
		}
		if system, _ := filepath.Glob("/usr/local/cuda*"); system != nil {
			continue // the probe would rightly find that one
		}
		w := prepared(t, build, "CUDA_HOME=", "LD_LIBRARY_PATH=")
		start(t, "attach", w.pid(), "-o", filepath.Join(t.TempDir(), "run.trace")).exits(1, "pip install '"+wheel+"'")
		restore()
		if got := foldedOf(t, w.record("step")); got != plantedStacks(1) {
			t.Errorf("after installing it:\n%s", got)
		}
	}
}

func TestAStalledAgentOrAnEmptyPoolCostsOnlyCountedRecords(t *testing.T) {
	w := prepared(t, standins(t, 1, ""))
	client, path := w.attach("--level", "device")
	agent := children(client.Process.Pid)[0]
	testenv.Must(t, syscall.Kill(agent, syscall.SIGSTOP))
	for range 20 {
		w.do("flood 100", "flush")
	}
	testenv.Must(t, syscall.Kill(agent, syscall.SIGCONT))
	client.interrupt().exits(0)
	if report := reportOf(t, path); report.Dropped == 0 || report.Ranks[0].KernelCount+report.Dropped != 200_000 {
		t.Errorf("kept %d and dropped %d of 200,000", report.Ranks[0].KernelCount, report.Dropped)
	}

	for version, exact := range map[string]bool{"26": false, "28": true} { // the older crashes if it gets no buffer
		w := prepared(t, standins(t, 0, ""), "STANDIN=hoards-buffers", "STANDIN_VERSION="+version)
		client, path := w.attach("--level", "device")
		w.do("flood 4000")
		client.interrupt().exits(0)
		report := reportOf(t, path)
		if kept := report.Ranks[0].KernelCount; kept < 100_000 || exact && kept+report.Dropped != 400_000 ||
			!slices.Equal(findingIDs(report), []string{"dropped-records"}) {
			t.Errorf("version %s kept %d of 400,000: %+v", version, kept, report.Findings)
		}
		w.endsCleanly()
	}
}

func TestOneSpoiledCaptureDoesNotSpoilTheNext(t *testing.T) {
	w := prepared(t, standins(t, 0, "address,undefined"), "STANDIN=hoards-buffers")
	w.record("step", "kineto")
	if path := w.record("step"); foldedOf(t, path) != plantedStacks(1) || len(reportOf(t, path).Findings) > 0 {
		t.Errorf("findings = %+v", reportOf(t, path).Findings)
	}
	w.goesDormant(1)
}

func TestOnlyARuntimeLaunchOfTheWorkersOwnFinalizes(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := prepared(t, build)
		for range 2 {
			if got := foldedOf(t, w.record("step")); got != plantedStacks(1) {
				t.Error(got)
			}
			start(t, "ps", w.pid()).exits(0)
		}
		if state := w.do("no-runtime-launch 10", "state"); !strings.HasSuffix(state, "finalized=0") {
			t.Errorf("before a launch through the runtime, the state is %s", state)
		}
		w.goesDormant(1)
	})
}

func TestTheProbeStopsWhenItsAgentVanishes(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := prepared(t, build)
		client, _ := w.attach()
		if table := start(t, "ps", w.pid()).exits(0).stdout.String(); !strings.Contains(table, "another capture") {
			t.Error(table)
		}
		start(t, "attach", w.pid(), "-o", filepath.Join(t.TempDir(), "second.trace")).exits(1, "another capture")
		testenv.Must(t, syscall.Kill(children(client.Process.Pid)[0], syscall.SIGKILL))
		eventually(
			t,
			"CUPTI is finalized",
			func() bool { return strings.HasSuffix(w.do("threads 20", "state"), "finalized=1") },
		)
		if got := foldedOf(t, w.record("step")); got != plantedStacks(1) {
			t.Error(got)
		}
		w.endsCleanly()
	})
}

func TestAWorkerThatExitsHandsOverItsLastRecords(t *testing.T) {
	underEachBuild(t, func(t *testing.T, build standin.Build) {
		w := prepared(t, build)
		client, path := w.attach()
		w.do("step 4")
		w.endsCleanly()
		client.exits(0, "it shut down")
		if got := foldedOf(t, path); got != plantedStacks(4) {
			t.Error(got)
		}
	})
}

func TestAForkedChildIsNoWorkerAndHidesNoDeath(t *testing.T) {
	w := prepared(t, standins(t, 0, "address,undefined"))
	client, _ := w.attach()
	child, err := strconv.Atoi(w.do("fork"))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = syscall.Kill(child, syscall.SIGKILL) })
	start(t, "ps", strconv.Itoa(child)).exits(1, "not a worker")
	testenv.Must(t, w.Process.Kill())
	client.exits(0, "it died")
}

func TestSavedBuffersReplayToTheSameFigures(t *testing.T) {
	build, dump := standins(t, 1, ""), filepath.Join(t.TempDir(), "raw.cupti")
	original := reportOf(t, prepared(t, build, "KERNELIGHT_PROBE_DUMP="+dump).record("step 300", "graph 2"))
	replayed := reportOf(t, prepared(t, build).record("replay "+dump))
	if !slices.Equal(replayed.TopKernels, original.TopKernels) || replayed.DeviceNS != 300*54_000+2*14_000 ||
		len(replayed.Findings) > 0 {
		t.Errorf("got %+v, want %+v", replayed, original)
	}
}

func TestAWorkerIsPlacedByItsTitleAndLauncherUnlessTheUserKnowsBetter(t *testing.T) {
	build := standins(t, 1, "")
	launcher := exec.Command(
		"bash",
		"-c",
		`(exec -a VLLM::Worker_PP1_TP2 "$0"); :`,
		build.Worker(),
		"--tensor-parallel-size=4",
		"--api-key",
		"hunter2",
		"--port",
		"1",
		"--profiler-config.torch_profiler_dir=/p",
		"--kv-transfer-config",
		`{"kv_role": "kv_consumer"}`,
	)
	launcher.Args[0] = "vllm"
	w := startGPUWorker(t, launcher, "CUDA_INJECTION64_PATH="+build.Probe())
	w.do("nvtx")
	if table := start(
		t,
		"ps",
		w.pid(),
	).exits(
		0,
	).stdout.String(); !strings.HasSuffix(
		table,
		"  --engine-url http://127.0.0.1:1\n",
	) {
		t.Errorf("before the probe has loaded:\n%s", table)
	}
	start(
		t,
		"attach",
		w.pid(),
		"-o",
		filepath.Join(t.TempDir(), "t"),
	).exits(
		1,
		"not launched with `kernelight run`; use --engine-url",
	)

	w.do("init")
	table := strings.Join(strings.Fields(start(t, "ps", w.pid()).exits(0).stdout.String()), " ")
	if !strings.HasSuffix(table, `vllm decode pp1,tp2 0 Stand-in "GPU" 0 probe, or --engine-url http://127.0.0.1:1`) {
		t.Error(table)
	}
	client, path := w.attach(
		"--set",
		"replica=d0",
		"--set",
		strconv.Itoa(children(w.Process.Pid)[0])+":pp=3",
		"--set",
		"1:role=wrong",
		"--set",
		"nccl_version=9",
	)
	client.interrupt().exits(0, "--set 1:role=wrong matched no worker")
	got := testenv.Open(t, path).Workers()[0]
	if text := fmt.Sprint(
		got.Role,
		" ",
		got.Replica,
		" ",
		got.Rank,
		got.Ranks,
		" ",
		got.Versions["vllm"],
		" ",
		got.Versions["nccl"],
	); text != "decode d0 6 map[pp:3 tp:2] 0.18.1 9" ||
		slices.Contains(got.Arguments, "hunter2") ||
		!slices.Contains(got.Arguments, "--api-key") {
		t.Errorf("%s: %+v", text, got)
	}
}

func TestTheProbeInRealPythonWithThreadsAndForks(t *testing.T) {
	python, build := testenv.Python(t, "torch, setproctitle"), standins(t, 1, "")
	w := startGPUWorker(
		t,
		exec.Command(
			binary,
			"run",
			"--probe-dir",
			t.TempDir(),
			"--",
			python,
			testenv.Fixture("cupti/torch_worker.py"),
			build.Driver(),
		),
		"KERNELIGHT_CUPTI="+build.Cupti(),
		"SGLANG_DP_RANK=5",
		"PYTHONWARNINGS=ignore",
	)
	// A fork before CUDA starts is how engines make their workers.
	w.do("threads 5", "fork 1", "init", "title sglang::scheduler_MOE_DP1_TP3_EP3", "fork 2")
	for range 2 {
		report := reportOf(t, w.record("threads 100", "fork 3", "threads 100"))
		if r := report.Ranks[0]; len(report.Ranks) != 1 || len(report.Findings) > 0 || r.KernelCount != 800 ||
			r.KernelNS != 800*2000 ||
			*r.Engine != "sglang" ||
			fmt.Sprint(r.Rank, r.Ranks) != "3 map[dp:5 ep:3 moe_dp:1 tp:3]" {
			t.Errorf("report = %+v", report)
		}
	}
	w.endsCleanly()
}
