//go:build integration

package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// These tests cover how the probe gets into a process, and what it says of that process.

func TestAForkedChildIsNoWorkerAndHidesNoDeath(t *testing.T) {
	t.Parallel()
	w := startProbedWorker(t, standinBuild(t, cuda12, addressSanitizer))
	client, _ := w.attach()
	child, err := strconv.Atoi(w.do("fork"))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = syscall.Kill(child, syscall.SIGKILL) })
	start(t, "ps", strconv.Itoa(child)).wantExit(1, "not a worker")
	testenv.Must(t, w.Process.Kill())
	client.wantExit(0, "it died")
}

func TestSavedBuffersReplayToTheSameFigures(t *testing.T) {
	t.Parallel()
	build := standinBuild(t, cuda13, noSanitizer)
	dump := filepath.Join(t.TempDir(), "raw.cupti")
	original := analyzeCompleteness(
		t,
		startProbedWorker(t, build, "KERNELIGHT_PROBE_DUMP="+dump).record("step 300", "graph 2"),
	)
	replayed := analyzeCompleteness(t, startProbedWorker(t, build).record("replay "+dump))
	if !slices.Equal(replayed.TopKernels, original.TopKernels) {
		t.Errorf("got the kernels %+v, want %+v", replayed.TopKernels, original.TopKernels)
	}
	wantEqual(t, "device time", replayed.DeviceNS, 300*54_000+2*14_000)
	wantEqual(t, "findings", strings.Join(findingIDs(replayed), " "), "")
}

func TestOnlyTheProbesUserOrRootMayAttach(t *testing.T) {
	testenv.RequireRoot(t, "to run as another user")
	w := startProbedWorker(t, standinBuild(t, cuda13, noSanitizer))
	table := startAsUser(t, 61002, "ps", w.pid()).wantExit(0).stdout.String()
	wantPhrases(t, "ps", table, "only its own user (uid 0) or root")
}

func TestTheProbeMayBeLoadedAfterCUDAHasStarted(t *testing.T) {
	t.Parallel()
	build := standinBuild(t, cuda13, noSanitizer)
	w := startGPUWorker(t, exec.Command(build.Worker()))
	w.do("init", "nvtx", "step", "inject "+build.Probe(), "inject "+build.Probe())
	// The program's NVTX has already settled on having no tool, so there are no steps.
	folded := foldedStacksOf(t, w.record("step 2"))
	wantPhrases(t, "the folded stacks", folded, "worker 0;(no step);blas::gemm 80000\n")
	if strings.Contains(folded, "worker 1") {
		t.Errorf("loading the probe twice made a second worker:\n%s", folded)
	}
	w.wantCleanExit()
}

// This test is not parallel: while a probe records a worker of vLLM's, no local vLLM can be profiled.
func TestAWorkersRanksComeFromItsTitleAndLauncherUnlessTheUserSetsThem(t *testing.T) {
	build := standinBuild(t, cuda13, noSanitizer)
	launcher := exec.Command("bash", "-c", `(exec -a VLLM::Worker_PP1_TP2 "$0"); :`, build.Worker(),
		"--tensor-parallel-size=4", "--api-key", "hunter2", "--port", "1", "--profiler-config.torch_profiler_dir=/p",
		"--kv-transfer-config", `{"kv_role": "kv_consumer"}`)
	launcher.Args[0] = "vllm"
	w := startGPUWorker(t, launcher, "CUDA_INJECTION64_PATH="+build.Probe())
	w.do("nvtx")
	wantListingToEnd := func(want string) {
		t.Helper()
		if table := stdoutOf(t, "ps", w.pid()); !strings.HasSuffix(strings.Join(strings.Fields(table), " "), want) {
			t.Errorf("ps printed\n%swant it to end in %q", table, want)
		}
	}
	wantListingToEnd("- --engine-url http://127.0.0.1:1")
	w.wantAttachError("not launched with `kernelight run`; use --engine-url")

	w.do("init")
	wantListingToEnd(`vllm decode pp1,tp2 0 Stand-in "GPU" 0 probe, or --engine-url http://127.0.0.1:1`)
	setStage := fmt.Sprintf("--set=%d:pp=3", childPIDs(w.Process.Pid)[0])
	client, path := w.attach("--set=replica=d0", setStage, "--set=1:role=wrong", "--set=nccl_version=9")
	client.interrupt().wantExit(0, "--set 1:role=wrong matched no worker")
	got := testenv.Open(t, path).Workers()[0]
	wantEqual(t, "role", got.Role, "decode")
	wantEqual(t, "replica", got.Replica, "d0")
	wantEqual(t, "ranks", fmt.Sprint(got.Rank, got.Ranks), "6 map[pp:3 tp:2]")
	wantEqual(t, "vLLM's version", got.Versions["vllm"], "0.18.1")
	wantEqual(t, "NCCL's version", got.Versions["nccl"], "9")
	wantEqual(t, "the arguments have the key's flag", slices.Contains(got.Arguments, "--api-key"), true)
	wantEqual(t, "the arguments have the key", slices.Contains(got.Arguments, "hunter2"), false)
}

// This test is not parallel: while a probe records a worker of SGLang's, no local SGLang can be profiled.
func TestTheProbeInRealPythonWithThreadsAndForks(t *testing.T) {
	python := testenv.Python(t, "torch, setproctitle")
	build := standinBuild(t, cuda13, noSanitizer)
	script := testenv.Fixture("cupti/torch_worker.py")
	command := exec.Command(binary, "run", "--probe-dir", t.TempDir(), "--", python, script, build.Driver())
	w := startGPUWorker(t, command, "KERNELIGHT_CUPTI="+build.Cupti(), "SGLANG_DP_RANK=5", "PYTHONWARNINGS=ignore")
	// A fork before CUDA starts is how engines make their workers.
	w.do("threads 5", "fork 1", "init", "title sglang::scheduler_MOE_DP1_TP3_EP3", "fork 2")
	for range 2 {
		report := analyzeCompleteness(t, w.record("threads 100", "fork 3", "threads 100"))
		wantEqual(t, "ranks", len(report.Ranks), 1)
		wantEqual(t, "findings", strings.Join(findingIDs(report), " "), "")
		rank := report.Ranks[0]
		wantEqual(t, "kernels", rank.KernelCount, 800)
		wantEqual(t, "kernel time", rank.KernelNS, 800*2000)
		wantEqual(t, "engine", *rank.Engine, "sglang")
		wantEqual(t, "ranks", fmt.Sprint(rank.Rank, rank.Ranks), "3 map[dp:5 ep:3 moe_dp:1 tp:3]")
	}
	w.wantCleanExit()
}
