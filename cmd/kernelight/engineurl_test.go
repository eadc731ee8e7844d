package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/fixtures/mockengine"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/trace"
)

// The tests of slow and faulty engines are in collector/internal/profiler, where the waits can be shortened.

var (
	profilerRunning     = mockengine.State{Starts: 1, Profiling: true}
	profilerStoppedOnce = mockengine.State{Starts: 1, Stops: 1}
)

// wantFindingIDs checks the ids of the findings that say what a trace lacks.
func wantFindingIDs(t *testing.T, path string, want ...string) {
	t.Helper()
	if got := findingIDs(analyzeCompleteness(t, path)); !slices.Equal(got, want) {
		t.Errorf("got the findings %v, want %v", got, want)
	}
}

// wantTwoWholeRanks checks that a trace has two ranks, and lacks nothing.
func wantTwoWholeRanks(t *testing.T, path string) {
	t.Helper()
	report := analyzeCompleteness(t, path)
	wantEqual(t, "ranks", len(report.Ranks), 2)
	wantEqual(t, "findings", strings.Join(findingIDs(report), " "), "")
}

// startTitled starts an idle process that shows a title, and has no launcher above it.
func startTitled(t *testing.T, title string, arguments ...string) *process {
	command := exec.Command("cat", arguments...)
	command.Args[0] = title
	_, err := command.StdinPipe()
	testenv.Must(t, err)
	return startCommand(t, command)
}

// This test is not parallel, because other tests would find its titled processes.
func TestAWorkerThatRayStartedIsTheEngines(t *testing.T) {
	host, err := os.Hostname()
	testenv.Must(t, err)
	worker := startTitled(t, "VLLM::Worker_TP0")
	profile := fmt.Sprintf(`{"schemaVersion": 1, "host_name": %q, "traceEvents": [
		{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": %s, "tid": 7, "ts": 2, "dur": 5}]}`, host, worker.pid())
	file := testenv.WriteFile(t, t.TempDir(), "rank0.json", []byte(profile))
	m := startProfilerMock(t, mockengine.Config{Engine: engines.VLLM, Profiles: []string{file}})
	startTitled(t, "vllm", "--", "-", "--port", m.Port())
	client, path := m.attach("10ms", "--profile-dir", m.Directory())
	client.wantExit(0)
	workers := testenv.Open(t, path).Workers()
	if !slices.ContainsFunc(workers, func(w trace.Worker) bool { return w.PID.String() == worker.pid() }) {
		t.Errorf("the trace lacks pid %s, among %+v", worker.pid(), workers)
	}
}

func TestAVLLMProfileEndsAtItsStepLimitWithAWholeTrace(t *testing.T) {
	t.Parallel()
	m := startProfilerMock(t, mockengine.Recorded(t, engines.VLLM))
	client, path := m.attach("1h", "--profile-dir", m.Directory(), "--max-profile-time", "0")
	client.wantExit(0)
	m.WantState(profilerStoppedOnce)
	wantTwoWholeRanks(t, path)
}

func TestALongCaptureAnnouncesTheDefaultTimeLimit(t *testing.T) {
	t.Parallel()
	m := startProfilerMock(t, mockengine.Recorded(t, engines.SGLang))
	client, path := m.attach("1h", "--max-steps", "0")
	client.waitForStderr("for 10s (--max-profile-time)")
	client.interrupt().wantExit(0)
	if gjson.Get(m.StartBody(), "num_steps").Exists() {
		t.Errorf("with no limit on steps, SGLang was sent %s", m.StartBody())
	}
	wantTwoWholeRanks(t, path)
}

func TestASecondCaptureIsRefusedHoweverItNamesTheEngine(t *testing.T) {
	t.Parallel()
	m := startProfilerMock(t, mockengine.Small(t, engines.SGLang))
	first, _ := m.attach("1h", "--max-profile-time", "0")
	first.waitForStderr("Recording through")
	m.URL = "localhost:" + m.Port() + "/v1/"
	second, _ := m.attachWithEnv([]string{"TMPDIR=" + t.TempDir()}, "10ms")
	second.wantExit(1, "another `kernelight attach --engine-url`")
	first.interrupt().wantExit(0)
	wantEqual(t, "starts and stops that reached the engine", len(m.Clients()), 2)
}

