package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func newMockSGLang(t *testing.T) *mockEngine {
	return &mockEngine{t: t, kind: "sglang", sources: recordedRanks(t, "sglang", "even")}
}

func newMockVLLM(t *testing.T) *mockEngine {
	return &mockEngine{t: t, kind: "vllm", sources: recordedRanks(t, "vllm", "even"), folder: t.TempDir()}
}

func wantWholeTrace(t *testing.T, path string, findings ...string) {
	t.Helper()
	report := reportOf(t, path)
	if len(report.Ranks) != 2 {
		t.Errorf("the trace has %d ranks, want 2", len(report.Ranks))
	}
	if got := findingIDs(report); !slices.Equal(got, findings) {
		t.Errorf("its findings are %v, want %v", got, findings)
	}
}

func TestAVLLMThatFailsItsStartIsStopped(t *testing.T) {
	t.Parallel()
	m := newMockVLLM(t)
	m.frontendFails = "/start_profile"
	client, _ := m.serve().attach("1h", "--profile-dir", m.folder)
	client.exits(1, "500", "it was stopped again", "ignore_frontend=true")
	m.wantState("1 1 false")
}

func TestSomeoneElsesProfileIsNotStopped(t *testing.T) {
	t.Parallel()
	for _, m := range []*mockEngine{newMockVLLM(t), newMockSGLang(t)} {
		response, err := http.Post(m.serve().url+"/start_profile", "", nil)
		testenv.Must(t, err)
		testenv.Must(t, response.Body.Close())
		client, _ := m.attach("10ms", "--profile-dir", t.TempDir())
		client.exits(1, "may be running already")
		m.wantState("1 0 true")
	}
}

func TestAnExportIsWaitedOutAfterAFailedStop(t *testing.T) {
	t.Parallel()
	m := newMockVLLM(t)
	m.frontendFails, m.exportDelay = "/stop_profile", 12*time.Second
	client, path := m.serve().attach("10ms", "--profile-dir", m.folder)
	client.exits(0)
	m.wantState("1 1 false")
	wantWholeTrace(t, path, "profiler-not-stopped")
}

func TestAStopThatAProxyLosesIsSentAgain(t *testing.T) {
	t.Parallel()
	m := newMockVLLM(t)
	m.lostStops = 2
	client, path := m.serve().attach("10ms", "--profile-dir", m.folder)
	client.exits(0)
	m.wantState("1 1 false")
	wantWholeTrace(t, path)
}

// startTitled starts a process that shows a title, and has no launcher above it.
func startTitled(t *testing.T, title string, arguments ...string) *process {
	command := exec.Command("cat", arguments...)
	command.Args[0] = title
	_, err := command.StdinPipe()
	testenv.Must(t, err)
	return startCommand(t, command)
}

func TestAWorkerThatRayStartedIsTheEngines(t *testing.T) {
	host, err := os.Hostname()
	testenv.Must(t, err)
	worker := startTitled(t, "VLLM::Worker_TP0")
	profile := fmt.Sprintf(`{"schemaVersion": 1, "host_name": %q, "traceEvents": [
		{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": %s, "tid": 7, "ts": 2, "dur": 5}]}`, host, worker.pid())
	m := newMockVLLM(t)
	m.sources = []string{testenv.WriteFile(t, t.TempDir(), "rank0.json", []byte(profile))}
	startTitled(t, "vllm", "--", "-", "--port", m.serve().port())
	client, path := m.attach("10ms", "--profile-dir", m.folder)
	client.exits(0)
	if workers := testenv.Open(
		t,
		path,
	).Workers(); !slices.ContainsFunc(
		workers,
		func(w trace.Worker) bool { return w.PID.String() == worker.pid() },
	) {
		t.Errorf("the trace lacks pid %s, among %+v", worker.pid(), workers)
	}
}

