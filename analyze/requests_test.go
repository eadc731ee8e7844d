package analyze_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

const engineWorker, clientWorker = 0, 1

func request(worker int32, lasts time.Duration, attributes string, values ...any) trace.Event {
	text := "{" + fmt.Sprintf(attributes, values...) + "}"
	return trace.Event{Kind: trace.Request, Worker: worker, Duration: int64(lasts), Attributes: text}
}

func answered(outcome string) trace.Event {
	return request(engineWorker, 4*time.Second, `"outcome":%q,"output_tokens":9,"queue_ns":0,"first_token_ns":%d`,
		outcome, 100*time.Millisecond)
}

func leftInQueue(outcome string, waited time.Duration) trace.Event {
	return request(engineWorker, waited, `"outcome":%q,"output_tokens":0,"queue_ns":%d`, outcome, waited)
}

func reportOnRequests(t *testing.T, requests ...trace.Event) (*analyze.Report, string) {
	t.Helper()
	workers := []trace.Worker{{ID: engineWorker}, {ID: clientWorker, Role: trace.ClientRole}}
	kernel := trace.Event{Kind: trace.Kernel, Name: "gemm", Worker: engineWorker, Duration: 4e9}
	return summarize(t, testenv.Trace(t, workers, append(requests, kernel)), analyze.Options{})
}

func TestRequestsWithNoTokenCountForTheirWait(t *testing.T) {
	queued := leftInQueue("timeout", 4*time.Second)
	seenByClient := request(clientWorker, 4*time.Second, `"outcome":"failed"`)
	for name, c := range map[string]struct {
		requests          []trace.Event
		queue, unrecorded trace.Optional
	}{
		"the engine recorded them": {requests: []trace.Event{queued, queued}, queue: trace.Some(2e9)},
		"both sides recorded them": {
			requests: []trace.Event{queued, queued, seenByClient, seenByClient}, queue: trace.Some(2e9),
		},
		"the engine still has them": {
			requests: []trace.Event{seenByClient, seenByClient}, queue: trace.Some(0), unrecorded: trace.Some(2e9),
		},
	} {
		t.Run(name, func(t *testing.T) {
			report, text := reportOnRequests(t, append(c.requests, answered("timeout"), answered("timeout"))...)
			want := analyze.FirstToken{
				Requests:     4,
				WithoutToken: 2,
				MeanNS:       trace.Some(2050e6),
				P50NS:        trace.Some(100e6),
				P99NS:        trace.Some(4e9),
				QueueNS:      c.queue,
				PrefillNS:    trace.Some(50e6),
				UnrecordedNS: c.unrecorded,
			}
			if report.FirstToken != want {
				t.Errorf("first token = %+v, want %+v", report.FirstToken, want)
			}
			says(t, text, "lower bounds: 2 requests got no token")
		})
	}
}

func TestFailedRequestsAreAFinding(t *testing.T) {
	queued := leftInQueue("timeout", 4*time.Second)
	report, text := reportOnRequests(t, answered("timeout"), answered("timeout"), queued, queued)
	finding, _ := findingOf(t, report.Findings, "requests-failed")
	want := "4 of 4 requests failed. 2 got no token; the longest wait was 4.00 s, with 4.00 s of it in the queue."
	if finding.Summary != want {
		t.Errorf("summary = %q, want %q", finding.Summary, want)
	}
	if strings.Contains(text, "No fault") {
		t.Errorf("the report denies a fault:\n%s", text)
	}
}

func TestWhichEndingsAreFailures(t *testing.T) {
	for name, c := range map[string]struct {
		request  trace.Event
		timed    int
		warnings []string
	}{
		"a quick refusal":    {leftInQueue("failed", time.Millisecond), 1, []string{"requests-failed"}},
		"a client gives up":  {leftInQueue("cancelled", 3*time.Second), 2, []string{"requests-failed"}},
		"a quick cancel":     {leftInQueue("cancelled", time.Millisecond), 1, nil},
		"a cancelled answer": {answered("cancelled"), 2, nil},
		"an untimed answer":  {request(engineWorker, time.Second, `"source":"otlp","output_tokens":5`), 1, nil},
		"an export's delay": {
			request(clientWorker, 9*time.Second, `"outcome":"interrupted","delayed_by_export":true`), 1, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			report, _ := reportOnRequests(t, answered("length"), c.request)
			if report.FirstToken.Requests != c.timed {
				t.Errorf("%d requests are timed, want %d", report.FirstToken.Requests, c.timed)
			}
			if got := warnings(report); !slices.Equal(got, c.warnings) {
				t.Errorf("warnings = %v, want %v", got, c.warnings)
			}
		})
	}
}