func TestAProfilerThatAKilledCaptureLeftIsStoppedByTheNext(t *testing.T) {
	t.Parallel()
	m := startProfilerMock(t, mockengine.Small(t, engines.SGLang))
	killed, _ := m.attach("1h", "--max-profile-time", "0")
	killed.waitForStderr("Recording through")
	agent := childPIDs(killed.Process.Pid)[0]
	freezeProcess(t, killed.Process.Pid)
	testenv.Must(t, syscall.Kill(agent, syscall.SIGKILL))
	testenv.Must(t, killed.Process.Kill())
	killed.wantExit(-1)
	waitUntil(t, "the agent has exited, which frees its lock on the profiler", func() bool { return !isRunning(agent) })
	m.WantState(profilerRunning)

	next, path := m.attach("10ms")
	next.wantExit(0)
	m.WantState(mockengine.State{Starts: 2, Stops: 2})
	wantTwoWholeRanks(t, path)
}

func TestWhatWasStartedIsAlwaysStoppedAndNothingElse(t *testing.T) {
	t.Parallel()
	killAgent := func(client *process) error { return syscall.Kill(childPIDs(client.Process.Pid)[0], syscall.SIGKILL) }
	for name, c := range map[string]struct {
		end    func(client *process) error
		status int
	}{
		"Ctrl-C":          {func(client *process) error { return client.Process.Signal(syscall.SIGINT) }, 0},
		"a killed client": {func(client *process) error { return client.Process.Kill() }, -1},
		"a killed agent":  {killAgent, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := startProfilerMock(t, mockengine.Config{Engine: engines.SGLang, Profiles: []string{modern}})
			client, path := m.attach("1h", "--max-profile-time", "0")
			client.waitForStderr("Recording through")
			second, _ := m.attach("10ms")
			second.wantExit(1, "another `kernelight attach --engine-url`")
			m.WantState(profilerRunning)

			testenv.Must(t, c.end(client))
			client.wantExit(c.status)
			waitUntil(t, "the profiler is stopped", func() bool { return m.State() == profilerStoppedOnce })
			testenv.Must(t, collector.Engine{URL: m.URL}.StopProfile(t.Context())) // A second agent would do this.
			m.WantState(profilerStoppedOnce)
			if c.status == 0 {
				wantFindingIDs(t, path, "missing-ranks")
				wantEqual(t, "files kept of an incomplete profile", len(listDirectory(t, m.Directory())), 1)
			}
		})
	}
}

func TestSGLangWithBothKeysIsRecorded(t *testing.T) {
	t.Parallel()
	config := mockengine.Small(t, engines.SGLang)
	config.APIKey = "for-users"
	config.AdminKey = "for-admins"
	m := startProfilerMock(t, config)
	refused, _ := m.attachWithEnv([]string{"KERNELIGHT_API_KEY=for-users"}, "10ms")
	refused.wantExit(1, "401", "KERNELIGHT_ADMIN_API_KEY")
	for _, variables := range [][]string{
		{"KERNELIGHT_API_KEY=for-users", "KERNELIGHT_ADMIN_API_KEY=for-admins"},
		{"KERNELIGHT_API_KEY=for-admins"},
		{"KERNELIGHT_ADMIN_API_KEY=for-admins"},
	} {
		client, path := m.attachWithEnv(variables, "10ms")
		client.wantExit(0)
		wantTwoWholeRanks(t, path)
	}
}

// writeProfileWithoutKernels writes the profile of a rank on a GPU that has a step but no kernel.
func writeProfileWithoutKernels(t *testing.T, rank int) string {
	profile := fmt.Sprintf(`{"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "NVIDIA H100"}],
	"distributedInfo": {"backend": "nccl", "rank": %d, "world_size": 1}, "traceEvents": [
	{"ph": "X", "cat": "user_annotation", "name": "step[DECODE bs=1]", "pid": 7, "tid": 7, "ts": 1, "dur": 9},
	{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 7, "tid": 7, "ts": 2, "dur": 5}]}`, rank)
	return testenv.WriteFile(t, t.TempDir(), fmt.Sprintf("rank%d.json", rank), []byte(profile))
}

func TestAGPUProfileWithoutKernelsIsAnError(t *testing.T) {
	t.Parallel()
	profile := writeProfileWithoutKernels(t, 0)
	m := startProfilerMock(t, mockengine.Config{Engine: engines.SGLang, Profiles: []string{profile}})
	client, path := m.attach("10ms")
	client.wantExit(1, "has steps but no kernels", "held CUPTI")
	if _, err := os.Stat(path); err == nil {
		t.Error("a trace was written")
	}
	wantEqual(t, "the file's own findings", strings.Join(findingIDs(analyzeTrace(t, profile)), " "), "no-device-work")
}

