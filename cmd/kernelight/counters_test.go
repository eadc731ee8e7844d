package main

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/rdma"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// railsIn lays rails out in a folder, and moves their counters until the test ends.
func railsIn(t *testing.T, folder string, rails []rdma.Rail) rdma.Host {
	host := rdma.Host(folder)
	testenv.Must(t, host.Lay(rails...))
	var advancing sync.WaitGroup
	t.Cleanup(advancing.Wait)
	if rails[0].Step > 0 {
		advancing.Go(func() { _ = host.Advance(t.Context(), rails) })
	}
	return host
}

func railVerdict(report reportjson.RailReport) (text string) {
	for _, f := range report.Findings {
		text += fmt.Sprintln(f.Severity, f.ID, f.Summary)
	}
	return text
}

func TestRailsNamesTheTwoThatCarryMore(t *testing.T) {
	t.Parallel()
	rails := append(rdma.Skewed(1e7), rdma.Rail{Name: "mgmt", Gigabits: 25, Words: 1e9, Step: 1e5})
	rails[1].Words = math.MaxUint32 - 6e8 // it wraps
	host := railsIn(t, t.TempDir(), rails)
	var report reportjson.RailReport
	eventually(t, "a window has enough ticks", func() bool {
		start(t, "rails", "--sysfs", string(host), "--json", "-d", "3s").exits(0).decode(&report)
		return report.Rails[2].Bytes.Or(0) >= 8*40*1e7
	})
	if text := railVerdict(
		report,
	); len(report.Findings) != 1 || !strings.HasPrefix(text, "warning rail-skew") ||
		!strings.Contains(text, "r0 and r5 carry 1.3") {
		t.Error(text)
	}
	for _, r := range report.Rails {
		if want := map[bool]float64{true: 1.35, false: 1}[r.Name == "r0" || r.Name == "r5"]; math.Abs(
			*r.Ratio-want,
		) > 0.15 {
			t.Errorf("%s has a ratio of %.3f", r.Name, *r.Ratio)
		}
	}
}

func TestRailsThatStandStillShowTheirLifetimeSkew(t *testing.T) {
	t.Parallel()
	host := railsIn(t, t.TempDir(), rdma.Skewed(0)[:6])
	testenv.Must(
		t,
		errors.Join(
			host.GPU("0000:3b:00.0", 0),
			host.GPU("0000:db:00.0", 3),
			host.Write(rdma.Port("r6\x1b[2J", "state"), "1: DOWN"),
		),
	)
	text := start(t, "rails", "--sysfs", string(host), "-d", "500ms", "--fail-on", "warning").exits(0).stdout.String()
	for _, phrase := range []string{"r0 and r5 have carried 1.35 times", "21.6 TB ████████████ 1.35", "too little traffic", "NUMA node 3 has 1 GPU (0000:db:00.0) and no rail", `r6\x1b[2J down - - - - -`} {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("no %q in\n%s", phrase, text)
		}
	}
	start(t, "rails", "--sysfs", filepath.Join(string(host), "absent")).exits(1, "there is no directory")
}

