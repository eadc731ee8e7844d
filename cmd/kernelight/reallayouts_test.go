//go:build integration && engines

package main

// These tests record real vLLM and SGLang servers with pipeline parallelism (PP) and data parallelism (DP).
// They check which ranks a trace has, not how fast the ranks were, so they run in parallel.

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/trace"
)

// smallModelConfig overrides the model's configuration, so that a server starts and exports its profile quickly.
// The embeddings are not tied, because SGLang cannot split a model with tied embeddings into stages.
const smallModelConfig = `{"num_hidden_layers": 8, "tie_word_embeddings": false}`

// startSmallVLLM starts vLLM with an eight-layer model that has random weights.
func startSmallVLLM(t *testing.T, flags ...string) realServer {
	t.Helper()
	return startVLLM(t, smolLM2, append(flags, "--load-format", "dummy", "--hf-overrides", smallModelConfig)...)
}

// startSmallSGLang starts SGLang with an eight-layer model that has random weights.
func startSmallSGLang(t *testing.T, flags ...string) realServer {
	t.Helper()
	flags = append(flags, "--load-format", "dummy", "--json-model-override-args", smallModelConfig)
	return startSGLang(t, smolLM2, flags...)
}

func TestRealLayoutVLLMPipeline(t *testing.T) {
	t.Parallel()
	// Without torch.compile, the CPU back end never allocates the tensors that pass between stages.
	wantTwoPipelineStages(t, startSmallVLLM(t, "-pp", "2", "-cc.backend=eager"))
}

func TestRealLayoutSGLangPipeline(t *testing.T) {
	t.Parallel()
	wantTwoPipelineStages(t, startSmallSGLang(t, "--pp-size", "2"))
}

func TestRealLayoutVLLMDataParallel(t *testing.T) {
	t.Parallel()
	_, report := startSmallVLLM(t, "-dp", "2", "--enforce-eager").record(t, "-c", "4", "-n", "4")
	wantRanks0And1(t, report, "dp")
}

func TestRealLayoutSGLangDataParallelBehindItsRouter(t *testing.T) {
	t.Parallel()
	s := startSmallSGLang(t, "--dp-size", "2")
	router := startRouter(t, s)
	path := filepath.Join(t.TempDir(), "run.trace")
	startWithKeys(t, "attach", "--engine-url", router.url, "-o", path).wantExit(1, "name one of its workers")

	bench := router.bench(t,
		"-c", "4", "-n", "4", "--metrics-url", s.url, "--attach", "--engine-url", s.url, "-o", path)
	bench.wantExit(0)
	if strings.Contains(bench.stdout.String(), "drain-unknown") {
		t.Errorf("bench did not read the worker's metrics:\n%s", &bench.stdout)
	}
	wantRanks0And1(t, analyzeTrace(t, path), "dp")
}

// wantRanks0And1 checks that the report has exactly ranks 0 and 1 in one dimension of parallelism, such as "dp".
func wantRanks0And1(t *testing.T, report reportjson.Report, dimension string) {
	t.Helper()
	var got []int
	for _, rank := range report.Ranks {
		got = append(got, rank.Ranks[dimension])
	}
	slices.Sort(got)
	if !slices.Equal(got, []int{0, 1}) {
		t.Fatalf("the trace has the %s ranks %v, want 0 and 1", dimension, got)
	}
}

// wantTwoPipelineStages records a server of the small model, and checks that it has two stages of four layers each.
func wantTwoPipelineStages(t *testing.T, s realServer) {
	t.Helper()
	_, report := s.record(t, "-c", "4", "-n", "4")
	wantRanks0And1(t, report, "pp")
	if len(report.Stages) != 2 {
		t.Fatalf("the stages are %+v, want two", report.Stages)
	}
	for _, stage := range report.Stages {
		if stage.Layers != trace.Some(4) {
			t.Errorf("stage %d has %v layers, want 4", stage.Stage, stage.Layers)
		}
	}
	// The last stage goes on recording while the first exports its profile. That wait must be cut from the trace.
	firstSpan := time.Duration(report.Ranks[0].HostWork.SpanNS)
	lastSpan := time.Duration(report.Ranks[1].HostWork.SpanNS)
	if lastSpan > firstSpan+time.Second {
		t.Errorf("the last stage spans %v, want at most a second more than the first stage's %v", lastSpan, firstSpan)
	}
}
