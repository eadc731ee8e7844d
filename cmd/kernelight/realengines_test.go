//go:build integration && engines

package main

// These tests run Kernelight against real vLLM and SGLang servers with two tensor-parallel ranks on the CPU.
// They judge stragglers from real timings, so they are not parallel and they need an otherwise idle machine.

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestRealVLLM(t *testing.T) {
	spanEndpoint := "127.0.0.1:" + freePort(t)
	s := startVLLM(t, gpt2, "-tp", "2", "--enforce-eager", "--otlp-traces-endpoint", spanEndpoint)
	s.testEveryCommand(t)
}

func TestRealSGLang(t *testing.T) {
	spanEndpoint := "127.0.0.1:" + freePort(t)
	s := startSGLang(t, gpt2,
		"--tp", "2", "--api-key", userKey, "--enable-trace", "--otlp-traces-endpoint", spanEndpoint)
	s.testEveryCommand(t)
}

// testEveryCommand uses the server as the README describes. Its subtests share the server, because a start is slow.
// The last subtest kills it.
func (s realServer) testEveryCommand(t *testing.T) {
	t.Run("ps and doctor", s.testPSAndDoctor)
	t.Run("bench, analyze, view and export", s.testRecordingUnderLoad)
	t.Run("a straggler, through sshd", s.testStraggler)
	t.Run("watch", s.testWatch)
	t.Run("diagnose", s.testDiagnose)
}

// testPSAndDoctor checks that ps identifies the workers, and that doctor and attach point the user to --engine-url.
func (s realServer) testPSAndDoctor(t *testing.T) {
	for rank, w := range s.workers(t) {
		if w.Engine != s.engine {
			t.Errorf("rank %d has the engine %q, want %q", rank, w.Engine, s.engine)
		}
		if w.Versions[s.engine] == "" {
			t.Errorf("rank %d has the versions %v, want one for %s", rank, w.Versions, s.engine)
		}
		if w.Ranks["tp"] != rank {
			t.Errorf("rank %d has the ranks %v, want tp %[1]d", rank, w.Ranks)
		}
		if !slices.Equal(w.Attach, []string{"engine-url"}) {
			t.Errorf("rank %d can be attached by %v, want only engine-url", rank, w.Attach)
		}
		if w.EngineURL != s.url {
			t.Errorf("rank %d has the engine URL %s, want %s", rank, w.EngineURL, s.url)
		}
	}
	advice := "--engine-url " + s.url
	wantPhrases(t, "doctor's output", stdoutOf(t, "doctor", s.pid()), advice)
	start(t, "attach", s.pid(), "-o", filepath.Join(t.TempDir(), "run.trace")).wantExit(1, "uses no GPU", advice)
}

// testRecordingUnderLoad records two requests of 16 tokens, and then analyzes, exports and views the trace.
func (s realServer) testRecordingUnderLoad(t *testing.T) {
	path, report := s.recordEvenRanks(t, "-c", "2", "-n", "2", "--max-steps", "60")
	wantHealthyCPUReport(t, report)
	wantSpanForEachRequest(t, path)

	folded := foldedStacksOf(t, path)
	decodeMatmul := regexp.MustCompile(`rank 1;decode;.*aten::linear;aten::addmm `)
	if !decodeMatmul.MatchString(folded) {
		t.Errorf("the flame graph lacks the matrix products of decode:\n%.2000s", folded)
	}
	for _, format := range []string{"html", "svg", "pprof", "perfetto", "parquet", "csv"} {
		start(t, "export", path, "--format", format, "-o", filepath.Join(t.TempDir(), "out")).wantExit(0)
	}
	startInTmux(t, "view", path).waitForScreen("rank 1", "no warnings").
		press("4").waitForScreen("all operator time").
		press("q")
}

// recordEvenRanks records until no straggler is named, and returns the last recording. Nothing slows a rank on
// purpose, but the ranks share two cores with the engine's other processes. In about one recording of thirty,
// one rank's operators really take twice as long as its peer's. Three such recordings in a row are unlikely.
func (s realServer) recordEvenRanks(t *testing.T, flags ...string) (path string, report reportjson.Report) {
	t.Helper()
	const maxRecordings = 3
	for range maxRecordings {
		path, report = s.record(t, flags...)
		if !slices.Contains(findingIDs(report), "collective-wait") {
			break
		}
		t.Logf("one rank was slower:\n%s", stdoutOf(t, "analyze", path))
	}
	return path, report
}

