//go:build integration

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// Without a GPU, the bundle of `make gpu-check` can only be rehearsed: every check runs, on a tiny model and
// the stand-in CUDA driver. PyTorch then sees none of the stand-in's kernels, so the comparison with it must fail.
func TestARehearsalOfTheGPUCheckRunsEveryCheckAndDoesNotPass(t *testing.T) {
	t.Parallel()
	python := testenv.Python(t, "torch, transformers")
	build := standinBuild(t, 1, "")
	bundle := filepath.Join(t.TempDir(), "gpu-check.pyz")
	startCommand(t, exec.Command(testenv.Fixture("gpucheck/pack"), binary, bundle)).wantExit(0)

	output := t.TempDir()
	command := exec.Command(python, bundle, output, "--seconds", "0")
	command.Env = append(os.Environ(),
		"GPU_CHECK_REHEARSAL="+build.Driver(), "KERNELIGHT_CUPTI="+build.Cupti(), "CUDA_VISIBLE_DEVICES=", "CC=none")
	// The bundle has time limits of its own, which add up to more than the harness's.
	log, _ := command.CombinedOutput()
	if status := command.ProcessState.ExitCode(); status != 1 {
		t.Fatalf("got exit status %d, want 1:\n%s", status, log)
	}
	text, err := os.ReadFile(filepath.Join(output, "report.json"))
	if err != nil {
		t.Fatalf("%v\n%s", err, log)
	}

	report := gjson.ParseBytes(text)
	for path, want := range map[string]string{
		"kernels.graph, capture 2.verdict":                  "missed",
		"kernels.graph, capture 2.kernels":                  "50",
		"overhead.graph, batch 64, recording.interval_95.#": "2",
		"injection.kernels.kernels":                         "50",
	} {
		if got := report.Get(path).String(); got != want {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}
	for _, path := range []string{"overhead.pause at stop.verdict", "injection.pause.verdict"} {
		if report.Get(path).String() == "" {
			t.Errorf("the report has no %s", path)
		}
	}
	wantPhrases(t, "the allreduce check's reason", report.Get("allreduce.reason").String(), "needs two GPUs")
	wantPhrases(t, "the counters check's reason", report.Get("counters.reason").String(), "has no counters")
	wantFiles := []string{"eager.cupti", "graph.cupti", "report.json", "traces.tar.gz"}
	if got := listDirectory(t, output); !slices.Equal(got, wantFiles) {
		t.Errorf("the output directory holds %v, want %v", got, wantFiles)
	}
	if t.Failed() {
		t.Logf("the report:\n%s\nthe output:\n%s", text, log)
	}
}
