package spans

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/kernelight/kernelight/trace"
)

const queueTimeAttribute = "queue_ns"

// keptAttributes gives a trace's name for each attribute that is kept. No other is, because one may hold a prompt.
var keptAttributes = map[string]string{
	"gen_ai.request.id":                  "id",
	"rid":                                "id",
	"gen_ai.usage.prompt_tokens":         "prompt_tokens",
	"gen_ai.usage.input_tokens":          "prompt_tokens",
	"gen_ai.usage.completion_tokens":     "output_tokens",
	"gen_ai.usage.output_tokens":         "output_tokens",
	"gen_ai.usage.cached_tokens":         "cached_tokens",
	"gen_ai.latency.time_in_queue":       queueTimeAttribute,
	"gen_ai.latency.time_to_first_token": "first_token_ns",
}

// request is what is kept of the span of a whole request.
type request struct {
	traceID string
	// pid is the process that exported the span, or 0.
	pid             int
	start, duration int64
	attributes      map[string]any
}

// event returns the request as an event of a trace.
func (r request) event() trace.Event {
	encoded, _ := json.Marshal(r.attributes) // They are all text and integers.
	return trace.Event{
		Kind:       trace.Request,
		Name:       "request",
		Start:      r.start,
		Duration:   r.duration,
		Attributes: string(encoded),
	}
}

// spanTimes returns a span's start and duration in nanoseconds, and false if it ends before it starts or overflows.
func spanTimes(span *tracepb.Span) (start, duration int64, valid bool) {
	from, to := span.GetStartTimeUnixNano(), span.GetEndTimeUnixNano()
	return int64(from), int64(to - from), from <= to && to <= math.MaxInt64
}

// addSpans gives the joiner each span in a batch that stands for a whole request or for its wait in the queue.
func addSpans(export *tracepb.TracesData, joiner *queueTimeJoiner) {
	for _, resource := range export.GetResourceSpans() {
		pid := 0
		for _, attribute := range resource.GetResource().GetAttributes() {
			if attribute.GetKey() == "process.pid" {
				pid = int(attribute.GetValue().GetIntValue())
			}
		}
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				addSpan(span, pid, joiner)
			}
		}
	}
}

// addSpan gives the joiner a span that a process exported. It ignores other kinds of span, and invalid times.
func addSpan(span *tracepb.Span, pid int, joiner *queueTimeJoiner) {
	start, duration, valid := spanTimes(span)
	if !valid || start == 0 {
		return
	}
	traceID := string(span.GetTraceId())
	switch {
	case isQueueWait(span):
		joiner.addQueueTime(traceID, duration)
	case isRequest(span):
		joiner.addRequest(request{traceID, pid, start, duration, requestAttributes(span)})
	}
}

// isQueueWait reports whether a span is the wait of a request in the queue of SGLang's scheduler.
func isQueueWait(span *tracepb.Span) bool {
	return span.GetName() == "prefill_waiting" || span.GetName() == "decode_waiting"
}

// isRequest reports whether a span covers a whole request, and not a part of one or the engine's start-up.
func isRequest(span *tracepb.Span) bool {
	return span.GetName() == "llm_request" ||
		slices.ContainsFunc(span.GetAttributes(), func(a *commonpb.KeyValue) bool {
			return strings.HasPrefix(a.GetKey(), "gen_ai.usage.") || a.GetKey() == "gen_ai.latency.e2e"
		})
}

// requestAttributes returns the attributes of a request's span that are kept, under a trace's names for them.
func requestAttributes(span *tracepb.Span) map[string]any {
	attributes := map[string]any{"source": "otlp"}
	for _, attribute := range span.GetAttributes() {
		if name := keptAttributes[attribute.GetKey()]; name != "" {
			if value := attributeValue(name, attribute.GetValue()); value != nil {
				attributes[name] = value
			}
		}
	}
	if span.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR {
		attributes["outcome"] = "failed"
	}
	return attributes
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