func TestVLLMIsStoppedAtItsStepLimitOverTheConnectionThatStartedIt(t *testing.T) {
	t.Parallel()
	m := newMockVLLM(t)
	client, path := m.serve().attach("1h", "--profile-dir", m.folder, "--max-profile-time", "0")
	client.exits(0)
	m.wantState("1 1 false")
	if m.connections[0] != m.connections[1] {
		t.Errorf("the start came from %s, and the stop from %s", m.connections[0], m.connections[1])
	}
	if m.startBody != "" {
		t.Errorf("vLLM was sent %s, and would export within a step", m.startBody)
	}
	wantWholeTrace(t, path)
}

func TestSGLangStopsAtItsStepLimitByItself(t *testing.T) {
	t.Parallel()
	m := newMockSGLang(t).serve()
	client, path := m.attach("1h", "--max-profile-time", "0")
	client.waitFor("Recording through")
	m.mu.Lock()
	m.export()
	m.mu.Unlock()
	client.exits(0)
	m.wantState("1 0 false")
	if got := gjson.Get(m.startBody, "num_steps").Int(); got != 200 {
		t.Errorf("num_steps is %d, want 200", got)
	}
	wantWholeTrace(t, path)
}

func TestALongCaptureEndsAtTheTimeLimit(t *testing.T) {
	t.Parallel()
	m := newMockSGLang(t).serve()
	client, path := m.attach("1h", "--max-steps", "0")
	client.exits(0, "for 10s (--max-profile-time)")
	m.wantState("1 1 false")
	if gjson.Get(m.startBody, "num_steps").Exists() {
		t.Errorf("with no limit on steps, SGLang was sent %s", m.startBody)
	}
	wantWholeTrace(t, path)
}

func TestASecondCaptureIsRefusedHoweverItNamesTheEngine(t *testing.T) {
	t.Parallel()
	m := newMockSGLang(t).serve()
	first, _ := m.attach("1h", "--max-profile-time", "0")
	first.waitFor("Recording through")
	m.url = "localhost:" + m.port() + "/v1/"
	second, _ := m.attachWith([]string{"TMPDIR=" + t.TempDir()}, "10ms")
	second.exits(1, "another `kernelight attach --engine-url`")
	first.interrupt().exits(0)
	if len(m.connections) != 2 {
		t.Errorf("the engine got %d starts and stops, want one of each", len(m.connections))
	}
}

func TestAProfilerThatAKilledCaptureLeftIsStoppedByTheNext(t *testing.T) {
	t.Parallel()
	m := newMockSGLang(t).serve()
	killed, _ := m.attach("1h", "--max-profile-time", "0")
	killed.waitFor("Recording through")
	agent := children(killed.Process.Pid)[0]
	testenv.Must(t, killed.Process.Signal(syscall.SIGSTOP))
	testenv.Must(t, syscall.Kill(agent, syscall.SIGKILL))
	testenv.Must(t, killed.Process.Kill())
	killed.exits(-1)
	m.wantState("1 0 true")

	next, path := m.attach("10ms")
	next.exits(0)
	m.wantState("2 2 false")
	wantWholeTrace(t, path)
}

func TestSGLangsLaterStagesAreWaitedFor(t *testing.T) {
	t.Parallel()
	m := newMockSGLang(t)
	m.exportDelay = 8 * time.Second
	client, path := m.serve().attach("10ms")
	client.exits(0)
	wantWholeTrace(t, path)
}

func TestSGLangWithBothKeysIsRecorded(t *testing.T) {
	t.Parallel()
	m := newMockSGLang(t)
	m.key, m.adminKey = "for-users", "for-admins"
	m.serve()
	refused, _ := m.attachWith([]string{"KERNELIGHT_API_KEY=for-users"}, "10ms")
	refused.exits(1, "401", "KERNELIGHT_ADMIN_API_KEY")
	for _, variables := range [][]string{
		{"KERNELIGHT_API_KEY=for-users", "KERNELIGHT_ADMIN_API_KEY=for-admins"},
		{"KERNELIGHT_API_KEY=for-admins"},
		{"KERNELIGHT_ADMIN_API_KEY=for-admins"},
	} {
		client, path := m.attachWith(variables, "10ms")
		client.exits(0)
		wantWholeTrace(t, path)
	}
}

