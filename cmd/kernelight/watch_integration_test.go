//go:build integration

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/cmd/internal/watch"
	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/rdma"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// serveWithLog starts an engine whose standard error goes to a file, and returns its PID and its URL.
func serveWithLog(t *testing.T, log *os.File, flags string) (pid, address string) {
	engine := exec.Command(binary, strings.Fields("serve --port 0 "+flags)...)
	engine.Stderr = log
	testenv.Must(t, engine.Start())
	t.Cleanup(func() {
		_ = engine.Process.Kill()
		_ = engine.Wait()
	})
	var ready []string
	waitUntil(t, "the engine is ready", func() bool {
		text, _ := os.ReadFile(log.Name())
		ready = readyLine.FindStringSubmatch(string(text))
		return ready != nil
	})
	return fmt.Sprint(engine.Process.Pid), ready[1]
}

func TestWatchSavesTheSecondsBeforeATimeout(t *testing.T) {
	t.Parallel()
	log, err := os.Create(filepath.Join(t.TempDir(), "engine.log"))
	testenv.Must(t, err)
	defer log.Close()
	_, err = log.WriteString(outOfMemory + "\n") // This line is older than the watch, so it must raise no alarm.
	testenv.Must(t, err)
	// The steps are small, because one that outlasted the timeout on a busy machine would be reported as a hang.
	pid, address := serveWithLog(t, log, "--tp 2 --no-cancel --max-running 4 --max-step-tokens 8 --e2e-timeout 2s")
	w := start(t, watchArguments(t, pid, "--cooldown", "1s")...).waitUntilWatching()
	w.waitForMetric("engine_requests_running")
	_, err = log.WriteString("INFO a client came with api_key=hunter2hunter2\n")
	testenv.Must(t, err)
	const load = " -c 4 -n 8 --timeout 500ms --input-tokens 16 --output-tokens 2000 --drain-timeout 1ms"
	<-start(t, strings.Fields("bench "+address+load)...).exited

	saved := w.waitForSave("e2e-timeout")
	if got := w.stdout.String(); strings.Contains(got, "gpu-oom") {
		t.Errorf("it saved for a line from before it began:\n%s", got)
	}
	evidence := findingIn(t, saved.Trace, "e2e-timeout").Evidence[0]
	checkSavedLog(t, evidence)
	checkTimeoutOnTimeline(t, saved, trace.OptionalFrom(evidence.StartNS).Or(0))

	ids := findingIDs(analyzeTrace(t, saved.Trace, "--logs", filepath.Join(saved.Trace, "logs")))
	if ids[0] != "e2e-timeout" || slices.Contains(ids[1:], ids[0]) {
		t.Errorf("got the findings %v, want e2e-timeout first and only once", ids)
	}
	if text := start(t, "analyze", saved.Trace).wantExit(0).stdout.String(); strings.Count(
		text,
		" e2e-timeout  ",
	) != 1 {
		t.Errorf("got this report, want e2e-timeout once:\n%s", text)
	}
}

// checkSavedLog checks that evidence points at the timeout's line in a saved log, and that the log's secret is masked.
func checkSavedLog(t *testing.T, evidence finding.Evidence) {
	t.Helper()
	text, err := os.ReadFile(evidence.File)
	testenv.Must(t, err)
	lines := strings.Split(string(text), "\n")
	if got := lines[evidence.Line-1]; !strings.Contains(got, "e2eTimeout") {
		t.Errorf("line %d is %q, want the timeout", evidence.Line, got)
	}
	if strings.Contains(string(text), "hunter2") {
		t.Errorf("the saved log holds a secret:\n%s", text)
	}
}

// checkTimeoutOnTimeline checks that a saved trace has an annotation at the timeout, and kernels from before it.
func checkTimeoutOnTimeline(t *testing.T, saved watch.SavedTrace, timeoutNS int64) {
	t.Helper()
	isTheTimeout := func(e trace.Event) bool { return e.Name == "e2e-timeout" && e.Start == timeoutNS }
	if got := eventsOf(t, saved.Trace, trace.Annotation); !slices.ContainsFunc(got, isTheTimeout) {
		t.Errorf("got the annotations %+v, want e2e-timeout at %d", got, timeoutNS)
	}
	if lead := time.Duration(timeoutNS - eventsOf(t, saved.Trace, trace.Kernel)[0].Start); lead < time.Second {
		t.Errorf("the kernels begin %v before the timeout, want at least 1s", lead)
	}
	if timeoutNS > saved.EndNS {
		t.Errorf("the trace ends at %d, want it to reach the timeout at %d", saved.EndNS, timeoutNS)
	}
}