// withNVML is a folder that has kernelight, kernelight-nvml and a stand-in for NVIDIA's library.
var withNVML = sync.OnceValues(func() (string, error) {
	folder := filepath.Join(filepath.Dir(binary), "with-nvml")
	module, err := lab.Output(exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml/pkg/nvml"))
	err = errors.Join(err, os.Mkdir(folder, 0o755), os.Link(binary, filepath.Join(folder, "kernelight")))
	if err != nil {
		return "", err
	}
	_, built := lab.Output(
		exec.Command(
			"go",
			"build",
			"-race="+strconv.FormatBool(testenv.Race()),
			"-ldflags=-s -w",
			"-o",
			folder,
			"../kernelight-nvml",
		),
	)
	_, compiled := lab.Output(
		exec.Command(
			"cc",
			"-Wall",
			"-Werror",
			"-shared",
			"-fPIC",
			"-I"+module,
			"-o",
			filepath.Join(folder, "libnvidia-ml.so.1"),
			testenv.Fixture("nvml/standin.c"),
		),
	)
	return folder, errors.Join(built, compiled)
})

func startWithNVML(t *testing.T, variable string, args ...string) *process {
	t.Helper()
	folder, err := withNVML()
	testenv.Must(t, err)
	command := exec.Command(filepath.Join(folder, "kernelight"), args...)
	command.Env = append(os.Environ(), "LD_LIBRARY_PATH="+folder, variable)
	return startCommand(t, command)
}

// holds waits until a trace that is being written has something.
func holds(t *testing.T, path, what string, check func(*trace.Reader) bool) {
	t.Helper()
	eventually(t, "the trace has "+what, func() bool {
		time.Sleep(100 * time.Millisecond)
		reader, err := trace.Open(path)
		return err == nil && check(reader)
	})
}

func holdsEvent(t *testing.T, path, name string) {
	t.Helper()
	holds(t, path, name, func(reader *trace.Reader) bool {
		events := testenv.Events(
			t,
			reader,
			trace.Query{Kinds: []trace.Kind{trace.Counter, trace.Request}, Columns: trace.ColumnName},
		)
		return slices.ContainsFunc(events, func(e trace.Event) bool { return e.Name == name })
	})
}

func holdsNote(t *testing.T, path, phrase string) {
	t.Helper()
	holds(t, path, phrase, func(reader *trace.Reader) bool {
		return strings.Contains(fmt.Sprint(inspect.MissingCounters(reader)), phrase)
	})
}

func TestAGPUsCountersLieBesideItsKernels(t *testing.T) {
	w, host, path := prepared(t, standins(t, 1, "")), rdma.Host(t.TempDir()), filepath.Join(t.TempDir(), "run.trace")
	testenv.Must(t, errors.Join(host.Lay(), host.GPU("0000:3b:00.0", 2)))
	client := startWithNVML(t, "LD_BIND_NOW=1", "attach", w.pid(), "-d", "1h", "-o", path, "--sysfs", string(host))
	holdsEvent(t, path, "gpu0_power_watts")
	holdsEvent(t, path, "gpu1_power_watts")
	w.do("step 1")
	client.interrupt()
	report := verdictOf(t, path)
	hot := report.GPUs[1]
	if len(report.Ranks) != 1 || *hot.SMClockHertz != 1.2e9 || *hot.PowerWatts != 412.5 || hot.SMActivity != nil ||
		hot.Socket != trace.Some(1) ||
		report.GPUs[0].NUMANode.Known() ||
		!strings.Contains(fmt.Sprint(report.Findings), "is throttled by heat") ||
		!strings.Contains(client.stdout.String(), "1 worker,") {
		t.Errorf("%+v\n%+v", hot, report.Findings)
	}
	for _, e := range eventsOf(t, path, trace.Counter) {
		if strings.HasPrefix(e.Name, "gpu1_") != (e.Worker == report.Ranks[0].Worker) {
			t.Fatalf("%s is on worker %d", e.Name, e.Worker)
		}
	}
}

func TestABrokenDriverCostsOnlyItsCounters(t *testing.T) {
	t.Parallel()
	s, host := serve(t, 1), railsIn(t, t.TempDir(), rdma.Skewed(0)[:1])
	testenv.Must(t, host.GPU("0000:3b:00.0", 0))
	for variable, note := range map[string]string{"STANDIN_NVML=crash": "GPU counters broke off: kernelight-nvml ended (signal: killed)", "LD_LIBRARY_PATH=": "there is no libnvidia-ml.so.1"} {
		if _, err := os.Stat("/dev/nvidiactl"); err == nil && variable == "LD_LIBRARY_PATH=" {
			continue // this machine has the real one
		}
		path := filepath.Join(t.TempDir(), "run.trace")
		client := startWithNVML(
			t,
			variable,
			"attach",
			s.pid(),
			"-d",
			"1h",
			"-o",
			path,
			"--sysfs",
			string(host),
			"--fail-on",
			"warning",
		)
		holdsNote(t, path, note)
		holdsEvent(t, path, "cached_tokens_total") // which only /metrics has
		s.stillServes()
		client.interrupt().exits(0, "note: ")
		if report := verdictOf(
			t,
			path,
		); report.Ranks[0].KernelCount == 0 || len(report.Rails) != 1 ||
			*report.Engines[0].Address != strings.TrimPrefix(s.url, "http://") {
			t.Errorf("%+v", report)
		}
	}
}

func TestCountersComeFromHostsBehindSSH(t *testing.T) {
	s := newSite(t)
	s.host("n41", lab.HostOptions{})
	s.host("n42", lab.HostOptions{})
	host := railsIn(t, s.Path("sys"), rdma.Skewed(0))
	var report reportjson.RailReport
	s.start("rails", "--ssh", "n[41-42]", "--sysfs", string(host), "-d", "1s", "--json").exits(0).decode(&report)
	if len(report.Rails) != 16 || *report.Rails[13].Host != "n42" || *report.Rails[13].LifetimeRatio != 1.35 ||
		!strings.Contains(railVerdict(report), "1 more like it") {
		t.Errorf("%+v", report)
	}

	// Only kernelight-nvml can say what is wrong with the driver, so it must have followed the agent.
	folder, err := withNVML()
	testenv.Must(t, errors.Join(err, host.GPU("0000:3b:00.0", 0)))
	beside := filepath.Join(filepath.Dir(s.static), "kernelight-nvml")
	testenv.Must(t, os.Link(filepath.Join(folder, "kernelight-nvml"), beside))
	defer os.Remove(beside)
	s.engineOn("n41")
	path := filepath.Join(t.TempDir(), "run.trace")
	client := s.start("attach", "--ssh", "n41", "--sysfs", string(host), "-d", "1h", "-o", path)
	holds(t, path, "a word from NVML", func(reader *trace.Reader) bool {
		return strings.Contains(fmt.Sprint(inspect.MissingCounters(reader)), "GPU counters") ||
			len(reader.Workers()) > 0 && len(verdictOf(t, path).GPUs) > 0
	})
	if said := client.interrupt().stderr.String(); strings.Contains(said, "kernelight-nvml") {
		t.Error(said)
	}
}

func TestANamedEngineGivesItsCountersAndSpans(t *testing.T) {
	t.Parallel()
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/metrics" {
			fmt.Fprintln(w, "sglang:token_usage 0.9\nsglang:num_running_reqs 9")
		} else {
			http.NotFound(w, r)
		}
	}))
	defer page.Close()
	port, err := lab.FreePort()
	testenv.Must(t, err)
	s, path := serve(t, 1), filepath.Join(t.TempDir(), "run.trace")
	client := start(
		t,
		"attach",
		s.pid(),
		"-d",
		"1h",
		"-o",
		path,
		"--metrics-url",
		page.URL+"/v1",
		"--otlp",
		strconv.Itoa(port),
	)
	holdsEvent(t, path, "kv_cache_usage")
	now := time.Now().UnixNano()
	response, err := http.Post(
		"http://"+net.JoinHostPort("127.0.0.1", strconv.Itoa(port))+"/v1/traces",
		"application/json",
		strings.NewReader(fmt.Sprintf(
			`{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "llm_request", "startTimeUnixNano": "%d", "endTimeUnixNano": "%d", "attributes": [
		{"key": "gen_ai.latency.time_in_queue", "value": {"doubleValue": 0.5}}, {"key": "gen_ai.latency.time_to_first_token", "value": {"doubleValue": 0.75}}]}]}]}]}`,
			now-1e9,
			now,
		)),
	)
	testenv.Must(t, err)
	testenv.Must(t, response.Body.Close())
	holdsEvent(t, path, "request")
	client.interrupt()
	if report := verdictOf(
		t,
		path,
	); !slices.Equal(findingIDs(report), []string{"kv-saturation"}) ||
		report.FirstToken.PrefillNS != trace.Some(25e7) {
		t.Errorf("%+v", report)
	}

	start(
		t,
		"attach",
		s.pid(),
		"-d",
		"500ms",
		"-o",
		path,
		"--force",
		"--otlp",
		page.Listener.Addr().String(),
	).exits(
		1,
		"--otlp",
		"address already in use",
	)
	client = start(t, "attach", s.pid(), "-d", "1h", "-o", path+"2", "--metrics-url", page.URL+"/wrong")
	holds(t, path+"2", "a warning", func(reader *trace.Reader) bool {
		return slices.Contains(testenv.WarningIDs(reader), "engine-not-sampled")
	})
	client.interrupt().exits(0, "gives no counters: /metrics answered 404")
}
