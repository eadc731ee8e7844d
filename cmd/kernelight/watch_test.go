package main

import (
	"encoding/json"
	"fmt"
	"io"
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

type watcher struct {
	*process
	url string
}

// watchArguments keeps a busy machine from raising alarms of its own, unless later flags say otherwise.
func watchArguments(t *testing.T, more ...string) []string {
	return append(
		[]string{
			"watch",
			"--json",
			"--listen",
			"0",
			"-o",
			t.TempDir(),
			"--slow-step",
			"1e6",
			"--stall",
			"1h",
			"--keep",
			"5m",
		},
		more...)
}

func (p *process) watching() watcher {
	p.t.Helper()
	p.waitFor("Watching.")
	p.t.Cleanup(func() { _ = p.Process.Signal(syscall.SIGINT); <-p.exited }) // or its ring would stay
	return watcher{p, regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(p.stderr.String())}
}

func fetch(address string) string {
	response, err := http.Get(address)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

// shows waits for a line of the metrics.
func (w watcher) shows(pattern string) {
	w.t.Helper()
	line := regexp.MustCompile("(?m)^kernelight_" + pattern)
	eventually(w.t, "the metrics have "+pattern, func() bool {
		time.Sleep(200 * time.Millisecond)
		return line.MatchString(fetch(w.url + "/metrics"))
	})
}

// saves waits for a trace with that finding.
func (w watcher) saves(id string) (saved watch.Saved) {
	w.t.Helper()
	eventually(w.t, "it saves for "+id, func() bool {
		for line := range strings.Lines(w.stdout.String()) {
			saved = watch.Saved{}
			if json.Unmarshal([]byte(line), &saved) == nil &&
				slices.ContainsFunc(saved.Findings, func(f finding.Finding) bool { return f.ID == id }) {
				return true
			}
		}
		return false
	})
	return saved
}

func findingIn(t *testing.T, path, id string) finding.Finding {
	t.Helper()
	findings := verdictOf(t, path).Findings
	i := slices.IndexFunc(findings, func(f finding.Finding) bool { return f.ID == id })
	if i < 0 {
		t.Fatalf("no %s among %+v", id, findings)
	}
	return findings[i]
}

func TestWatchSavesTheSecondsBeforeATimeout(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	log, err := os.Create(filepath.Join(folder, "engine.log"))
	testenv.Must(t, err)
	defer log.Close()
	_, _ = log.WriteString(outOfMemory + "\n") // which is history
	engine := exec.Command(
		binary,
		"serve",
		"--port",
		"0",
		"--tp",
		"2",
		"--no-cancel",
		"--max-running",
		"4",
		"--e2e-timeout",
		"2s",
	)
	engine.Stderr = log
	testenv.Must(t, engine.Start())
	t.Cleanup(func() { _ = engine.Process.Kill(); _ = engine.Wait() })
	var ready []string
	eventually(t, "the engine is ready", func() bool {
		text, _ := os.ReadFile(log.Name())
		ready = readyLine.FindStringSubmatch(string(text))
		return ready != nil
	})
	w := start(t, watchArguments(t, fmt.Sprint(engine.Process.Pid), "--cooldown", "1s")...).watching()
	w.shows("engine_requests_running")
	_, _ = log.WriteString("INFO a client came with api_key=hunter2hunter2\n")
	<-start(
		t,
		"bench",
		ready[1],
		"-c",
		"4",
		"-n",
		"8",
		"--timeout",
		"500ms",
		"--input-tokens",
		"16",
		"--output-tokens",
		"2000",
		"--drain-timeout",
		"1ms",
	).exited

	saved := w.saves("e2e-timeout")
	line := findingIn(t, saved.Trace, "e2e-timeout").Evidence[0]
	text, err := os.ReadFile(line.File)
	testenv.Must(t, err)
	if lines := strings.Split(
		string(text),
		"\n",
	); !strings.Contains(lines[line.Line-1], "e2eTimeout") || strings.Contains(string(text), "hunter2") ||
		strings.Contains(w.stdout.String(), "gpu-oom") {
		t.Errorf("%+v in\n%s", line, text)
	}
	failed, kernels := trace.OptionalFrom(line.StartNS).Or(0), eventsOf(t, saved.Trace, trace.Kernel)
	marked := slices.ContainsFunc(
		eventsOf(t, saved.Trace, trace.Annotation),
		func(e trace.Event) bool { return e.Name == "e2e-timeout" && e.Start == failed },
	)
	if lead := time.Duration(failed - kernels[0].Start); !marked || lead < time.Second || failed > saved.EndNS {
		t.Errorf("marked: %v; the kernels begin %v before the failure", marked, lead)
	}
	if ids := findingIDs(
		verdictOf(t, saved.Trace, "--logs", filepath.Join(saved.Trace, "logs")),
	); ids[0] != "e2e-timeout" ||
		slices.Contains(ids[1:], ids[0]) {
		t.Error(ids)
	}
	if text := start(t, "analyze", saved.Trace).exits(0).stdout.String(); strings.Count(text, " e2e-timeout  ") != 1 {
		t.Error(text)
	}
}

func TestWatchKnowsARenamedEngineAndTakesAShellsListOfLogs(t *testing.T) {
	t.Parallel()
	engine := exec.Command(binary, "serve", "--port", "0")
	engine.Args[0] = "kl"
	pid := startCommand(t, engine).ready().pid()
	folder := t.TempDir()
	a, b := testenv.WriteFile(t, folder, "a.log", nil), testenv.WriteFile(t, folder, "b.log", nil)
	w := start(t, watchArguments(t, "--logs", a, b, pid, "--set", "1:role=decode", "--set", "rank=3")...).watching()
	w.shows("engine_requests_running")
	testenv.WriteFile(t, folder, "b.log", []byte(outOfMemory+"\n"))
	w.saves("gpu-oom")
	testenv.Must(t, w.Process.Signal(syscall.SIGINT))
	w.exits(0, "--set 1:role=decode matched no worker")
	if strings.Contains(w.stderr.String(), "rank=3") {
		t.Error(&w.stderr)
	}
}

func TestWatchNoticesAHungRankAndThenItsSlowStep(t *testing.T) {
	t.Parallel()
	s := serve(t, 2)
	w := start(t, watchArguments(t, s.pid(), "--stall", "3s", "--slow-step", "2", "--cooldown", "1s")...).watching()
	for _, tokens := range []int{1100, 1700} { // so that one is always running
		go func() {
			for status := http.StatusOK; status == http.StatusOK; {
				status, _ = s.complete(
					t.Context(),
					fmt.Sprintf(`{"prompt": "hi", "max_tokens": %d, "ignore_eos": true}`, tokens),
				)
			}
		}()
	}
	w.shows(`rank_steps_total\{.*decode.*rank="0".*\} ([5-9]\d|\d{3,})$`)
	follower := children(s.Process.Pid)[0]
	testenv.Must(t, syscall.Kill(follower, syscall.SIGSTOP))
	saved := w.saves("steps-stopped")
	testenv.Must(t, syscall.Kill(follower, syscall.SIGCONT))
	if f := findingIn(
		t,
		saved.Trace,
		"steps-stopped",
	); f.Severity != finding.Error ||
		!strings.Contains(f.Summary, "request(s) in hand") {
		t.Errorf("%+v", f)
	}
	eventually(t, "it saves the step that spans the hang", func() bool {
		steps := gjson.Get(w.stdout.String(), `..#.findings.#(id=="slow-step").evidence.0`).Array()
		return slices.ContainsFunc(
			steps,
			func(step gjson.Result) bool { return step.Get("end_ns").Int()-step.Get("start_ns").Int() > 3e9 },
		)
	})
}

func TestWatchRecordsAGPUWorkerInBursts(t *testing.T) {
	build := standins(t, 1, "")
	t.Parallel()
	g := prepared(t, build)
	w := start(t, watchArguments(t, g.pid(), "--kernels", "2s/5s")...).watching()
	for burst := 1; burst <= 2; burst++ {
		eventually(t, "a burst begins", func() bool { return strings.HasPrefix(g.do("state"), "attached=1 tracing=1") })
		g.goesDormant(burst)
	}
	w.shows(`rank_busy_share`)
	testenv.Must(t, w.Process.Signal(syscall.SIGUSR1))
	report := verdictOf(t, w.saves("requested").Trace)
	if len(report.Ranks) != 1 || slices.Contains(findingIDs(report), "worker-lost") ||
		strings.Contains(w.stderr.String(), "ever more CPU") {
		t.Errorf("%+v\n%s", report, &w.stderr)
	}
	w.interrupt().exits(0)
	g.endsCleanly()
}

func TestWatchRecordsAGPUWorkerOnlyOnDemandByDefault(t *testing.T) {
	build := standins(t, 1, "")
	t.Parallel()
	g := prepared(t, build)
	w := start(t, watchArguments(t, g.pid())...).watching()
	w.shows(`rank_dropped_records_total`)
	if state := g.do("step", "state"); state != "untouched" {
		t.Fatalf("before any alarm, CUPTI's state is %q", state)
	}
	for burst := 1; burst <= 2; burst++ {
		testenv.Must(t, w.Process.Signal(syscall.SIGUSR1))
		eventually(t, "it records", func() bool { return strings.HasPrefix(g.do("state"), "attached=1 tracing=1") })
		g.do("step 5")
		eventually(t, "it saves", func() bool { return strings.Count(w.stdout.String(), "\n") == burst })
		g.goesDormant(burst)
	}
	w.interrupt().exits(0)
	for line := range strings.Lines(w.stdout.String()) {
		if got := verdictOf(t, gjson.Get(line, "trace").Str).Ranks[0].KernelCount; got != 10 {
			t.Errorf("a trace has %d kernels, want the 10 of its own recording", got)
		}
	}
	g.endsCleanly()
}

func TestWatchTakesUpARestartedEngineAndNoOther(t *testing.T) {
	t.Parallel()
	arguments := []string{"serve", "--port", "0", "--e2e-timeout", "77m"} // which no other test's engine has
	first, rival := start(t, arguments...).ready(), start(t, arguments...).ready()
	scratch := t.TempDir()
	command := exec.Command(binary, watchArguments(t, first.pid())...)
	command.Env = append(os.Environ(), "TMPDIR="+scratch)
	w := startCommand(t, command).watching()
	first.load() // A single request could end before the recording has begun.
	w.shows(`rank_steps_total`)
	testenv.Must(t, first.Process.Kill())
	if saved := w.saves("worker-lost"); verdictOf(t, saved.Trace).Ranks[0].KernelCount == 0 {
		t.Error("the trace has none of its last kernels")
	}
	second := start(t, arguments...).ready()
	w.waitFor("pid " + second.pid() + " ")
	second.load()
	w.shows(`rank_steps_total`)
	response, err := http.Post(w.url+"/save", "", nil)
	testenv.Must(t, err)
	defer response.Body.Close()
	var saved watch.Saved
	testenv.Must(t, json.NewDecoder(response.Body).Decode(&saved))
	if ranks := verdictOf(
		t,
		saved.Trace,
	).Ranks; len(ranks) != 2 || ranks[1].PID.String() != second.pid() ||
		ranks[1].KernelCount == 0 {
		t.Errorf("%+v", ranks)
	}
	w.interrupt().exits(0)
	if strings.Contains(w.stderr.String(), "pid "+rival.pid()+" ") || len(namesIn(t, scratch)) > 0 {
		t.Errorf("it left %v, and said:\n%s", namesIn(t, scratch), &w.stderr)
	}
}

func TestWatchRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	start(t, watchArguments(t, "4194304")...).exits(1, "there is no process 4194304")
	start(t, watchArguments(t, "--logs", "absent.log")...).exits(1, "there is no absent.log")
	start(t, watchArguments(t, "-o", os.DevNull)...).exits(1, "cannot save traces in")
	for _, flag := range []string{"--kernels=2m", "--kernels=5", "--max-disk=5", "--slow-step=NaN", "--listen=x"} {
		start(t, "watch", flag).exits(2, "give ")
	}
}

func TestEveryQueryOfTheDashboardGetsDataFromPrometheus(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("prometheus"); err != nil {
		testenv.Missing(t, "prometheus")
	}
	s, host := start(
		t,
		"serve",
		"--port",
		"0",
		"--tp",
		"2",
		"--pp",
		"2",
		"--layers",
		"2",
	).ready().load(), railsIn(
		t,
		t.TempDir(),
		rdma.Skewed(1e7),
	)
	testenv.Must(t, host.GPU("0000:3b:00.0", 0))
	w := startWithNVML(t, "LD_BIND_NOW=1", watchArguments(t, s.pid(), "--sysfs", string(host))...).watching()
	port, err := lab.FreePort()
	testenv.Must(t, err)
	folder, address := t.TempDir(), fmt.Sprint("127.0.0.1:", port)
	config := fmt.Sprintf(
		"scrape_configs: [{job_name: watch, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]",
		strings.TrimPrefix(w.url, "http://"),
	)
	startCommand(
		t,
		exec.Command(
			"prometheus",
			"--web.listen-address",
			address,
			"--storage.tsdb.path",
			folder,
			"--config.file",
			testenv.WriteFile(t, folder, "config.yml", []byte(config)),
		),
	)
	ask := func(query string) (values []gjson.Result) {
		query = strings.NewReplacer("$host", ".*", "$__rate_interval", "1m").Replace(query)
		eventually(t, "there is data for "+query, func() bool {
			values = gjson.Get(
				fetch("http://"+address+"/api/v1/query?query="+url.QueryEscape(query)),
				"data.result.#.value.1",
			).Array()
			found := slices.ContainsFunc(values, func(value gjson.Result) bool { return value.Str != "NaN" })
			if !found {
				time.Sleep(500 * time.Millisecond)
			}
			return found
		})
		return values
	}
	dashboard := fetch(w.url + "/dashboard.json")
	queries := gjson.Get(dashboard, "panels.#.targets.#.expr|@flatten").Array()
	for _, query := range queries {
		ask(query.Str)
	}
	hosts := regexp.MustCompile(
		`^label_values\((.*), host\)$`,
	).FindStringSubmatch(
		gjson.Get(dashboard, `templating.list.#(name=="host").query`).Str,
	)
	ask("count by (host) (" + hosts[1] + ")")
	if traffic := ask(queries[0].Str); len(queries) < 20 || len(traffic) != 8 {
		t.Errorf("%d queries, and traffic on %d rails", len(queries), len(traffic))
	}
	ask(`abs(kernelight_rail_ratio{rail="r5"} - 1.35) < 0.05`)
}

func (s site) watchesAContainerThroughItsRestart() {
	const script = `kernelight serve --port 8000 & until [ -e /tmp/fail ]; do sleep 0.1; done; rm /tmp/fail; echo "$0" >&2; sleep 0.3`
	s.output(
		s.Docker(
			"run",
			"-d",
			"--name",
			"fragile",
			"--network",
			"none",
			"-v",
			s.static+":/bin/kernelight:ro",
			lab.Image,
			"sh",
			"-c",
			script,
			outOfMemory,
		),
	)
	w := s.start(watchArguments(s.t, "--ssh", "n41", "--container", "fragile", "--cooldown", "1s")...).watching()
	isFollowed := func() bool { return anyProcessMentions("logs\x00--follow\x00--tail=0") }
	w.shows(`engine_kv_cache_usage\{host="n41"`)
	eventually(s.t, "its log is followed", isFollowed)
	time.Sleep(time.Second) // for the client to reach its daemon
	s.output(s.Docker("exec", "fragile", "touch", "/tmp/fail"))
	saved := w.saves("gpu-oom").Trace
	if line := findingIn(s.t, saved, "gpu-oom").Evidence[0]; line.File != filepath.Join(
		saved,
		"logs",
		"n41-fragile.log",
	) {
		s.t.Errorf("%+v", line)
	}
	w.shows(`place_up\{place="n41"\} 0`)
	s.output(s.Docker("start", "fragile"))
	w.waitFor("Watching n41 again")
	w.shows(`engine_kv_cache_usage\{host="n41"`)
	eventually(s.t, "its log is followed again", isFollowed)
	w.interrupt().exits(0)
	eventually(s.t, "nothing follows its log", func() bool { return !isFollowed() })
}
