package otlp

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"sync"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	spans "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/kernelight/kernelight/trace"
)

// fields gives a trace's name for each attribute that is kept. No other is, since one may hold a prompt.
var fields = map[string]string{
	"gen_ai.request.id": "id", "rid": "id",
	"gen_ai.usage.prompt_tokens": "prompt_tokens", "gen_ai.usage.input_tokens": "prompt_tokens",
	"gen_ai.usage.completion_tokens": "output_tokens", "gen_ai.usage.output_tokens": "output_tokens",
	"gen_ai.usage.cached_tokens":         "cached_tokens",
	"gen_ai.latency.time_in_queue":       "queue_ns",
	"gen_ai.latency.time_to_first_token": "first_token_ns",
}

// queueTimes holds the time in the queue of SGLang's requests, by trace id. Its scheduler
// sends that in a span of its own, as a rule before the HTTP process sends the request's.
type queueTimes struct {
	mu      sync.Mutex
	byTrace map[string]int64
}

func (q *queueTimes) note(span *spans.Span) {
	const maxRemembered = 1 << 16
	name, start, end := span.GetName(), span.GetStartTimeUnixNano(), span.GetEndTimeUnixNano()
	if name != "prefill_waiting" && name != "decode_waiting" || start > end || end > math.MaxInt64 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byTrace == nil || len(q.byTrace) == maxRemembered {
		q.byTrace = map[string]int64{}
	}
	if id := string(
		span.GetTraceId(),
	); q.byTrace[id] == 0 { // Each rank sends one, and a retracted request queues again.
		q.byTrace[id] = int64(end - start)
	}
}

func (q *queueTimes) take(span *spans.Span) (nanoseconds int64, known bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	nanoseconds, known = q.byTrace[string(span.GetTraceId())]
	delete(q.byTrace, string(span.GetTraceId()))
	return nanoseconds, known
}

func (r receiver) takeRequests(export *spans.TracesData) {
	for _, resource := range export.GetResourceSpans() {
		pid := 0
		for _, attribute := range resource.GetResource().GetAttributes() {
			if attribute.GetKey() == "process.pid" {
				pid = int(attribute.GetValue().GetIntValue())
			}
		}
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				r.queues.note(span)
				if request, ok := r.asRequest(span); ok {
					r.take(request, pid)
				}
			}
		}
	}
}

// asRequest passes over the spans of a request's parts, and of start-up.
func (r receiver) asRequest(span *spans.Span) (e trace.Event, ok bool) {
	kept := map[string]any{"source": "otlp"}
	ok = span.GetName() == "llm_request"
	for _, attribute := range span.GetAttributes() {
		key := attribute.GetKey()
		ok = ok || strings.HasPrefix(key, "gen_ai.usage.") || key == "gen_ai.latency.e2e"
		if name := fields[key]; name != "" {
			if value := convert(name, attribute.GetValue()); value != nil {
				kept[name] = value
			}
		}
	}
	if !ok {
		return e, false
	}
	if queued, known := r.queues.take(span); known {
		kept["queue_ns"] = queued
	}
	if span.GetStatus().GetCode() == spans.Status_STATUS_CODE_ERROR {
		kept["outcome"] = "failed"
	}
	start, end := span.GetStartTimeUnixNano(), span.GetEndTimeUnixNano()
	attributes, _ := json.Marshal(kept) // they are all text and integers
	e = trace.Event{
		Kind:       trace.Request,
		Name:       "request",
		Start:      int64(start),
		Duration:   int64(end - start),
		Attributes: string(attributes),
	}
	return e, start > 0 && start <= end && end <= math.MaxInt64
}

func convert(name string, value *common.AnyValue) any {
	if name == "id" && value.GetStringValue() != "" {
		return fmt.Sprintf("%.200s", value.GetStringValue())
	}
	var number float64
	switch v := value.GetValue().(type) {
	case *common.AnyValue_IntValue:
		number = float64(v.IntValue)
	case *common.AnyValue_DoubleValue:
		number = v.DoubleValue
	default:
		return nil
	}
	if strings.HasSuffix(name, "_ns") { // the engines give seconds
		number *= 1e9
	}
	if name != "id" && number >= 0 && number < 1e18 {
		return int64(math.Round(number))
	}
	return nil
}
