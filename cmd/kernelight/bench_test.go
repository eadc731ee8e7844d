package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func benchOf(t *testing.T, url, flags string) (report load.Report) {
	t.Helper()
	start(t, append([]string{"bench", url, "--json"}, strings.Fields(flags)...)...).exits(0).decode(&report)
	return report
}

func doubtsOf(report load.Report) (ids []string) {
	for _, f := range report.Findings {
		if f.ID != "client-lag" { // which a busy machine can cause
			ids = append(ids, f.ID)
		}
	}
	return ids
}

type requestAttributes struct {
	ID, Outcome  string
	Abandoned    bool
	Preemptions  int
	OutputTokens int   `json:"output_tokens"`
	QueueNS      int64 `json:"queue_ns"`
}

// requestsOf returns the client's requests, or the engines'.
func requestsOf(t *testing.T, path string, ofClient bool) (events []trace.Event, details []requestAttributes) {
	t.Helper()
	workers := testenv.Open(t, path).Workers()
	for _, e := range eventsOf(t, path, trace.Request) {
		if (workers[e.Worker].Role == trace.ClientRole) == ofClient {
			var attributes requestAttributes
			testenv.Must(t, json.Unmarshal([]byte(e.Attributes), &attributes))
			events, details = append(events, e), append(details, attributes)
		}
	}
	return events, details
}

func TestBenchCountsExactlyWhatOurEngineDid(t *testing.T) {
	s := serve(t, 1)
	report := benchOf(t, s.url, "-c 1,3 -n 4 --input-tokens 40 --output-tokens 5")
	for _, l := range report.Levels {
		if l.Requests != 4 || *l.PromptTokens != 160 || *l.OutputTokens != 20 || *l.CacheHitRate != 0 || !*l.Drained ||
			l.TimePerToken.Count != 4 ||
			doubtsOf(report) != nil {
			t.Errorf("%+v", report)
		}
	}
	// Turns of 64, 64+5+27 and 96+5+27 tokens, each of which finds the full blocks of the last.
	report = benchOf(
		t,
		s.url,
		"--workload agent --input-tokens 64 --turn-tokens 10 --output-tokens 5 --pause 1ms --rate 0.001 -n 3",
	)
	if l := report.Levels[0]; *l.PromptTokens != 64+96+128 || *l.CacheHitRate != (64.0+96)/288 ||
		l.LaterTurnTTFT.Count != 2 ||
		doubtsOf(report) != nil {
		t.Errorf("%d tokens, %v cached: %+v", *l.PromptTokens, *l.CacheHitRate, report)
	}

	tooLong := []string{"bench", s.url + "/v1/completions", "--mix", "20:1,5K:1", "-n", "2", "--output-tokens", "2"}
	if table := start(
		t,
		tooLong...).exits(
		0,
	).stdout.String(); !strings.Contains(table, "1 × HTTP 400") || !strings.Contains(table, "exceed the context") ||
		!strings.Contains(table, "on /v1/completions") {
		t.Error(table)
	}
	if page := start(
		t,
		append(tooLong, "--markdown", "--fail-on", "error")...).exits(
		3,
	).stdout.String(); !strings.Contains(
		page,
		"| concurrency 1 | 2 | 1 |",
	) {
		t.Error(page)
	}
	prompts := testenv.WriteFile(t, t.TempDir(), "p.jsonl", []byte("\"one\"\n\"two\"\n"))
	if l := benchOf(t, s.url, "--api completions --output-tokens 3 --prompts "+prompts).Levels[0]; l.Requests != 2 ||
		*l.PromptTokens != 8 {
		t.Errorf("%+v", l)
	}
}

func TestBenchPutsItsRequestsOnTheWorkersTimeline(t *testing.T) {
	s, path := serve(t, 2), filepath.Join(t.TempDir(), "run.trace")
	benchOf(t, s.url, "-c 2 -n 6 --input-tokens 40 --output-tokens 4 --attach --pid "+s.pid()+" -o "+path)
	checkBothRanks(t, path)
	asked, askedDetails := requestsOf(t, path, true)
	served, servedDetails := requestsOf(t, path, false)
	if len(asked) != 6 || len(served) != 6 {
		t.Fatalf("%d asked, %d served", len(asked), len(served))
	}
	for i, client := range asked {
		const betweenClocks = 100_000
		server := served[slices.IndexFunc(servedDetails, func(d requestAttributes) bool { return d.ID == askedDetails[i].ID })]
		if server.Start < client.Start-betweenClocks ||
			server.Start+server.Duration > client.Start+client.Duration+betweenClocks {
			t.Errorf("%+v is not within %+v", server, client)
		}
	}
}

func TestAnInterruptedBenchReportsWhatWasDone(t *testing.T) {
	s, path := serve(t, 1), filepath.Join(t.TempDir(), "run.trace")
	client := start(
		t,
		"bench",
		s.url,
		"--json",
		"-d",
		"1h",
		"--input-tokens",
		"30",
		"--output-tokens",
		"2",
		"--attach",
		"--pid",
		s.pid(),
		"-o",
		path,
	)
	eventually(
		t,
		"some requests are done",
		func() bool { return strings.Count(s.stderr.String(), "output_tokens=2 ") > 3 },
	)
	var report load.Report
	client.interrupt().exits(0, "Wrote").decode(&report)
	if !report.Interrupted || report.Levels[0].Requests < 3 || report.Levels[0].Failed > 0 {
		t.Errorf("%+v", report)
	}
}

