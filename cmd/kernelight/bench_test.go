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
	"strings"
	"testing"

	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// runBench runs bench with flags that are separated by spaces, and returns its report.
func runBench(t *testing.T, url, flags string) (report load.Report) {
	t.Helper()
	start(t, append([]string{"bench", url, "--json"}, strings.Fields(flags)...)...).wantExit(0).decodeStdout(&report)
	return report
}

// wantBenchFindings compares the ids of a report's findings. It ignores client-lag and unstreamed-answers, which a
// pause on a busy machine can cause.
func wantBenchFindings(t *testing.T, report load.Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		if f.ID != "client-lag" && f.ID != "unstreamed-answers" {
			got = append(got, f.ID)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the findings %+v, want %v", report.Findings, want)
	}
}

// wantStreamed checks that each level has answers that were timed as streams, and that any others are reported.
// A pause on a busy machine can make any one answer arrive at once.
func wantStreamed(t *testing.T, report load.Report) {
	t.Helper()
	untimed := 0
	for _, level := range report.Levels {
		untimed += level.Requests - level.TimePerToken.Count
		if level.TimePerToken.Count == 0 {
			t.Errorf("no answer has a TPOT in the level %+v", level)
		}
	}
	isReported := slices.ContainsFunc(report.Findings, func(f finding.Finding) bool {
		return f.ID == "unstreamed-answers"
	})
	if isReported != (untimed > 0) {
		t.Errorf("%d answers have no TPOT, and the findings are %+v", untimed, report.Findings)
	}
}

// wantFigure compares one figure of a report with the value that it should have.
func wantFigure[T comparable](t *testing.T, name string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", name, got, want)
	}
}

// requestAttributes is what the tests read of a request event's attributes.
type requestAttributes struct {
	ID, Outcome  string
	Abandoned    bool
	Preemptions  int
	OutputTokens int   `json:"output_tokens"`
	QueueNS      int64 `json:"queue_ns"`
}

// requestsOf returns a trace's request events with their attributes: the client's if ofClient is set, and otherwise the
// engines'.
func requestsOf(t *testing.T, path string, ofClient bool) (events []trace.Event, details []requestAttributes) {
	t.Helper()
	workers := testenv.Open(t, path).Workers()
	for _, e := range eventsOf(t, path, trace.Request) {
		if (workers[e.Worker].Role == trace.ClientRole) == ofClient {
			var attributes requestAttributes
			testenv.Must(t, json.Unmarshal([]byte(e.Attributes), &attributes))
			events = append(events, e)
			details = append(details, attributes)
		}
	}
	return events, details
}

func TestBenchCountsExactlyWhatOurEngineDid(t *testing.T) {
	t.Parallel()
	s := serve(t, 1)
	report := runBench(t, s.url, "-c 1,3 -n 4 --input-tokens 40 --output-tokens 60")
	wantBenchFindings(t, report)
	wantStreamed(t, report)
	wantFigure(t, "levels", len(report.Levels), 2)
	for _, level := range report.Levels {
		wantFigure(t, "requests", level.Requests, 4)
		wantFigure(t, "prompt tokens", *level.PromptTokens, 160)
		wantFigure(t, "output tokens", *level.OutputTokens, 240)
		wantFigure(t, "cache hit rate", *level.CacheHitRate, 0)
		wantFigure(t, "drained", *level.Drained, true)
	}

	// The turns have 64, 64+4+27 and 95+4+27 tokens, and each finds the full blocks of the one before in the cache.
	report = runBench(t, s.url,
		"--workload agent --input-tokens 64 --turn-tokens 10 --output-tokens 4 --pause 1ms --rate 0.001 -n 3")
	wantBenchFindings(t, report)
	wantFigure(t, "a conversation's prompt tokens", *report.Levels[0].PromptTokens, 64+95+126)
	wantFigure(t, "a conversation's cache hit rate", *report.Levels[0].CacheHitRate, (64.0+96)/285)
	wantFigure(t, "a conversation's later turns", report.Levels[0].LaterTurnTTFT.Count, 2)

	tooLong := []string{"bench", s.url + "/v1/completions", "--mix", "20:1,5K:1", "-n", "2", "--output-tokens", "2"}
	text := start(t, tooLong...).wantExit(0).stdout.String()
	wantPhrases(t, "the text report", text, "1 × HTTP 400", "exceed the context", "on /v1/completions", "TTFT", "TPOT")
	markdown := start(t, append(tooLong, "--markdown", "--fail-on", "error")...).wantExit(3).stdout.String()
	wantPhrases(t, "the Markdown report", markdown, "| concurrency 1 | 2 | 1 |")

	prompts := testenv.WriteFile(t, t.TempDir(), "p.jsonl", []byte("\"one\"\n\"two\"\n"))
	level := runBench(t, s.url, "--api completions --output-tokens 3 --prompts "+prompts).Levels[0]
	wantFigure(t, "requests for two prompts", level.Requests, 2)
	wantFigure(t, "tokens of two prompts", *level.PromptTokens, 8)
}

