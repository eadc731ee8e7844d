package kernels

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// traceBuilder builds the events of one worker.
type traceBuilder struct {
	events []trace.Event
	now    int64
	// inGraph makes every kernel part of a CUDA graph replay, whose operators give no shapes.
	inGraph bool
}

// hostRange adds a host event around the events that inside adds.
func (b *traceBuilder) hostRange(kind trace.Kind, name, attributes string, inside func()) {
	start := b.now
	b.now++
	inside()
	b.now++
	b.events = append(b.events, trace.Event{
		Kind: kind, Name: name, Attributes: attributes, Start: start, Duration: b.now - start, Thread: trace.Some(1),
	})
}

// deviceTimeOf returns when a kernel runs that is launched at the given time. That is long after its launch,
// so that only the correlation id can join the two.
func deviceTimeOf(launchTime int64) int64 { return 1e9 + 1e6*launchTime }

// kernel adds a kernel and its launch.
func (b *traceBuilder) kernel(name, attributes string, duration int64) {
	call := "cudaLaunchKernel"
	if b.inGraph {
		call = "cudaGraphLaunch"
	}
	id := trace.Some(b.now)
	b.events = append(b.events,
		trace.Event{Kind: trace.Launch, Name: call, Start: b.now, Duration: 1, Thread: trace.Some(1), Correlation: id},
		trace.Event{
			Kind: trace.Kernel, Name: name, Attributes: attributes, Start: deviceTimeOf(b.now), Duration: duration,
			Correlation: id,
		},
	)
	b.now += 2
}

// operator adds an operator whose two bfloat16 inputs have the given shapes, around the kernels that inside adds.
func (b *traceBuilder) operator(name, shapes string, inside func()) {
	const dtypes = `"c10::BFloat16","c10::BFloat16"`
	b.hostRange(trace.Operator, name, fmt.Sprintf(`{"shapes":[%s],"dtypes":[%s]}`, shapes, dtypes), inside)
}

// matmul adds an operator that multiplies an m×k matrix by a k×n matrix, around the kernels that inside adds.
func (b *traceBuilder) matmul(m, k, n int, inside func()) {
	b.operator("aten::mm", fmt.Sprintf("[%d,%d],[%d,%d]", m, k, k, n), inside)
}

var h100 = trace.Worker{DeviceType: "gpu", DeviceName: "NVIDIA H100 80GB HBM3"}

// trace returns the events as the trace of one H100.
func (b *traceBuilder) trace(t *testing.T) *trace.Reader {
	return testenv.Trace(t, []trace.Worker{h100}, b.events)
}

func mustAnalyze(t *testing.T, reader *trace.Reader, options Options) *Report {
	t.Helper()
	report, err := Analyze(t.Context(), reader, options)
	testenv.Must(t, err)
	return report
}

func textOf(t *testing.T, report *Report) string {
	t.Helper()
	var text strings.Builder
	testenv.Must(t, report.WriteText(&text))
	return text.String()
}
