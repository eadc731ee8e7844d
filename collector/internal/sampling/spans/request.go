package spans

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/kernelight/kernelight/trace"
)

// keptAttributes gives a trace's name for each attribute that is kept. No other is, because one may hold a prompt.
var keptAttributes = map[string]string{
	"gen_ai.request.id":                  "id",
	"rid":                                "id",
	"gen_ai.usage.prompt_tokens":         "prompt_tokens",
	"gen_ai.usage.input_tokens":          "prompt_tokens",
	"gen_ai.usage.completion_tokens":     "output_tokens",
	"gen_ai.usage.output_tokens":         "output_tokens",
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

// store remembers a span's length if it is one of SGLang's waiting spans, and the first of its request.
// There can be several: each rank sends one, and a retracted request queues again.
func (q *queueTimes) store(span *tracepb.Span) {
	const maxRemembered = 1 << 16 // The spans of some requests never come.
	isWaiting := span.GetName() == "prefill_waiting" || span.GetName() == "decode_waiting"
	_, duration, valid := spanTimes(span)
	if !isWaiting || !valid {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byTrace == nil || len(q.byTrace) == maxRemembered {
		q.byTrace = map[string]int64{}
	}
	if id := string(span.GetTraceId()); q.byTrace[id] == 0 {
		q.byTrace[id] = duration
	}
}

// take returns and forgets the time in the queue of the request that a span belongs to.
func (q *queueTimes) take(span *tracepb.Span) (nanoseconds int64, known bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	nanoseconds, known = q.byTrace[string(span.GetTraceId())]
	delete(q.byTrace, string(span.GetTraceId()))
	return nanoseconds, known
}

// spanTimes returns a span's start and duration in nanoseconds, and false if it ends before it starts or overflows.
func spanTimes(span *tracepb.Span) (start, duration int64, valid bool) {
	from, to := span.GetStartTimeUnixNano(), span.GetEndTimeUnixNano()
	return int64(from), int64(to - from), from <= to && to <= math.MaxInt64
}

// extractRequests calls onRequest for each span in a batch that stands for a whole request.
func (h exportHandler) extractRequests(export *tracepb.TracesData) {
	for _, resource := range export.GetResourceSpans() {
		pid := 0
		for _, attribute := range resource.GetResource().GetAttributes() {
			if attribute.GetKey() == "process.pid" {
				pid = int(attribute.GetValue().GetIntValue())
			}
		}
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				h.queueTimes.store(span)
				if request, ok := h.requestEvent(span); ok {
					h.onRequest(request, pid)
				}
			}
		}
	}
}

// isRequest reports whether a span covers a whole request, and not a part of one or the engine's start-up.
func isRequest(span *tracepb.Span) bool {
	return span.GetName() == "llm_request" ||
		slices.ContainsFunc(span.GetAttributes(), func(a *commonpb.KeyValue) bool {
			return strings.HasPrefix(a.GetKey(), "gen_ai.usage.") || a.GetKey() == "gen_ai.latency.e2e"
		})
}

// requestEvent converts a request's span to an event. It returns false for any other span, or for invalid times.
func (h exportHandler) requestEvent(span *tracepb.Span) (trace.Event, bool) {
	if !isRequest(span) {
		return trace.Event{}, false
	}
	attributes := map[string]any{"source": "otlp"}
	for _, attribute := range span.GetAttributes() {
		if name := keptAttributes[attribute.GetKey()]; name != "" {
			if value := attributeValue(name, attribute.GetValue()); value != nil {
				attributes[name] = value
			}
		}
	}
	if queued, known := h.queueTimes.take(span); known {
		attributes["queue_ns"] = queued
	}
	if span.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR {
		attributes["outcome"] = "failed"
	}
	encoded, _ := json.Marshal(attributes) // They are all text and integers.
	start, duration, valid := spanTimes(span)
	event := trace.Event{
		Kind:       trace.Request,
		Name:       "request",
		Start:      start,
		Duration:   duration,
		Attributes: string(encoded),
	}
	return event, valid && start > 0
}

// attributeValue converts the value of a kept attribute: the id to a string of bounded length, a time to
// nanoseconds, and a count to an integer. It returns nil for a value of the wrong type or out of range.
func attributeValue(name string, value *commonpb.AnyValue) any {
	const maxPlausible = 1e18 // A larger number could overflow an int64.
	if name == "id" {
		if value.GetStringValue() == "" {
			return nil
		}
		return fmt.Sprintf("%.200s", value.GetStringValue())
	}
	var number float64
	switch v := value.GetValue().(type) {
	case *commonpb.AnyValue_IntValue:
		number = float64(v.IntValue)
	case *commonpb.AnyValue_DoubleValue:
		number = v.DoubleValue
	default:
		return nil
	}
	if strings.HasSuffix(name, "_ns") { // The engines give seconds.
		number *= 1e9
	}
	if number >= 0 && number < maxPlausible {
		return int64(math.Round(number))
	}
	return nil
}