const profileWithoutKernels = `{"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "NVIDIA H100"}],
	"distributedInfo": {"backend": "nccl", "rank": 0, "world_size": 1}, "traceEvents": [
	{"ph": "X", "cat": "user_annotation", "name": "step[DECODE bs=1]", "pid": 7, "tid": 7, "ts": 1, "dur": 9},
	{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 7, "tid": 7, "ts": 2, "dur": 5}]}`

func TestAGPUProfileWithoutKernelsIsAnError(t *testing.T) {
	t.Parallel()
	source := testenv.WriteFile(t, t.TempDir(), "rank0.json", []byte(profileWithoutKernels))
	m := (&mockEngine{t: t, kind: "sglang", sources: []string{source}}).serve()
	client, path := m.attach("10ms")
	client.exits(1, "has steps but no kernels", "held CUPTI")
	if _, err := os.Stat(path); err == nil {
		t.Error("a trace was written")
	}
	if got := findingIDs(verdictOf(t, source)); !slices.Equal(got, []string{"no-device-work"}) {
		t.Errorf("the file itself has the findings %v, want no-device-work", got)
	}
}

func TestOneRankWithoutKernelsIsAnErrorThatKeepsTheTrace(t *testing.T) {
	t.Parallel()
	source := testenv.WriteFile(
		t,
		t.TempDir(),
		"rank1.json",
		[]byte(strings.Replace(profileWithoutKernels, `"rank": 0`, `"rank": 1`, 1)),
	)
	m := (&mockEngine{t: t, kind: "sglang", sources: []string{modern, source}}).serve()
	client, path := m.attach("10ms")
	client.exits(1, "no kernels for 1 of 2 ranks")
	if report := reportOf(t, path); report.Ranks[0].KernelCount+report.Ranks[1].KernelCount != 2 {
		t.Errorf("the other rank's kernels are lost: %+v", report.Ranks)
	}
}

// probedEngine is a worker with the probe, under a launcher that names a mock's port.
type probedEngine struct {
	gpuWorker
	*mockEngine
}

func newProbedEngine(t *testing.T, source string, variables ...string) probedEngine {
	build := standins(t, 1, "")
	m := (&mockEngine{t: t, kind: "sglang", sources: []string{source}}).serve()
	launcher := exec.Command("bash", "-c", `"$0"; exit`, build.Worker(), "--port", m.port())
	launcher.Args[0] = "sglang"
	w := startGPUWorker(t, launcher, append(variables, "CUDA_INJECTION64_PATH="+build.Probe())...)
	w.do("init", "nvtx")
	t.Cleanup(func() {
		history, _ := filepath.Glob(fmt.Sprintf("/tmp/.kernelight-*-%s-*", w.pid()))
		for _, entry := range history {
			_ = os.Remove(entry)
		}
	})
	return probedEngine{w, m}
}

func (e probedEngine) wantWaysIn(want ...string) {
	t := e.t
	t.Helper()
	var listing struct{ Workers []struct{ Attach []string } }
	start(t, "ps", "--json", e.pid()).exits(0).decode(&listing)
	if got := listing.Workers[0].Attach; !slices.Equal(got, want) {
		t.Errorf("ps gives the ways in %v, want %v", got, want)
	}
}

