package idle

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Culprit is host code that ran while the device waited.
type Culprit struct {
	Code  string
	Share float64 // of the moments asked about
}

// Blame is what the host did at some moments.
type Blame struct {
	Culprits []Culprit // the commonest first
	// TracedStacks is set if the profiler recorded every Python call, which slows the host.
	TracedStacks bool
	// OverheadShare is the share of the moments in which the profiler says that it was at work itself.
	OverheadShare float64
	// AwaitShare is the share in which the host was waiting for something to do.
	AwaitShare float64
}

var (
	// library matches frames that only carry out what their caller asked for.
	library = regexp.MustCompile(
		`^<|^nn\.Module|(^|/)(torch|triton|numpy|contextlib|functools|threading|typing|enum|abc|logging)(/|\.py)`,
	)
	waiting = regexp.MustCompile(
		`(^|/)(queue\.py\(\d+\): get|zmq/.*: (poll|recv\w*)|selectors\.py.*: select|shm_broadcast\.py.*: (dequeue|acquire_read|recv))$|: (_process_input_queue|recv_requests|maybe_sleep\w*)$`,
	)
)

// hostCode is what a name tells of a host range.
type hostCode struct {
	name string
	// own is set for a Python frame of the program itself, and awaits for one that waits for work.
	own, awaits bool
}

// hostCodes classifies each name once, since its range can hold many moments.
type hostCodes map[hostCodeKey]*hostCode

type hostCodeKey struct {
	name   string
	python bool
}

func (known hostCodes) of(name string, python bool) *hostCode {
	code := known[hostCodeKey{name, python}]
	if code == nil {
		name = strings.Clone(name) // The batch's text is reused.
		code = &hostCode{name, python && !library.MatchString(name), python && waiting.MatchString(name)}
		known[hostCodeKey{name, python}] = code
	}
	return code
}

// innermost is the shortest of some ranges, and of equal ones the last.
type innermost struct {
	name     string
	duration int64
}

func (i *innermost) consider(name string, duration int64) {
	if name != "" && (i.name == "" || duration <= i.duration) {
		*i = innermost{name, duration}
	}
}

// hostState is what the host was in at one moment.
type hostState struct {
	ownFrame, anyRange innermost
	awaits             bool
}

func (s *hostState) add(code *hostCode, duration int64) {
	s.awaits = s.awaits || code.awaits
	s.anyRange.consider(code.name, duration)
	if code.own {
		s.ownFrame.consider(code.name, duration)
	}
}

// responsible returns the innermost frame of the program's own, or else the innermost range.
func (s *hostState) responsible() string { return cmp.Or(s.ownFrame.name, s.anyRange.name) }

// Accuse finds the code that a worker's host was in at the moments, which must be in order.
func Accuse(ctx context.Context, reader *trace.Reader, worker trace.Worker, moments []Moment) (blame Blame, err error) {
	if len(moments) == 0 {
		return blame, nil
	}
	states, profiling := make([]hostState, len(moments)), make([]int, len(moments))
	known := hostCodes{}
	query := trace.Query{
		Workers: []int32{
			timeline.HostWorker(worker),
		},
		Kinds:   []trace.Kind{trace.PythonFrame, trace.Operator, trace.Annotation, trace.Overhead},
		Columns: trace.ColumnName | trace.ColumnThread | trace.ColumnStack,
		From:    trace.Some(moments[0].At),
		To:      trace.Some(moments[len(moments)-1].At + 1),
	}
	err = reader.Scan(ctx, query, func(b *trace.Batch) error {
		for row, kind := range b.Kind {
			blame.TracedStacks = blame.TracedStacks || kind == trace.PythonFrame || b.Stack.At(row) != ""
			first := sort.Search(len(moments), func(i int) bool { return moments[i].At >= b.Start[row] })
			for i := first; i < len(moments) && moments[i].At < b.Start[row]+b.Duration[row]; i++ {
				if kind == trace.Overhead {
					profiling[i] = 1
				} else if b.Thread[row].Known() && (b.Thread[row] == moments[i].Thread || !moments[i].Thread.Known()) {
					states[i].add(known.of(b.Name.At(row), kind == trace.PythonFrame), b.Duration[row])
					for frame := range strings.Lines(b.Stack.At(row)) {
						states[i].add(known.of(strings.TrimSpace(frame), true), b.Duration[row])
					}
				}
			}
		}
		return nil
	})
	blame.OverheadShare = stats.Mean(profiling)
	var codes []string
	for _, state := range states {
		if state.awaits {
			blame.AwaitShare += 1 / float64(len(moments))
		}
		if code := state.responsible(); code != "" {
			codes = append(codes, code)
		}
	}
	for _, same := range stats.GroupBy(codes, func(code string) string { return code }) {
		blame.Culprits = append(blame.Culprits, Culprit{same[0], stats.Share(len(same), len(moments))})
	}
	slices.SortStableFunc(blame.Culprits, func(a, b Culprit) int { return cmp.Compare(b.Share, a.Share) })
	return blame, err
}