func TestOneRankWithoutKernelsIsAnErrorThatKeepsTheTrace(t *testing.T) {
	t.Parallel()
	profiles := []string{modern, writeProfileWithoutKernels(t, 1)}
	m := startProfilerMock(t, mockengine.Config{Engine: engines.SGLang, Profiles: profiles})
	client, path := m.attach("10ms")
	client.wantExit(1, "no kernels for 1 of 2 ranks")
	ranks := analyzeCompleteness(t, path).Ranks
	wantEqual(t, "the other rank's kernels", ranks[0].KernelCount+ranks[1].KernelCount, 2)
}

func TestAnEngineWithoutTheRoutesGetsItsFlags(t *testing.T) {
	t.Parallel()
	m := startProfilerMock(t, mockengine.Config{Engine: engines.VLLM, NoProfilerRoutes: true})
	client, path := m.attach("10ms", "--profile-dir", t.TempDir())
	client.wantExit(1, "--profiler-config.profiler=torch --profiler-config.torch_profiler_dir=",
		"VLLM_TORCH_PROFILER_DIR")
	if left := listDirectory(t, filepath.Dir(path)); left != nil {
		t.Errorf("it left %v behind", left)
	}
}

func TestAnotherServerIsNotTakenForVLLM(t *testing.T) {
	t.Parallel()
	client := start(t, "attach", "--engine-url", serve(t, 1).url, "-o", newTracePath(t))
	client.wantExit(1, "does not say that it is vLLM or SGLang")
	if strings.Contains(client.stderr.String(), "pauses serving") {
		t.Errorf("it warned of a pause that will not come:\n%s", &client.stderr)
	}
}

func TestBenchRecordsThroughTheEngineAndKeepsThePauseOutOfItsFigures(t *testing.T) {
	t.Parallel()
	server := serve(t, 1)
	m := startProfilerMock(t, mockengine.Recorded(t, engines.SGLang))
	path := newTracePath(t)
	client := start(t, "bench", server.url, "--json", "-d", "1s", "--input-tokens", "32", "--output-tokens", "4",
		"-o", path, "--attach", "--engine-url", m.URL, "--max-profile-time", "100ms",
		"--set", "role=decode", "--sysfs", t.TempDir())
	client.wantExit(0, "runs again")
	var report struct{ Levels []struct{ Requests int } }
	client.decodeStdout(&report)
	if len(report.Levels) != 1 {
		t.Fatalf("got the levels %+v, want one", report.Levels)
	}
	var delayed, undelayed int
	for _, e := range eventsOf(t, path) {
		if gjson.Get(e.Attributes, "delayed_by_export").Bool() {
			delayed++
		} else if e.Name == "request" {
			undelayed++
		}
	}
	if delayed == 0 {
		t.Error("no request in the trace is marked as delayed by the export")
	}
	if reported := report.Levels[0].Requests; reported > undelayed {
		t.Errorf("the report counts %d requests, but only %d were not delayed", reported, undelayed)
	}
	ranks := analyzeCompleteness(t, path).Ranks
	wantEqual(t, "ranks", len(ranks), 2)
	wantEqual(t, "role", *ranks[0].Role, "decode")
}

func TestBenchTakesEveryFlagOfAttach(t *testing.T) {
	t.Parallel()
	bench := benchCommand(nil).Flags()
	attachCommand(nil).Flags().VisitAll(func(flag *pflag.Flag) {
		if bench.Lookup(flag.Name) == nil {
			t.Errorf("bench lacks --%s", flag.Name)
		}
	})
	start(t, "bench", "127.0.0.1:1", "--inject").wantExit(2, "--inject", "--attach")
}

func TestMetricsURLsRepeatAndTakeRanges(t *testing.T) {
	t.Parallel()
	command := new(cobra.Command)
	var urls []string
	addMetricsURLFlag(command, &urls, "")
	testenv.Must(t, command.ParseFlags([]string{
		"--metrics-url=http://n[08-10]:30000", "--metrics-url=[::1]:8000", "--metrics-url=http://n09:30000",
	}))
	want := []string{"http://n08:30000", "http://n09:30000", "http://n10:30000", "[::1]:8000"}
	if !slices.Equal(urls, want) {
		t.Errorf("got %v, want %v", urls, want)
	}
}
