package spans

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// These are spans as SGLang names them. All but otherWaitSpan belong to one request.
const (
	waitSpan = `{"name": "prefill_waiting", "traceId": "AAAA", "startTimeUnixNano": "10", "endTimeUnixNano": "40"}`

	secondWaitSpan = `{"name": "prefill_waiting", "traceId": "AAAA",
		"startTimeUnixNano": "70", "endTimeUnixNano": "75"}`
	otherWaitSpan = `{"name": "prefill_waiting", "traceId": "BBBB",
		"startTimeUnixNano": "10", "endTimeUnixNano": "99"}`
	forwardSpan = `{"name": "prefill_forward", "traceId": "AAAA", "startTimeUnixNano": "40", "endTimeUnixNano": "60"}`
	requestSpan = `{"name": "Req", "traceId": "AAAA", "startTimeUnixNano": "5", "endTimeUnixNano": "90",
		"attributes": [{"key": "gen_ai.latency.e2e", "value": {"doubleValue": 1}}]}`
)

// These are the attributes of that request.
const (
	withQueueTime    = `{"queue_ns":30,"source":"otlp"}`
	withoutQueueTime = `{"source":"otlp"}`
)

// testJoiner is a joiner that keeps the attributes of the requests that it passes on.
type testJoiner struct {
	*queueTimeJoiner
	t   *testing.T
	got []string
}

func newTestJoiner(t *testing.T) *testJoiner {
	j := &testJoiner{t: t}
	j.queueTimeJoiner = newQueueTimeJoiner(func(e trace.Event, _ int) { j.got = append(j.got, e.Attributes) })
	return j
}

// export adds each span in a batch of its own.
func (j *testJoiner) export(spans ...string) {
	j.t.Helper()
	for _, span := range spans {
		var message tracepb.TracesData
		batch := `{"resourceSpans": [{"scopeSpans": [{"spans": [` + span + `]}]}]}`
		testenv.Must(j.t, protojson.Unmarshal([]byte(batch), &message))
		addSpans(&message, j.queueTimeJoiner)
	}
}

func (j *testJoiner) want(when string, want ...string) {
	j.t.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.Equal(j.got, want) {
		j.t.Errorf("%s, got the requests %v, want %v", when, j.got, want)
	}
}

func TestSGLangsTimeInTheQueueIsJoinedWhicheverSpanComesFirst(t *testing.T) {
	for name, spans := range map[string][]string{
		"the scheduler's": {waitSpan, secondWaitSpan, otherWaitSpan, forwardSpan, requestSpan},
		"the request's":   {requestSpan, otherWaitSpan, waitSpan, forwardSpan, secondWaitSpan},
	} {
		t.Run(name, func(t *testing.T) {
			j := newTestJoiner(t)
			j.export(spans...)
			j.want("before the end", withQueueTime)
			j.close()
			j.want("after the end", withQueueTime)
		})
	}
}

func TestARequestWhoseTimeInTheQueueNeverComesIsPassedOnOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newTestJoiner(t)
		j.export(requestSpan)
		time.Sleep(maxHoldTime - time.Second)
		j.want("before the limit")
		time.Sleep(2 * time.Second)
		j.want("after the limit", withoutQueueTime)
		j.export(waitSpan)
		j.close()
		j.want("after the end", withoutQueueTime)
	})
}

func TestHeldRequestsAreKeptWhenTheCaptureEnds(t *testing.T) {
	j := newTestJoiner(t)
	j.export(requestSpan, requestSpan)
	j.close()
	j.want("after the end", withoutQueueTime, withoutQueueTime)
	j.export(waitSpan, requestSpan)
	j.want("after a batch that came too late", withoutQueueTime, withoutQueueTime)
}
