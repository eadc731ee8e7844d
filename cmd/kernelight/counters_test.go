package main

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/rdma"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// startRails writes rails into a directory that stands in for /sys, and advances their counters until the test ends.
func startRails(t *testing.T, directory string, rails []rdma.Rail) rdma.Host {
	host := rdma.Host(directory)
	testenv.Must(t, host.WriteRails(rails...))
	var advancing sync.WaitGroup
	t.Cleanup(advancing.Wait)
	if rails[0].Step > 0 {
		advancing.Go(func() { _ = host.Advance(t.Context(), rails) })
	}
	return host
}

// railFindings returns a line for each of a report's findings.
func railFindings(report reportjson.RailReport) (text string) {
	for _, f := range report.Findings {
		text += fmt.Sprintln(f.Severity, f.ID, f.Summary)
	}
	return text
}

// waitForTrace waits until a trace that is being written passes a check. The description says what it must have.
func waitForTrace(t *testing.T, path, description string, check func(*trace.Reader) bool) {
	t.Helper()
	waitUntil(t, "the trace has "+description, func() bool {
		time.Sleep(100 * time.Millisecond) // Opening the trace more often would only take CPU from the capture.
		reader, err := trace.Open(path)
		return err == nil && check(reader)
	})
}

// waitForEvent waits until a trace that is being written has a counter or a request with the name.
func waitForEvent(t *testing.T, path, name string) {
	t.Helper()
	query := trace.Query{Kinds: []trace.Kind{trace.Counter, trace.Request}, Columns: trace.ColumnName}
	waitForTrace(t, path, name, func(reader *trace.Reader) bool {
		return slices.ContainsFunc(testenv.Events(t, reader, query), func(e trace.Event) bool { return e.Name == name })
	})
}

func TestRailsNamesTheTwoThatCarryMore(t *testing.T) {
	t.Parallel()
	const wordsPerTick, bytesPerTick, minTicks = 1e7, 8e7, 40
	rails := append(rdma.Skewed(wordsPerTick), rdma.Rail{Name: "mgmt", Gigabits: 25, Words: 1e9, Step: 1e5})
	rails[1].Words = math.MaxUint32 - 6e8 // It wraps during the test.
	host := startRails(t, t.TempDir(), rails)
	var report reportjson.RailReport
	waitUntil(t, "a window has enough ticks", func() bool {
		start(t, "rails", "--sysfs", string(host), "--json", "-d", "3s").wantExit(0).decodeStdout(&report)
		return report.Rails[2].Bytes.Or(0) >= minTicks*bytesPerTick
	})
	wantEqual(t, "findings", len(report.Findings), 1)
	wantPhrases(t, "the findings", railFindings(report), "warning rail-skew", "r0 and r5 carry 1.3")
	for _, r := range report.Rails {
		want := 1.0
		if r.Name == "r0" || r.Name == "r5" {
			want = 1.35
		}
		if math.Abs(*r.Ratio-want) > 0.15 {
			t.Errorf("%s has a ratio of %.3f, want about %.2f", r.Name, *r.Ratio, want)
		}
	}
}

func TestRailsThatStandStillShowTheirLifetimeSkew(t *testing.T) {
	t.Parallel()
	host := startRails(t, t.TempDir(), rdma.Skewed(0)[:6])
	testenv.Must(t, host.AddGPU("0000:3b:00.0", 0))
	testenv.Must(t, host.AddGPU("0000:db:00.0", 3))
	testenv.Must(t, host.Write(rdma.PortFile("r6\x1b[2J", "state"), "1: DOWN"))
	text := stdoutOf(t, "rails", "--sysfs", string(host), "-d", "500ms", "--fail-on", "warning")
	wantPhrases(t, "the report", strings.Join(strings.Fields(text), " "),
		"r0 and r5 have carried 1.35 times", "21.6 TB ████████████ 1.35", "too little traffic",
		"NUMA node 3 has 1 GPU (0000:db:00.0) and no rail", `r6\x1b[2J down - - - - -`)
	start(t, "rails", "--sysfs", filepath.Join(string(host), "absent")).wantExit(1, "there is no directory")
}

// postRequestSpan exports the span of a request that has just ended, with 500 ms in the queue and a TTFT of 750 ms.
func postRequestSpan(t *testing.T, port int) {
	now := time.Now().UnixNano()
	export := fmt.Sprintf(`{"resourceSpans": [{"scopeSpans": [{"spans": [
		{"name": "llm_request", "startTimeUnixNano": "%d", "endTimeUnixNano": "%d", "attributes": [
			{"key": "gen_ai.latency.time_in_queue", "value": {"doubleValue": 0.5}},
			{"key": "gen_ai.latency.time_to_first_token", "value": {"doubleValue": 0.75}}]}]}]}]}`, now-1e9, now)
	url := fmt.Sprintf("http://127.0.0.1:%d/v1/traces", port)
	response, err := oneShotClient.Post(url, "application/json", strings.NewReader(export))
	testenv.Must(t, err)
	testenv.Must(t, response.Body.Close())
}

func TestANamedEngineGivesItsCountersAndSpans(t *testing.T) {
	t.Parallel()
	routes := http.NewServeMux()
	routes.HandleFunc("/metrics", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "sglang:token_usage 0.9\nsglang:num_running_reqs 9")
	})
	page := httptest.NewServer(routes)
	defer page.Close()
	port := unusedPort(t)
	s := serve(t, 1)
	attach := func(flags ...string) (client *process, path string) {
		path = newTracePath(t)
		return start(t, append([]string{"attach", s.pid(), "-d", "1h", "-o", path}, flags...)...), path
	}

	client, path := attach("--metrics-url", page.URL+"/v1", "--otlp", strconv.Itoa(port))
	waitForEvent(t, path, "kv_cache_usage")
	postRequestSpan(t, port)
	waitForEvent(t, path, "request")
	client.interrupt().wantExit(0)
	report := analyzeTrace(t, path)
	wantEqual(t, "findings", strings.Join(findingIDs(report), " "), "kv-saturation")
	wantEqual(t, "time in prefill", report.FirstToken.PrefillNS, trace.Some(25e7))

	client, _ = attach("--otlp", page.Listener.Addr().String())
	client.wantExit(1, "--otlp", "address already in use")

	client, path = attach("--metrics-url", page.URL+"/wrong")
	waitForTrace(t, path, "a warning", func(reader *trace.Reader) bool {
		return slices.Contains(testenv.WarningIDs(reader), "engine-not-sampled")
	})
	client.interrupt().wantExit(0, "gives no counters: /metrics answered 404")
}
