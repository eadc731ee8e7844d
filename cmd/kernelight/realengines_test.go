//go:build engines

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestRealVLLM(t *testing.T) {
	useAsTheREADMESays(
		t,
		startVLLM(t, gpt2, "-tp", "2", "--enforce-eager", "--otlp-traces-endpoint", "127.0.0.1:"+freePort(t)),
	)
}

func TestRealSGLang(t *testing.T) {
	useAsTheREADMESays(
		t,
		startSGLang(
			t,
			gpt2,
			"--tp",
			"2",
			"--api-key",
			userKey,
			"--enable-trace",
			"--otlp-traces-endpoint",
			"127.0.0.1:"+freePort(t),
		),
	)
}

// useAsTheREADMESays shares one server among its parts, since a start takes a minute. The last part kills it.
func useAsTheREADMESays(t *testing.T, s realServer) {
	t.Run("ps and doctor", s.testPSAndDoctor)
	t.Run("bench, analyze, view and export", s.testRecordingUnderLoad)
	t.Run("a slowed rank, through sshd", s.testSlowedRank)
	t.Run("watch", s.testWatch)
	t.Run("diagnose", s.testDiagnose)
}

func (s realServer) testPSAndDoctor(t *testing.T) {
	for rank, w := range s.workers(t) {
		if w.Engine != s.engine || w.Versions[s.engine] == "" {
			t.Errorf("rank %d is of %s %v, want %s with its version", rank, w.Engine, w.Versions, s.engine)
		}
		if w.Ranks["tp"] != rank {
			t.Errorf("rank %d has the ranks %v", rank, w.Ranks)
		}
		if !slices.Equal(w.Attach, []string{"engine-url"}) || w.EngineURL != s.url {
			t.Errorf("rank %d is reached by %v at %s, want engine-url at %s", rank, w.Attach, w.EngineURL, s.url)
		}
	}
	if said := start(t, "doctor", s.pid()).exits(0).stdout.String(); !strings.Contains(said, "--engine-url "+s.url) {
		t.Errorf("doctor says\n%s", said)
	}
	start(
		t,
		"attach",
		s.pid(),
		"-o",
		filepath.Join(t.TempDir(), "run.trace"),
	).exits(
		1,
		"uses no GPU",
		"--engine-url "+s.url,
	)
}

func (s realServer) testRecordingUnderLoad(t *testing.T) {
	path, report := s.record(t, "-c", "2", "-n", "2", "--max-steps", "60")
	if len(report.Ranks) != 2 || report.Ranks[0].KernelCount != 0 || !report.HostOnly {
		t.Fatalf("want two ranks with no kernels, got %+v", report.Ranks)
	}
	if steps := report.Steps.Count; steps < 16 || steps > 33 || report.Steps.Inferred {
		t.Errorf("two answers of 16 tokens took %d steps; inferred: %v", steps, report.Steps.Inferred)
	}
	if g := report.CollectiveGroups[0]; g.Matched < 25*report.Steps.Count || g.StragglerRank.Known() {
		t.Errorf(
			"%d collectives match in %d steps, and the straggler is %v; want 26 a step, and none",
			g.Matched,
			report.Steps.Count,
			g.StragglerRank,
		)
	}
	if len(report.Engines) != 1 {
		t.Errorf("the trace has the counters of %d engines, want 1", len(report.Engines))
	}
	wantSpanForEachRequest(t, path)
	if folded := foldedOf(
		t,
		path,
	); !regexp.MustCompile(
		`rank 1;decode;.*aten::linear;aten::addmm `,
	).MatchString(
		folded,
	) {
		t.Errorf("the flame graph lacks the matrix products of decode:\n%.2000s", folded)
	}
	for _, format := range []string{"html", "svg", "pprof", "perfetto", "parquet", "csv"} {
		start(t, "export", path, "--format", format, "-o", filepath.Join(t.TempDir(), "out")).exits(0)
	}
	inTmux(t, "view", path).shows("rank 1", "no warnings").press("4").shows("all operator time").press("q")
}