// wantHealthyCPUReport checks the report on two requests of 16 tokens, served by two equally fast ranks of GPT-2.
func wantHealthyCPUReport(t *testing.T, report reportjson.Report) {
	t.Helper()
	if len(report.Ranks) != 2 {
		t.Fatalf("the report has the ranks %+v, want two", report.Ranks)
	}
	if kernels := report.Ranks[0].KernelCount; kernels != 0 {
		t.Fatalf("rank 0 has %d kernels, want none on the CPU", kernels)
	}
	if !report.HostOnly {
		t.Fatal("the report is not marked as host-only")
	}
	// The requests take 16 steps if they share every batch, and about twice that if they share none.
	steps := report.Steps.Count
	if steps < 16 || steps > 33 {
		t.Errorf("the requests took %d steps, want 16 to 33", steps)
	}
	if report.Steps.Inferred {
		t.Error("the steps are inferred, want those that the engine marked")
	}
	const collectivesPerStep = 26 // two in each of the 12 layers, and one each for the embedding and the logits
	group := report.CollectiveGroups[0]
	if group.Matched < collectivesPerStep*steps {
		t.Errorf("%d collectives match in %d steps, want %d a step", group.Matched, steps, collectivesPerStep)
	}
	if group.StragglerRank.Known() {
		t.Errorf("the straggler is rank %v, want none", group.StragglerRank)
	}
	if len(report.Engines) != 1 {
		t.Errorf("the trace has the counters of %d engines, want 1", len(report.Engines))
	}
}

// wantSpanForEachRequest checks that the trace has the engine's OpenTelemetry span for both of the client's requests.
func wantSpanForEachRequest(t *testing.T, path string) {
	t.Helper()
	spansByID := map[string]string{}
	var clientIDs []string
	for _, request := range eventsOf(t, path, trace.Request) {
		id := gjson.Get(request.Attributes, "id").Str
		if gjson.Get(request.Attributes, "source").Str == "otlp" {
			spansByID[id] = request.Attributes
		} else {
			clientIDs = append(clientIDs, id)
		}
	}
	if len(clientIDs) != 2 {
		t.Errorf("the trace has %d of the client's requests, want 2", len(clientIDs))
	}
	for _, id := range clientIDs {
		span := gjson.Parse(spansByID[id])
		if got := span.Get("output_tokens").Int(); got != 16 {
			t.Errorf("the span of request %s has %d output tokens, want 16; the spans are %v", id, got, spansByID)
		}
		if !span.Get("queue_ns").Exists() {
			t.Errorf("the span of request %s has no queue time; the spans are %v", id, spansByID)
		}
	}
}

// testStraggler makes one rank share its core with busy loops, records through sshd, and wants that rank named.
// It also checks that a second recording of the same engine is refused.
func (s realServer) testStraggler(t *testing.T) {
	hosts := newTestLab(t)
	hosts.startHost("n41", lab.HostOptions{SharesPIDs: true})
	if workers := hosts.listWorkers(s.pid(), "--ssh", "n41"); len(workers) != 2 {
		t.Errorf("through sshd, ps lists %+v, want two workers", workers)
	}
	hosts.doctor(0, s.pid(), "--ssh", "n41")

	const slowRank = 1
	for rank, w := range s.workers(t) {
		pin(t, w.PID, strconv.Itoa(rank))
	}
	s.startLoad(t)
	// The machine's other processes crowd onto the other rank's core, and could cancel out a single loop.
	const busyLoops, busyLoop = 2, "while :; do :; done"
	for range busyLoops {
		startCommand(t, exec.Command("taskset", "--cpu-list", strconv.Itoa(slowRank), "sh", "-c", busyLoop))
	}

	path := filepath.Join(t.TempDir(), "run.trace")
	attach := hosts.command("attach", "--ssh", "n41", "--engine-url", s.url, "--max-steps", "20", "-o", path)
	attach.Args = append(attach.Args, "--otlp", "off") // Waiting for the spans would take 17 s.
	first := startCommand(t, withKeys(attach))
	first.waitForStderr("Recording through")
	second := startWithKeys(t, "attach", "--engine-url", s.url, "-o", path+"2")
	second.wantExit(1, "another `kernelight attach --engine-url`")
	first.wantExit(0)

	report := analyzeTrace(t, path)
	if got := report.CollectiveGroups[0].StragglerRank; got != trace.Some(slowRank) {
		t.Errorf("the straggler is %v, want rank %d, in\n%s", got, slowRank, stdoutOf(t, "analyze", path))
	}
	if !slices.Contains(findingIDs(report), "collective-wait") {
		t.Errorf("the findings are %v, want collective-wait", findingIDs(report))
	}
}

