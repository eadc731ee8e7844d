// Package timeline holds one worker's device work in memory, joined to its
// launches. The analyzers each take what they need from it, and let it go.
package timeline

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// None is the index of what is not there.
const None = -1

// Timeline is one worker's device work.
type Timeline struct {
	Worker    trace.Worker
	Events    []Event // by start
	Names     []Name
	Calls     []Call // by start
	Marks     []Mark // by start
	Exchanges []Exchange
	Labels    []Label
	Streams   []trace.Optional // the first is unknown

	// HostOnly is set if the events are host operators, in a trace with no device work.
	// Threads then has the thread of each event, and Invocations the calls of each name.
	HostOnly    bool
	Threads     []trace.Optional
	Invocations []int64

	order []int32
}

// Event is a kernel, collective, copy or fill.
type Event struct {
	Start, End            int64
	Correlation, Operator trace.Optional
	Name                  int32  // in Names
	Launch                int32  // in Calls, or None
	Exchange              int32  // in Exchanges, or None
	Step                  int32  // None until package steps says otherwise
	Blocks                int32  // along its grid's first axis; 0 if unknown
	Stream                uint16 // in Streams
	InGraph               bool
	OnThread              bool // it ran on a host thread, with no launch
}

// Duration is in nanoseconds.
func (e *Event) Duration() int64 { return e.End - e.Start }

// CallKind says what a host call does for the device.
type CallKind uint8

// The kinds of call.
const (
	PlainCall CallKind = iota
	GraphCall
	SyncCall
	CopyCall
)

// Call is a host call into the device's runtime.
type Call struct {
	Start, End          int64
	Correlation, Thread trace.Optional
	Kind                CallKind
}

// Mark is a range that the program called a step.
type Mark struct {
	Start, End       int64
	Name, Phase      string
	Requests, Tokens trace.Optional
}

// Exchange is what only a collective has.
type Exchange struct {
	Bytes, Sequence, Stream trace.Optional
	Label                   int32 // in Labels
}

// Label is what a collective's source said of it. Most say nothing.
type Label struct {
	Operation string // in lower case
	Group     string
	Members   string // the group's ranks, as the source spelt them
	Size      int
}

// NameOf returns what is known of an event by its name.
func (t *Timeline) NameOf(e *Event) *Name { return &t.Names[e.Name] }

// Span returns the first start and the last end, or zeros.
func (t *Timeline) Span() (first, last int64) {
	if len(t.Events) == 0 {
		return 0, 0
	}
	first, last = t.Events[0].Start, t.Events[0].End
	for i := range t.Events {
		last = max(last, t.Events[i].End)
	}
	return first, last
}

// LaunchOrder lists the events as the host issued them, which unlike their
// order in time is the same in every step, however many streams there are.
func (t *Timeline) LaunchOrder() []int32 {
	if t.order != nil {
		return t.order
	}
	t.order = make([]int32, len(t.Events))
	for i := range t.order {
		t.order[i] = int32(i)
	}
	if t.correlationsRise() {
		slices.SortFunc(t.order, func(a, b int32) int {
			if order := cmp.Compare(t.Events[a].Correlation.Or(0), t.Events[b].Correlation.Or(0)); order != 0 {
				return order
			}
			return cmp.Compare(a, b)
		})
	}
	return t.order
}

// correlationsRise holds for CUPTI's and ROCm's counters, but a format need not promise it.
func (t *Timeline) correlationsRise() bool {
	if slices.ContainsFunc(t.Events, func(e Event) bool { return !e.Correlation.Known() }) {
		return false
	}
	const samples = 16
	stride, falls := max(len(t.Events)/samples, 1), 0
	for i := stride; i < len(t.Events); i += stride {
		if t.Events[i].Correlation.Or(0) < t.Events[i-stride].Correlation.Or(0) {
			falls++
		}
	}
	return falls < samples/4
}

// Layers calls visit with the place, in order, of each layer's first attention
// kernel. An attention is often several kernels, with no matrix product between.
func (t *Timeline) Layers(order []int32, visit func(place int)) {
	inAttention := false
	for place, i := range order {
		switch name := t.NameOf(&t.Events[i]); {
		case name.Role == kernelclass.RoleAttention:
			if !inAttention {
				visit(place)
			}
			inAttention = true
		case name.Family == kernelclass.GEMM, name.Family == kernelclass.MoE, name.Family == kernelclass.Collective:
			inAttention = false
		}
	}
}