func wantSpanForEachRequest(t *testing.T, path string) {
	t.Helper()
	spans := map[string]string{}
	var sent []string
	for _, e := range eventsOf(t, path, trace.Request) {
		if id := gjson.Get(e.Attributes, "id").Str; gjson.Get(e.Attributes, "source").Str == "otlp" {
			spans[id] = e.Attributes
		} else {
			sent = append(sent, id)
		}
	}
	if len(sent) != 2 {
		t.Errorf("the trace has %d of the client's requests, want 2", len(sent))
	}
	for _, id := range sent {
		if span := gjson.Parse(spans[id]); span.Get("output_tokens").Int() != 16 || !span.Get("queue_ns").Exists() {
			t.Errorf("request %s has no span with its 16 tokens and its time in the queue, among %v", id, spans)
		}
	}
}

func (s realServer) testSlowedRank(t *testing.T) {
	site := newSite(t)
	site.host("n41", lab.HostOptions{SharesPIDs: true})
	if workers := site.ps(s.pid(), "--ssh", "n41"); len(workers) != 2 {
		t.Errorf("through sshd, ps lists %+v", workers)
	}
	site.doctor(0, s.pid(), "--ssh", "n41")

	const slowed = 1
	for rank, w := range s.workers(t) {
		pin(t, w.PID, fmt.Sprint(rank))
	}
	s.load(t)
	startCommand(t, exec.Command("taskset", "--cpu-list", fmt.Sprint(slowed), "sh", "-c", "while :; do :; done"))
	path := filepath.Join(t.TempDir(), "run.trace")
	first := startCommand(
		t,
		withKeys(site.command("attach", "--ssh", "n41", "--engine-url", s.url, "--max-steps", "20", "-o", path)),
	)
	first.waitFor("Recording through")
	startWithKeys(
		t,
		"attach",
		"--engine-url",
		s.url,
		"-o",
		path+"2",
	).exits(
		1,
		"another `kernelight attach --engine-url`",
	)
	first.exits(0)

	report := verdictOf(t, path)
	if got := report.CollectiveGroups[0].StragglerRank; got != trace.Some(slowed) {
		t.Errorf("the straggler is %v, want rank %d, in\n%s", got, slowed, &start(t, "analyze", path).exits(0).stdout)
	}
	if !slices.Contains(findingIDs(report), "collective-wait") {
		t.Errorf("the findings are %v, want collective-wait", findingIDs(report))
	}
}

func (s realServer) testWatch(t *testing.T) {
	w := start(t, watchArguments(t, s.pid(), "--stall", "3s")...).watching()
	s.load(t)
	w.shows(`engine_output_tokens_total\S* [1-9]`)
	w.shows(`engine_prompt_tokens_total\S* [1-9]`)
	w.shows(`engine_kv_cache_usage\S* 0`)
	testenv.Must(t, w.Process.Signal(syscall.SIGUSR1))
	if engines := verdictOf(t, w.saves("requested").Trace).Engines; len(engines) != 1 {
		t.Errorf("the saved trace has the counters of %d engines, want 1", len(engines))
	}
	if s.engine != "vllm" { // SGLang's counters must stand still for 35 s.
		return
	}
	hung := s.workers(t)[1].PID
	// vLLM sets its gauges after a step, so a hang between two short requests would show none running.
	s.startLongAnswer(t)
	w.shows(`engine_requests_running\S* 3`)
	testenv.Must(t, syscall.Kill(hung, syscall.SIGSTOP))
	defer func() { testenv.Must(t, syscall.Kill(hung, syscall.SIGCONT)) }()
	w.saves("steps-stopped")
}

func diagnosisOf(t *testing.T, log string) (diagnosis analyze.Diagnosis, text string) {
	t.Helper()
	start(t, "diagnose", "--json", log).exits(0).decode(&diagnosis)
	return diagnosis, start(t, "diagnose", log).exits(0).stdout.String()
}

