package kernels

import (
	"fmt"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// run builds the events of one worker.
type run struct {
	events []trace.Event
	now    int64
	// graph makes kernels part of one replay, with no operators.
	graph bool
}

func (r *run) host(kind trace.Kind, name, attributes string, inside func()) {
	start := r.now
	r.now++
	inside()
	r.now++
	r.events = append(
		r.events,
		trace.Event{
			Kind:       kind,
			Name:       name,
			Attributes: attributes,
			Start:      start,
			Duration:   r.now - start,
			Thread:     trace.Some(1),
		},
	)
}

// kernel runs long after its launch, so that only the correlation can join them.
func (r *run) kernel(name, attributes string, duration int64) {
	call, id := "cudaLaunchKernel", trace.Some(r.now)
	if r.graph {
		call = "cudaGraphLaunch"
	}
	r.events = append(
		r.events,
		trace.Event{Kind: trace.Launch, Name: call, Start: r.now, Duration: 1, Thread: trace.Some(1), Correlation: id},
		trace.Event{
			Kind:        trace.Kernel,
			Name:        name,
			Attributes:  attributes,
			Start:       1e9 + 1e6*r.now,
			Duration:    duration,
			Correlation: id,
		},
	)
	r.now += 2
}

func (r *run) operator(name, shapes string, inputs int, inside func()) {
	types := `"c10::BFloat16"`
	for range inputs - 1 {
		types += `,"c10::BFloat16"`
	}
	r.host(trace.Operator, name, fmt.Sprintf(`{"shapes":[%s],"dtypes":[%s]}`, shapes, types), inside)
}

func (r *run) product(m, k, n int, inside func()) {
	r.operator("aten::mm", fmt.Sprintf("[%d,%d],[%d,%d]", m, k, k, n), 2, inside)
}

var h100 = trace.Worker{DeviceType: "gpu", DeviceName: "NVIDIA H100 80GB HBM3"}

func (r *run) trace(t *testing.T) *trace.Reader {
	return testenv.Trace(t, []trace.Worker{h100}, r.events)
}

func analyze(t *testing.T, reader *trace.Reader, options Options) *Report {
	t.Helper()
	report, err := Analyze(t.Context(), reader, options)
	testenv.Must(t, err)
	return report
}