func TestABenchThatIsInterruptedWhileAllHangFails(t *testing.T) {
	t.Parallel()
	hung := make(chan struct{}, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), `"max_tokens":7`) {
			hung <- struct{}{}
			<-r.Context().Done()
		}
		fmt.Fprint(w, `{"choices": [{"text": "a", "finish_reason": "length"}]}`)
	}))
	t.Cleanup(server.Close)
	client := start(t, "bench", server.URL, "--json", "--model", "m", "-c", "2", "--output-tokens", "7")
	<-hung
	<-hung
	var report load.Report
	client.interrupt().exits(1, "before any request had ended, with 2 under way").decode(&report)
	if report.Levels[0].Unfinished != 2 {
		t.Errorf("%+v", report)
	}
}

func TestBenchSaysWhichKeyWasRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "not "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	}))
	defer server.Close()
	for _, keys := range [][3]string{
		{"", "", "no key was sent"},
		{" ", "theirs", "Bearer ***; the key in OPENAI_API_KEY was refused"},
		{"ours", "theirs", "Bearer ***; the key in KERNELIGHT_API_KEY was refused"},
	} {
		t.Setenv("KERNELIGHT_API_KEY", keys[0])
		t.Setenv("OPENAI_API_KEY", keys[1])
		start(t, "bench", server.URL).exits(1, keys[2])
	}
}

func TestBenchRefusesWhatCannotWork(t *testing.T) {
	port, err := lab.FreePort()
	testenv.Must(t, err)
	url := fmt.Sprint("127.0.0.1:", port)
	start(t, "bench", url).exits(1, "connection refused", "finished starting")
	start(t, "bench", "http://me:pw@"+url).exits(2, "KERNELIGHT_API_KEY")
	for flags, phrase := range map[string]string{
		"-c 0": "concurrency from 1", "--rate NaN": "rate from", "-c 1 --rate 1": "rate", "-n 0": "above 0", "--pause 1s": "does not apply",
		"--workload cold --input-tokens 5": "does not apply", "--workload agent --max-context 1K": "holds its first", "--mix 4K:x": "weights",
		"--ssh n41": "go with --attach", "--api grpc": "chat or completions", "--extra-body []": "JSON object",
		"--metrics-url ftp://" + url: "metrics' URL must look like",
	} {
		start(t, append([]string{"bench", url}, strings.Fields(flags)...)...).exits(2, phrase)
	}
}

func TestBenchAgainstLlamaCpp(t *testing.T) {
	testenv.UseTools(t, "KERNELIGHT_TEST_LLAMA")
	if _, err := exec.LookPath("llama-server"); err != nil {
		testenv.Missing(t, "llama-server")
	}
	model := filepath.Join(t.TempDir(), "tiny.gguf")
	startCommand(t, exec.Command(testenv.Python(t, "gguf"), testenv.Fixture("llama/make_model.py"), model)).exits(0)
	port, err := lab.FreePort()
	testenv.Must(t, err)
	t.Setenv("LLAMA_API_KEY", "hunter2")
	llama := startCommand(
		t,
		exec.Command(
			"llama-server",
			"-m",
			model,
			"--host",
			"127.0.0.1",
			"--port",
			strconv.Itoa(port),
			"--offline",
			"--metrics",
			"-t",
			"1",
			"-np",
			"2",
			"-c",
			"4096",
		),
	)
	url := fmt.Sprint("http://127.0.0.1:", port)
	eventually(t, "llama.cpp is ready", func() bool {
		response, err := http.Get(url + "/health")
		select {
		case <-llama.exited:
			t.Fatal(llama.ProcessState, &llama.stderr)
		default:
		}
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	t.Setenv("OPENAI_API_KEY", "")
	start(t, "bench", url).exits(1, "401", "no key was sent")
	t.Setenv("KERNELIGHT_API_KEY", "hunter2")

	// It finds even a single token in its cache, such as the one that begins every prompt.
	for _, api := range []string{"chat", "completions"} {
		report := benchOf(t, url, "-c 1,4 -n 8 --input-tokens 600 --output-tokens 16 --api "+api)
		for _, l := range report.Levels {
			if l.Failed > 0 || *l.OutputTokens != 8*16 || *l.PromptTokens < 8*570 || *l.PromptTokens > 8*630 ||
				!*l.Drained ||
				*l.CacheHitRate > 0.05 ||
				!slices.Equal(doubtsOf(report), []string{"cold-cache-hit"}) {
				t.Errorf("%s: %d tokens in: %+v", api, *l.PromptTokens, report)
			}
		}
	}
	if l := benchOf(t, url, "--workload agent --input-tokens 600 --turn-tokens 50 --output-tokens 8 --pause 1ms -n 4").Levels[0]; l.LaterTurnTTFT.Count != 3 ||
		*l.CacheHitRate < 0.6 {
		t.Errorf("%+v", l)
	}
	if l := benchOf(t, url, "--mix 100:1,5K:1 -n 2 --output-tokens 4").Levels[0]; l.Failed != 1 ||
		*l.Errors[0].Status != 400 ||
		!strings.Contains(l.Errors[0].Text, "context size") {
		t.Errorf("%+v", l)
	}
}
