package load

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
)

func TestPercentilesAreMeasuredTimesAndFailuresRankLast(t *testing.T) {
	t.Parallel()
	for failed, want := range map[int]string{0: "50 90 99", 1: "50 90 99", 2: "50 90 -", 11: "50 - -", 51: "- - -"} {
		var latency Latency
		for i := 100; i > 0; i-- {
			latency.add(time.Duration(i), i > 100-failed)
		}
		latency.computePercentiles()
		var got []string
		for _, percentile := range []*int64{latency.P50NS, latency.P90NS, latency.P99NS} {
			got = append(got, format.OrUnknown(percentile, format.Count))
		}
		wantEqual(t, fmt.Sprintf("percentiles with %d failures", failed), strings.Join(got, " "), want)
	}
}

func TestMisleadingUsageGivesAWarning(t *testing.T) {
	t.Parallel()
	for id, usage := range map[string]string{
		"cold-cache-hit": `{"prompt_tokens": 100, "completion_tokens": 20,` +
			`"prompt_tokens_details": {"cached_tokens": 5}}`,
		"short-answers": `{"prompt_tokens": 100, "completion_tokens": 19}`,
		"prompt-size":   `{"prompt_tokens": 64, "completion_tokens": 20}`,
		"usage-missing": `null`,
	} {
		server := &mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) {
			writeEvents(w, textChunk, textChunk, finishChunk, `{"usage": `+usage+`}`, "[DONE]")
		}}
		report := server.run(t, Options{Requests: 2})
		wantWarnings(t, report, id)
		wantEqual(t, id+": throughput is unknown", report.Levels[0].OutputTokensPerSecond == nil, id == "usage-missing")
	}
}

func TestAnswersThatCannotBeTimedGiveAWarning(t *testing.T) {
	t.Parallel()
	const (
		usage      = `"usage": {"prompt_tokens": 100, "completion_tokens": 20}}`
		lastEvent  = `data: {"choices": [{"finish_reason": "length"}], ` + usage
		emptyEvent = `data: {"choices": [{"delta": {"content": ""}}]}` + "\n\n"
		unstreamed = `{"choices": [{"message": {"reasoning": "hm", "content": "a"}, "finish_reason": "stop"}], ` + usage
	)
	for _, c := range []struct{ id, body string }{
		{"empty-answers", strings.Repeat(emptyEvent, 3) + lastEvent},
		{"unstreamed-answers", "data: " + textChunk + "\n\n" + lastEvent},
		{"unstreamed-answers", unstreamed},
	} {
		report := serverSending(c.body).run(t, Options{Requests: 2})
		wantEqual(t, c.id+": severity", report.finding(c.id).Severity, finding.Warning)
		wantEqual(t, c.id+": evidence", report.evidence(c.id), "concurrency 1: 2 of 2 answers")
	}
}

func TestClientLagNeedsMoreThanOneLateRequest(t *testing.T) {
	t.Parallel()
	for late, want := range map[int]string{0: "", 1: "", 2: "by 30.0 ms at p99"} {
		run := levelRun{results: make([]Result, 10)}
		for i := range late {
			run.results[i].Sent = 30 * time.Millisecond
		}
		wantEqual(t, fmt.Sprintf("evidence with %d of 10 late", late), run.describeClientLag(), want)
	}
}

func TestAServersTextStaysTextInEveryFormat(t *testing.T) {
	t.Parallel()
	server := &mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) {
		http.Error(w, "\x1b[2J\n\n# <script>\xff", http.StatusBadGateway)
	}}
	report := server.run(t, Options{Requests: 1, Model: "<b>|\x1b"})
	var text, markdown strings.Builder
	testenv.Must(t, report.WriteText(&text))
	testenv.Must(t, report.WriteMarkdown(&markdown))
	if both := text.String() + markdown.String(); strings.Contains(both, "\x1b") {
		t.Errorf("got %q, want no escape character", both)
	}
	heading, _, _ := strings.Cut(markdown.String(), "\n")
	wantContains(t, "the heading", heading, `## \<b\>\|`)
	wantContains(t, "the Markdown", markdown.String(), "\n\n    concurrency 1: 1 × HTTP 502: \\x1b[2J # <script>\ufffd")
	wantContains(t, "the Markdown", markdown.String(), "|  | end-to-end | failed |")
}

func TestTheSectionOfASavedReportNamesItsLevelsAndLatencies(t *testing.T) {
	t.Parallel()
	var report Report
	testenv.Must(t, json.Unmarshal([]byte(`{"model": "m", "route": "/v1/completions", "levels": [{"rate": 2,
		"ttft_first_turn": {"count": 3, "p50_ns": 2000000}, "time_per_token": {"count": 3, "p50_ns": 1000000},
		"errors": [{"kind": "timeout", "text": "late", "count": 1}]}]}`), &report))
	section := report.Section()
	rows := []string{"| 2/s | TTFT | 2.00 ms | failed |", "|  | TPOT | 1.00 ms |", `| 2/s | timeout\: late | 1 |`}
	for _, want := range rows {
		wantContains(t, "the section", section.Markdown(), want)
	}
}