func TestTheProbeAndTheEnginesProfilerNeverMeet(t *testing.T) {
	e := newProbedEngine(t, modern)
	e.wantWaysIn("probe", "engine-url")

	recording, _ := e.gpuWorker.attach()
	refused, _ := e.mockEngine.attach("10ms")
	refused.exits(1, "the probe is recording")
	recording.interrupt().exits(0)
	refused, _ = e.mockEngine.attach("10ms")
	refused.exits(1, "send the engine a request first")
	e.wantState("0 0 false")

	e.goesDormant(1)
	profiling, _ := e.mockEngine.attach("1h", "--max-profile-time", "0")
	profiling.waitFor("Recording through")
	if table := start(t, "ps", e.pid()).exits(0).stdout.String(); !strings.Contains(table, "another capture") {
		t.Errorf("during the profile, ps says\n%s", table)
	}
	profiling.interrupt().exits(0)
	e.wantWaysIn("engine-url")
	start(
		t,
		"attach",
		e.pid(),
		"-o",
		filepath.Join(t.TempDir(), "run.trace"),
	).exits(
		1,
		"PyTorch's profiler has run",
		"--engine-url",
	)
}

func TestPSShowsTheWaysInThatAFailedCaptureRuledOut(t *testing.T) {
	withoutKernels := newProbedEngine(t, testenv.WriteFile(t, t.TempDir(), "rank0.json", []byte(profileWithoutKernels)))
	client, _ := withoutKernels.mockEngine.attach("10ms")
	client.exits(1, "no kernels")
	withoutKernels.wantWaysIn("probe")

	taken := newProbedEngine(t, modern, "STANDIN=under-nsys")
	start(t, "attach", taken.pid(), "-o", filepath.Join(t.TempDir(), "run.trace")).exits(1, "another tool holds CUPTI")
	taken.wantWaysIn("engine-url")
}

func TestBenchRecordsThroughTheEngineAndKeepsThePauseOutOfItsFigures(t *testing.T) {
	server := serve(t, 1)
	m := newMockSGLang(t).serve()
	path := filepath.Join(t.TempDir(), "run.trace")
	client := start(
		t,
		"bench",
		server.url,
		"--json",
		"-d",
		"1s",
		"--input-tokens",
		"32",
		"--output-tokens",
		"4",
		"-o",
		path,
		"--attach",
		"--engine-url",
		m.url,
		"--max-profile-time",
		"100ms",
		"--set",
		"role=decode",
		"--sysfs",
		t.TempDir(),
	)
	client.exits(0, "runs again")
	var report struct{ Levels []struct{ Requests int } }
	client.decode(&report)
	var delayed, clean int
	for _, e := range testenv.AllEvents(t, testenv.Open(t, path)) {
		if gjson.Get(e.Attributes, "delayed_by_export").Bool() {
			delayed++
		} else if e.Name == "request" {
			clean++
		}
	}
	if len(report.Levels) != 1 || delayed == 0 || clean < report.Levels[0].Requests {
		t.Errorf("the report has %+v, and the trace %d delayed and %d other requests", report.Levels, delayed, clean)
	}
	if ranks := reportOf(t, path).Ranks; len(ranks) != 2 || *ranks[0].Role != "decode" {
		t.Errorf("the trace's ranks are %+v", ranks)
	}
}

func TestBenchTakesEveryFlagOfAttach(t *testing.T) {
	bench := benchCommand(nil).Flags()
	attachCommand(nil).Flags().VisitAll(func(flag *pflag.Flag) {
		if bench.Lookup(flag.Name) == nil {
			t.Errorf("bench lacks --%s", flag.Name)
		}
	})
	start(t, "bench", "127.0.0.1:1", "--inject").exits(2, "--inject", "--attach")
}

func TestMetricsURLsRepeatAndTakeRanges(t *testing.T) {
	command := new(cobra.Command)
	var urls []string
	addMetricsURLFlag(command, &urls, "")
	testenv.Must(
		t,
		command.ParseFlags(
			[]string{
				"--metrics-url",
				"http://n[08-10]:30000",
				"--metrics-url",
				"[::1]:8000",
				"--metrics-url",
				"http://n09:30000",
			},
		),
	)
	if want := []string{
		"http://n08:30000",
		"http://n09:30000",
		"http://n10:30000",
		"[::1]:8000",
	}; !slices.Equal(
		urls,
		want,
	) {
		t.Errorf("got %v, want %v", urls, want)
	}
}