func TestBenchPutsItsRequestsOnTheWorkersTimeline(t *testing.T) {
	t.Parallel()
	s := serve(t, 2)
	path := filepath.Join(t.TempDir(), "run.trace")
	runBench(t, s.url, "-c 2 -n 6 --input-tokens 40 --output-tokens 4 --attach --pid "+s.pid()+" -o "+path)
	checkBothRanks(t, path)
	sent, sentDetails := requestsOf(t, path, true)
	served, servedDetails := requestsOf(t, path, false)
	if len(sent) != 6 || len(served) != 6 {
		t.Fatalf("got %d requests sent and %d served, want 6 of each", len(sent), len(served))
	}
	const clockToleranceNS = 100_000
	for i, client := range sent {
		hasSameID := func(details requestAttributes) bool { return details.ID == sentDetails[i].ID }
		server := served[slices.IndexFunc(servedDetails, hasSameID)]
		if server.Start < client.Start-clockToleranceNS {
			t.Errorf("the server's %+v starts before the client's %+v", server, client)
		}
		if server.Start+server.Duration > client.Start+client.Duration+clockToleranceNS {
			t.Errorf("the server's %+v ends after the client's %+v", server, client)
		}
	}
}

func TestAnInterruptedBenchReportsWhatWasDone(t *testing.T) {
	t.Parallel()
	s := serve(t, 1)
	client := start(t, "bench", s.url, "--json", "-d", "1h", "--input-tokens", "30", "--output-tokens", "2",
		"--attach", "--pid", s.pid(), "-o", filepath.Join(t.TempDir(), "run.trace"))
	waitUntil(t, "four requests are done", func() bool {
		return strings.Count(s.stderr.String(), "output_tokens=2 ") >= 4
	})
	var report load.Report
	client.interrupt().wantExit(0, "Wrote").decodeStdout(&report)
	wantFigure(t, "interrupted", report.Interrupted, true)
	wantFigure(t, "failed requests", report.Levels[0].Failed, 0)
	if got := report.Levels[0].Requests; got < 3 {
		t.Errorf("got %d requests, want at least 3", got)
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
	client.interrupt().wantExit(1, "before any request had ended, with 2 under way").decodeStdout(&report)
	if report.Levels[0].Unfinished != 2 {
		t.Errorf("got %+v, want two unfinished requests", report)
	}
}

func TestBenchSaysWhichKeyWasRefused(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "not "+r.Header.Get("Authorization"), http.StatusUnauthorized)
	}))
	defer server.Close()
	for _, c := range []struct{ kernelightKey, openAIKey, want string }{
		{"", "", "no key was sent"},
		{" ", "theirs", "Bearer ***; the key in OPENAI_API_KEY was refused"},
		{"", "sk-proj-example", "not; no key was sent, because the one in OPENAI_API_KEY is for an OpenAI account"},
		{"ours", "theirs", "Bearer ***; the key in KERNELIGHT_API_KEY was refused"},
	} {
		command := exec.Command(binary, "bench", server.URL)
		command.Env = append(command.Environ(), "KERNELIGHT_API_KEY="+c.kernelightKey, "OPENAI_API_KEY="+c.openAIKey)
		startCommand(t, command).wantExit(1, c.want)
	}
}

func TestBenchRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	url := fmt.Sprint("127.0.0.1:", unusedPort(t))
	start(t, "bench", url).wantExit(1, "connection refused", "finished starting")
	start(t, "bench", "http://me:pw@"+url).wantExit(2, "KERNELIGHT_API_KEY")
	for flags, phrase := range map[string]string{
		"-c 0":                              "concurrency from 1",
		"--rate NaN":                        "rate from",
		"-c 1 --rate 1":                     "rate",
		"-n 0":                              "above 0",
		"--pause 1s":                        "does not apply",
		"--encoding gbk":                    "does not apply",
		"--workload cold --input-tokens 5":  "does not apply",
		"--workload agent --max-context 1K": "holds its first",
		"--mix 4K:x":                        "weights",
		"--ssh n41":                         "go with --attach",
		"--api grpc":                        "chat or completions",
		"--extra-body []":                   "JSON object",
		"--metrics-url ftp://" + url:        "metrics' URL must look like",
	} {
		start(t, append([]string{"bench", url}, strings.Fields(flags)...)...).wantExit(2, phrase)
	}
}