func TestWatchNoticesAHungRankAndThenItsSlowStep(t *testing.T) {
	t.Parallel()
	s := serve(t, 2)
	arguments := watchArguments(t, s.pid(), "--stall", "2s", "--slow-step", "2", "--cooldown", "1s")
	w := start(t, arguments...).waitUntilWatching()
	for _, tokens := range []int{1100, 1700} { // With different lengths, one of the two is always running.
		body := fmt.Sprintf(`{"prompt": "hi", "max_tokens": %d, "ignore_eos": true}`, tokens)
		go func() {
			for status := http.StatusOK; status == http.StatusOK; {
				status, _ = s.complete(t.Context(), body)
			}
		}()
	}
	w.waitForMetric(`rank_steps_total\{.*decode.*rank="0".*\} ([5-9]\d|\d{3,})$`)
	follower := childPIDs(s.Process.Pid)[0]
	// stopFollower keeps the rank stopped until a hang has been saved, and for well over 2 s.
	stopFollower := func() watch.SavedTrace {
		freezeProcess(t, follower)
		time.Sleep(3 * time.Second)
		saved := w.waitForSave("steps-stopped")
		testenv.Must(t, syscall.Kill(follower, syscall.SIGCONT))
		return saved
	}
	saved := stopFollower()

	hang := findingIn(t, saved.Trace, "steps-stopped")
	if hang.Severity != finding.Error {
		t.Errorf("the hang has severity %s, want error", hang.Severity)
	}
	if want := "request(s) running or queued"; !strings.Contains(hang.Summary, want) {
		t.Errorf("got %q, want it to say %q", hang.Summary, want)
	}
	// The rank may have stopped in one of the few prefill steps, which have no baseline. The hang is then repeated.
	const repeatAfter = 30 * time.Second
	lastHang := time.Now()
	waitUntil(t, "it saves the step that spans the hang", func() bool {
		if time.Since(lastHang) > repeatAfter {
			t.Logf("the step that spans the hang is not among these:\n%s", &w.stdout)
			stopFollower()
			lastHang = time.Now()
		}
		steps := gjson.Get(w.stdout.String(), `..#.findings.#(id=="slow-step").evidence.0`).Array()
		return slices.ContainsFunc(steps, func(step gjson.Result) bool {
			return step.Get("end_ns").Int()-step.Get("start_ns").Int() > int64(2*time.Second)
		})
	})
}

func TestWatchRecordsAGPUWorkerInBursts(t *testing.T) {
	build := standinBuild(t, 1, "")
	t.Parallel()
	g := startProbedWorker(t, build)
	w := start(t, watchArguments(t, g.pid(), "--kernels", "2s/5s")...).waitUntilWatching()
	for burst := 1; burst <= 2; burst++ {
		waitUntil(t, "a burst begins", func() bool { return strings.HasPrefix(g.do("state"), "attached=1 tracing=1") })
		g.waitUntilFinalized(burst)
	}
	w.waitForMetric(`rank_busy_share`)
	testenv.Must(t, w.Process.Signal(syscall.SIGUSR1))
	report := analyzeTrace(t, w.waitForSave("requested").Trace)
	if len(report.Ranks) != 1 {
		t.Errorf("got %d ranks, want the one worker for both bursts", len(report.Ranks))
	}
	if ids := findingIDs(report); slices.Contains(ids, "worker-lost") {
		t.Errorf("got the findings %v, want no lost worker", ids)
	}
	if got := w.stderr.String(); strings.Contains(got, "ever more CPU") {
		t.Errorf("got the note on long recordings, want none with bursts:\n%s", got)
	}
	w.interrupt().wantExit(0)
	g.wantCleanExit()
}

func TestWatchRecordsAGPUWorkerOnlyOnDemandByDefault(t *testing.T) {
	build := standinBuild(t, 1, "")
	t.Parallel()
	g := startProbedWorker(t, build)
	w := start(t, watchArguments(t, g.pid())...).waitUntilWatching()
	w.waitForMetric(`rank_dropped_records_total`)
	if state := g.do("step", "state"); state != "untouched" {
		t.Fatalf("before any alarm, CUPTI's state is %q, want untouched", state)
	}
	for burst := 1; burst <= 2; burst++ {
		testenv.Must(t, w.Process.Signal(syscall.SIGUSR1))
		waitUntil(t, "it records", func() bool { return strings.HasPrefix(g.do("state"), "attached=1 tracing=1") })
		g.do("step 5")
		waitUntil(t, "it saves", func() bool { return strings.Count(w.stdout.String(), "\n") == burst })
		g.waitUntilFinalized(burst)
	}
	w.interrupt().wantExit(0)
	for line := range strings.Lines(w.stdout.String()) {
		if got := analyzeTrace(t, gjson.Get(line, "trace").Str).Ranks[0].KernelCount; got != 10 {
			t.Errorf("a trace has %d kernels, want the 10 of its own recording", got)
		}
	}
	g.wantCleanExit()
}

