package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// With no GPU the bundle can only be rehearsed: every part runs, on a tiny model
// and the stand-in driver. PyTorch then sees none of the stand-in's kernels, so
// the comparison must fail.
func TestARehearsalOfTheGPUCheckRunsEveryPartAndDoesNotPass(t *testing.T) {
	python, build := testenv.Python(t, "torch, transformers"), standins(t, 1, "")
	bundle, out := filepath.Join(t.TempDir(), "gpu-check.pyz"), t.TempDir()
	startCommand(t, exec.Command(testenv.Fixture("gpucheck/pack"), binary, bundle)).exits(0)
	command := exec.Command(python, bundle, out, "--seconds", "0")
	command.Env = append(
		os.Environ(),
		"GPU_CHECK_REHEARSAL="+build.Driver(),
		"KERNELIGHT_CUPTI="+build.Cupti(),
		"CUDA_VISIBLE_DEVICES=",
		"CC=none",
	)
	check := startCommand(t, command).exits(1)

	type result struct {
		Verdict, Reason string
		Kernels         int
		Interval        []float64 `json:"interval_95"`
	}
	var report struct {
		Kernels, Injection map[string]result
		Allreduce          result
		Counters           result
		Overhead           map[string]json.RawMessage
	}
	text, err := os.ReadFile(filepath.Join(out, "report.json"))
	if err != nil || json.Unmarshal(text, &report) != nil {
		t.Fatalf("%v\n%s\n%s%s", err, text, &check.stdout, &check.stderr)
	}
	var recording result
	_ = json.Unmarshal(report.Overhead["graph, batch 64, recording"], &recording)
	if second := report.Kernels["graph, capture 2"]; second.Verdict != "missed" || second.Kernels != 50 || len(recording.Interval) != 2 ||
		report.Overhead["pause at stop"] == nil || !strings.Contains(report.Allreduce.Reason, "needs two GPUs") ||
		!strings.Contains(report.Counters.Reason, "has no counters") {
		t.Errorf("%s", text)
	}
	if report.Injection["kernels"].Kernels != 50 || report.Injection["pause"].Verdict == "" {
		t.Errorf("%s", text)
	}
	if left := namesIn(
		t,
		out,
	); !slices.Equal(
		left,
		[]string{"eager.cupti", "graph.cupti", "report.json", "traces.tar.gz"},
	) {
		t.Errorf("it left %v", left)
	}
}