// testWatch checks that watch republishes the engine's metrics, saves a trace on request, and detects a hung rank.
func (s realServer) testWatch(t *testing.T) {
	w := start(t, watchArguments(t, s.pid(), "--stall", "3s")...).waitUntilWatching()
	s.startLoad(t)
	w.waitForMetric(`engine_output_tokens_total\S* [1-9]`)
	w.waitForMetric(`engine_prompt_tokens_total\S* [1-9]`)
	w.waitForMetric(`engine_kv_cache_usage\S* 0`)
	testenv.Must(t, w.Process.Signal(syscall.SIGUSR1))
	saved := analyzeTrace(t, w.waitForSave("requested").Trace)
	if len(saved.Engines) != 1 {
		t.Errorf("the saved trace has the counters of %d engines, want 1", len(saved.Engines))
	}
	if s.engine != "vllm" {
		return // SGLang's counters would have to stand still for 35 s before watch calls it a hang.
	}
	hungRank := s.workers(t)[1].PID
	// vLLM sets its gauges after a step, so a hang between two short requests would show no request running.
	s.startLongAnswer(t)
	w.waitForMetric(`engine_requests_running\S* 3`)
	freezeProcess(t, hungRank)
	defer func() { testenv.Must(t, syscall.Kill(hungRank, syscall.SIGCONT)) }()
	w.waitForSave("steps-stopped")
}

// testDiagnose checks that the log is healthy after all the captures, and that a rejected prompt and a killed rank
// are each explained. The server does not survive it.
func (s realServer) testDiagnose(t *testing.T) {
	var diagnosis analyze.Diagnosis
	start(t, "diagnose", "--json", s.log).wantExit(0).decodeStdout(&diagnosis)
	if diagnosis.Status != "healthy" {
		t.Errorf("the status is %s, want healthy:\n%s", diagnosis.Status, stdoutOf(t, "diagnose", s.log))
	}
	tooLong := s.bench(t, "-n", "1", "--input-tokens", "2000").wantExit(3)
	wantPhrases(t, "bench's report on a prompt that is too long", tooLong.stdout.String(), "context-too-long")

	logBefore, err := os.ReadFile(s.log)
	testenv.Must(t, err)
	s.startLoad(t)
	testenv.Must(t, syscall.Kill(s.workers(t)[1].PID, syscall.SIGKILL))
	waitUntil(t, "the server has exited", func() bool { return !isRunning(s.Process.Pid) })
	logAfter, err := os.ReadFile(s.log)
	testenv.Must(t, err)
	newLines := testenv.WriteFile(t, t.TempDir(), "killed.log", logAfter[len(logBefore):])
	start(t, "diagnose", "--json", newLines).wantExit(0).decodeStdout(&diagnosis)
	text := stdoutOf(t, "diagnose", newLines)
	// Neither engine always logs the signal, and without it the log does not show why the rank died.
	if !strings.Contains(text, "host-oom-kill") && !strings.Contains(text, "the engine died") {
		t.Errorf("want host-oom-kill or the engine's death for a killed rank, got:\n%s", text)
	}
	if strings.Contains(text, "kv-cache-exhausted") {
		t.Errorf("a killed rank is blamed on the KV cache:\n%s", text)
	}
}