func TestWatchTakesUpARestartedEngineAndNoOther(t *testing.T) {
	t.Parallel()
	arguments := []string{"serve", "--port", "0", "--e2e-timeout", "77m"} // No other test's engine has this timeout.
	first := start(t, arguments...).waitUntilServing()
	bystander := start(t, arguments...).waitUntilServing()
	tempDir := t.TempDir()
	command := exec.Command(binary, watchArguments(t, first.pid())...)
	command.Env = append(os.Environ(), "TMPDIR="+tempDir)
	w := startCommand(t, command).waitUntilWatching()
	first.startLoad() // A single request could end before the recording has begun.
	w.waitForMetric(`rank_steps_total`)
	testenv.Must(t, first.Process.Kill())
	if saved := w.waitForSave("worker-lost"); analyzeTrace(t, saved.Trace).Ranks[0].KernelCount == 0 {
		t.Error("the trace has no kernels, want the lost worker's last")
	}

	second := start(t, arguments...).waitUntilServing()
	w.waitForStderr("pid " + second.pid() + " ")
	second.startLoad()
	w.waitForMetric(`rank_steps_total`)
	response, err := oneShotClient.Post(w.url+"/save", "", nil)
	testenv.Must(t, err)
	defer response.Body.Close()
	var saved watch.SavedTrace
	testenv.Must(t, json.NewDecoder(response.Body).Decode(&saved))
	ranks := analyzeTrace(t, saved.Trace).Ranks
	if len(ranks) != 2 {
		t.Fatalf("got the ranks %+v, want the old worker and the new one", ranks)
	}
	if got := ranks[1].PID.String(); got != second.pid() {
		t.Errorf("the second worker has pid %s, want %s", got, second.pid())
	}
	if ranks[1].KernelCount == 0 {
		t.Error("the restarted worker has no kernels, want some")
	}

	w.interrupt().wantExit(0)
	if got := w.stderr.String(); strings.Contains(got, "pid "+bystander.pid()+" ") {
		t.Errorf("it took up the engine that was there all along:\n%s", got)
	}
	if got := listDirectory(t, tempDir); len(got) > 0 {
		t.Errorf("it left %v in TMPDIR, want nothing", got)
	}
}

// startPrometheus starts a Prometheus that scrapes a watch every second. It returns a function that waits until a
// query of the dashboard has data, and returns its values.
func startPrometheus(t *testing.T, w watchProcess) (query func(string) []gjson.Result) {
	port, err := lab.FreePort()
	testenv.Must(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	dir := t.TempDir()
	config := fmt.Sprintf("scrape_configs: [{job_name: watch, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]",
		strings.TrimPrefix(w.url, "http://"))
	configPath := testenv.WriteFile(t, dir, "config.yml", []byte(config))
	startCommand(t, exec.Command("prometheus",
		"--web.listen-address", address, "--storage.tsdb.path", dir, "--config.file", configPath))
	variables := strings.NewReplacer("$host", ".*", "$__rate_interval", "1m")
	return func(query string) (values []gjson.Result) {
		query = variables.Replace(query)
		waitUntil(t, "there is data for "+query, func() bool {
			answer := httpGetText("http://" + address + "/api/v1/query?query=" + url.QueryEscape(query))
			values = gjson.Get(answer, "data.result.#.value.1").Array()
			found := slices.ContainsFunc(values, func(value gjson.Result) bool { return value.Str != "NaN" })
			if !found {
				time.Sleep(500 * time.Millisecond)
			}
			return found
		})
		return values
	}
}

func TestEveryQueryOfTheDashboardGetsDataFromPrometheus(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "prometheus")
	s := start(t, "serve", "--port", "0", "--tp", "2", "--pp", "2", "--layers", "2").waitUntilServing().startLoad()
	host := startRails(t, t.TempDir(), rdma.Skewed(1e7))
	testenv.Must(t, host.AddGPU("0000:3b:00.0", 0))
	w := startWithNVML(t, "LD_BIND_NOW=1", watchArguments(t, s.pid(), "--sysfs", string(host))...).waitUntilWatching()
	query := startPrometheus(t, w)

	dashboard := httpGetText(w.url + "/dashboard.json")
	panelQueries := gjson.Get(dashboard, "panels.#.targets.#.expr|@flatten").Array()
	if len(panelQueries) < 20 {
		t.Fatalf("the dashboard has %d queries, want at least 20", len(panelQueries))
	}
	for _, panelQuery := range panelQueries {
		query(panelQuery.Str)
	}
	hostVariable := gjson.Get(dashboard, `templating.list.#(name=="host").query`).Str
	hostSeries := regexp.MustCompile(`^label_values\((.*), host\)$`).FindStringSubmatch(hostVariable)[1]
	query("count by (host) (" + hostSeries + ")")
	if got := len(query(panelQueries[0].Str)); got != 8 {
		t.Errorf("got traffic on %d rails, want 8", got)
	}
	query(`abs(kernelight_rail_ratio{rail="r5"} - 1.35) < 0.05`)
}
