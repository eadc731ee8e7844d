//go:build integration

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/mockengine"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/engines"
)

func TestSGLangsRanksAreCollectedWithTheirReferenceFigures(t *testing.T) {
	t.Parallel()
	const key = "hunter2"
	set := testenv.Shared(t, "traces/dlrm-8rank")
	profiles, _ := filepath.Glob(filepath.Join(set, "*.gz"))
	m := startProfilerMock(t, mockengine.Config{Engine: engines.SGLang, Profiles: profiles, APIKey: key})
	refused, _ := m.attach("10ms")
	refused.wantExit(1, "401", "KERNELIGHT_API_KEY")

	m.URL += "/v1/"
	client, path := m.attachWithEnv([]string{"KERNELIGHT_API_KEY=" + key}, "10ms", "--set", "role=decode")
	stderr := client.wantExit(0).stderr.String()
	if !strings.HasPrefix(stderr, "warning: the engine pauses") {
		t.Errorf("it did not begin with a warning of the pause:\n%s", stderr)
	}
	if strings.Contains(stderr, key) {
		t.Errorf("it printed the key:\n%s", stderr)
	}
	var got referenceSet
	analysis := start(t, "analyze", path, "--json").wantExit(0)
	analysis.decodeStdout(&got)
	wantEqual(t, "analyze's stderr", analysis.stderr.String(), "")
	want := readReference(t, filepath.Join(set, "expected.json"))
	for rank, fields := range want.Ranks {
		number := json.Number(fmt.Sprint(rank))
		fields["file"] = fmt.Sprintf("1767.5-TP-%d-EP-%[1]d.trace.json.gz", rank)
		fields["engine"] = "sglang"
		fields["role"] = "decode"
		fields["ranks"] = map[string]any{"tp": number, "ep": number}
	}
	compareRanks(t, got, want)
	m.WantState(profilerStoppedOnce)
	wantPhrases(t, "the start request", m.StartBody(), `"with_stack":false`)
	if _, err := os.Stat(m.Directory()); err == nil {
		t.Errorf("%s was left behind", m.Directory())
	}
}

func TestVLLMsDirectoryIsFoundAndOnlyItsNewRankFilesTaken(t *testing.T) {
	t.Parallel()
	profile := testenv.Shared(t, "traces/vllm-b200-tp8-rank0/eager_trace.json.gz")
	m := startProfilerMock(t, mockengine.Config{Engine: engines.VLLM, Profiles: []string{profile}})
	withoutLauncher, _ := m.attach("10ms")
	withoutLauncher.wantExit(1, "--profile-dir", "--profiler-config.profiler=torch")

	config := fmt.Sprintf(`{"profiler": "torch", "torch_profiler_dir": %q}`, filepath.Base(m.Directory()))
	launcher := exec.Command("bash", "-c", "read", "--port", m.Port(), "--profiler-config", config)
	launcher.Args[0] = "vllm"
	launcher.Dir = filepath.Dir(m.Directory())
	startGPUWorker(t, launcher)
	want := analyzeCompleteness(t, profile).Ranks[0]
	for range 2 {
		client, path := m.attach("10ms")
		client.wantExit(0, "only 1 of the engine's 8 ranks")
		ranks := analyzeCompleteness(t, path).Ranks
		wantEqual(t, "ranks", len(ranks), 1)
		wantEqual(t, "breakdown", ranks[0].Breakdown, want.Breakdown)
		if !reflect.DeepEqual(ranks[0].TopKernels, want.TopKernels) {
			t.Errorf("got the top kernels %+v, want %+v", ranks[0].TopKernels, want.TopKernels)
		}
		if !strings.Contains(foldedStacksOf(t, path), "rank 0;prefill;") {
			t.Error("the stacks did not survive")
		}
	}
	m.WantState(mockengine.State{Starts: 2, Stops: 2})
	wantEqual(t, "the start request", m.StartBody(), "")
	wantEqual(t, "files left in vLLM's directory", len(listDirectory(t, m.Directory())), 4)
}