func (s realServer) testDiagnose(t *testing.T) {
	if diagnosis, text := diagnosisOf(t, s.log); diagnosis.Status != "healthy" {
		t.Errorf("after all those captures, diagnose says\n%s", text)
	}
	if said := s.bench(
		t,
		"-n",
		"1",
		"--input-tokens",
		"2000",
	).exits(
		3,
	).stdout.String(); !strings.Contains(
		said,
		"context-too-long",
	) {
		t.Errorf("of a prompt that is too long, bench says\n%s", said)
	}

	before, err := os.ReadFile(s.log)
	testenv.Must(t, err)
	s.load(t)
	testenv.Must(t, syscall.Kill(s.workers(t)[1].PID, syscall.SIGKILL))
	eventually(t, "the server has exited", func() bool { return !running(s.Process.Pid) })
	after, err := os.ReadFile(s.log)
	testenv.Must(t, err)
	_, text := diagnosisOf(t, testenv.WriteFile(t, t.TempDir(), "killed.log", after[len(before):]))
	// Neither engine always logs the signal, and without it the log does not show why the rank died.
	if !strings.Contains(text, "host-oom-kill") && !strings.Contains(text, "the engine died") ||
		strings.Contains(text, "kv-cache-exhausted") {
		t.Errorf("of a killed rank, diagnose says\n%s", text)
	}
}

// fewLayers makes a server start quickly. SGLang cannot split a model with tied embeddings into stages.
const fewLayers = `{"num_hidden_layers": 8, "tie_word_embeddings": false}`

func TestRealLayouts(t *testing.T) {
	t.Run("vLLM with PP 2", func(t *testing.T) {
		t.Parallel()
		// Without torch.compile, the CPU back end never allocates the tensors that pass between stages.
		s := startVLLM(
			t,
			smolLM2,
			"-pp",
			"2",
			"-cc.backend=eager",
			"--load-format",
			"dummy",
			"--hf-overrides",
			fewLayers,
		)
		s.wantPipeline(t)
	})
	t.Run("SGLang with PP 2", func(t *testing.T) {
		t.Parallel()
		s := startSGLang(
			t,
			smolLM2,
			"--pp-size",
			"2",
			"--load-format",
			"dummy",
			"--json-model-override-args",
			fewLayers,
		)
		s.wantPipeline(t)
	})
	t.Run("vLLM with DP 2", func(t *testing.T) {
		t.Parallel()
		s := startVLLM(t, smolLM2, "-dp", "2", "--enforce-eager")
		_, report := s.record(t, "-c", "4", "-n", "4")
		wantRanksOf(t, "dp", report)
	})
	t.Run("SGLang with DP 2 behind its router", func(t *testing.T) {
		t.Parallel()
		s := startSGLang(t, smolLM2, "--dp-size", "2")
		router := startRouter(t, s)
		path := filepath.Join(t.TempDir(), "run.trace")
		startWithKeys(t, "attach", "--engine-url", router.url, "-o", path).exits(1, "name one of its workers")
		load := router.bench(
			t,
			"-c",
			"4",
			"-n",
			"4",
			"--metrics-url",
			s.url,
			"--attach",
			"--engine-url",
			s.url,
			"-o",
			path,
		).exits(
			0,
		)
		if strings.Contains(load.stdout.String(), "drain-unknown") {
			t.Errorf("the worker's metrics were not read:\n%s", &load.stdout)
		}
		wantRanksOf(t, "dp", verdictOf(t, path))
	})
}

func wantRanksOf(t *testing.T, kind string, report analyze.Report) {
	t.Helper()
	var got []int
	for _, rank := range report.Ranks {
		got = append(got, rank.Ranks[kind])
	}
	slices.Sort(got)
	if !slices.Equal(got, []int{0, 1}) {
		t.Fatalf("the trace has the %s ranks %v, want 0 and 1", kind, got)
	}
}

func (s realServer) wantPipeline(t *testing.T) {
	t.Helper()
	_, report := s.record(t, "-c", "4", "-n", "4")
	wantRanksOf(t, "pp", report)
	if len(report.Stages) != 2 {
		t.Fatalf("the stages are %+v, want two", report.Stages)
	}
	for _, stage := range report.Stages {
		if stage.Layers != trace.Some(4) {
			t.Errorf("stage %d has %v layers, want 4", stage.Stage, stage.Layers)
		}
	}
	const second = 1e9
	if first, last := report.Ranks[0].HostWork.SpanNS, report.Ranks[1].HostWork.SpanNS; last > first+second {
		t.Errorf("the last stage's %d ns hold the export of the first, which recorded %d ns", last, first)
	}
}