func TestAscendsDirectoriesAreCollectedAndParsedIfTheyAreRaw(t *testing.T) {
	t.Parallel()
	set := testenv.Shared(t, "traces/ascend-2rank")
	rank0 := filepath.Join(set, "rank0_ascend_pt")
	rank1 := filepath.Join(set, "rank1_ascend_pt")
	exportOneRawRank := func(into string) {
		testenv.WriteFile(t, into, "dp0_pp0_tp1_rank1_2026_ascend_pt/FRAMEWORK/torch.op_range", []byte("\x00raw"))
		testenv.Must(t, os.CopyFS(filepath.Join(into, "dp0_pp0_tp0_rank0_2026_ascend_pt"), os.DirFS(rank0)))
	}
	m := startProfilerMock(t, mockengine.Config{Engine: engines.VLLM, WriteDirectories: exportOneRawRank})
	testenv.Must(t, os.CopyFS(filepath.Join(m.Directory(), "earlier_ascend_pt"), os.DirFS(rank1)))
	// This python3 "parses" a raw directory by copying rank 1's output into it.
	tools := t.TempDir()
	python := fmt.Sprintf("#!/bin/sh\ncase $2 in *torch_npu*) cp -r --no-preserve=mode %q/. \"$3\";; esac", rank1)
	testenv.Must(t, os.WriteFile(filepath.Join(tools, "python3"), []byte(python), 0o777))

	variables := []string{"PATH=" + tools + ":" + os.Getenv("PATH")}
	client, path := m.attachWithEnv(variables, "10ms", "--profile-dir", m.Directory())
	client.wantExit(0)
	got := analyzeCompleteness(t, path).Ranks
	want := analyzeCompleteness(t, set).Ranks
	if len(got) != 2 {
		t.Fatalf("got the ranks %+v, want two", got)
	}
	wantEqual(t, "rank 0's breakdown", got[0].Breakdown, want[0].Breakdown)
	wantEqual(t, "rank 1's breakdown", got[1].Breakdown, want[1].Breakdown)
	wantEqual(t, "the second rank", got[1].Rank, want[1].Rank)
	wantEqual(t, "its tensor-parallel rank", got[1].Ranks["tp"], 1)
}

// startProbedEngine starts a worker with the probe, under an SGLang launcher that names the port of a mock.
// A test that uses it must not be parallel: while its probe records, no local SGLang can be profiled.
func startProbedEngine(t *testing.T, profile string, variables ...string) (gpuWorker, profilerMock) {
	build := standinBuild(t, 1, "")
	m := startProfilerMock(t, mockengine.Config{Engine: engines.SGLang, Profiles: []string{profile}})
	launcher := exec.Command("bash", "-c", `"$0"; exit`, build.Worker(), "--port", m.Port())
	launcher.Args[0] = "sglang"
	w := startGPUWorker(t, launcher, append(variables, "CUDA_INJECTION64_PATH="+build.Probe())...)
	w.do("init", "nvtx")
	t.Cleanup(func() {
		markers, _ := filepath.Glob(fmt.Sprintf("/tmp/.kernelight-*-%s-*", w.pid()))
		for _, marker := range markers {
			_ = os.Remove(marker)
		}
	})
	return w, m
}

// wantAttachMethods checks the ways of recording the worker that `ps` lists.
func (w gpuWorker) wantAttachMethods(want ...string) {
	w.t.Helper()
	var listing struct{ Workers []struct{ Attach []string } }
	start(w.t, "ps", "--json", w.pid()).wantExit(0).decodeStdout(&listing)
	if got := listing.Workers[0].Attach; !slices.Equal(got, want) {
		w.t.Errorf("ps lists the methods %v, want %v", got, want)
	}
}

func TestTheProbeAndTheEnginesProfilerNeverMeet(t *testing.T) {
	w, m := startProbedEngine(t, modern)
	w.wantAttachMethods("probe", "engine-url")

	recording, _ := w.attach()
	refused, _ := m.attach("10ms")
	refused.wantExit(1, "the probe is recording")
	recording.interrupt().wantExit(0)
	refused, _ = m.attach("10ms")
	refused.wantExit(1, "send the engine a request first")
	m.WantState(mockengine.State{})

	w.waitUntilFinalized(1)
	profiling, _ := m.attach("1h", "--max-profile-time", "0")
	profiling.waitForStderr("Recording through")
	wantPhrases(t, "ps during the profile", stdoutOf(t, "ps", w.pid()), "another capture")
	profiling.interrupt().wantExit(0)
	w.wantAttachMethods("engine-url")
	w.wantAttachError("PyTorch's profiler has run", "--engine-url")
}

func TestPSLeavesOutTheMethodsThatAFailedCaptureRuledOut(t *testing.T) {
	withoutKernels, m := startProbedEngine(t, writeProfileWithoutKernels(t, 0))
	client, _ := m.attach("10ms")
	client.wantExit(1, "no kernels")
	withoutKernels.wantAttachMethods("probe")

	underNsight, _ := startProbedEngine(t, modern, "STANDIN=under-nsys")
	underNsight.wantAttachError("another tool holds CUPTI")
	underNsight.wantAttachMethods("engine-url")
}
