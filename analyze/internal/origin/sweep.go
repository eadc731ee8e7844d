package origin

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/timeorder"
	"github.com/kernelight/kernelight/trace"
)

// span is an event that happened on a host thread.
type span struct {
	start, duration int64
	thread          trace.Optional
	correlation     trace.Optional
	operator        trace.Optional
	order           int64 // in the trace, where a parent precedes its child
	name            Name  // a step's is its phase
	stack           Name
	worker          int32
	kind            trace.Kind
}

func (s span) encloses() bool { return s.kind != trace.Launch && !s.kind.OnDevice() }

// outerFirst orders spans so that each follows those that contain it, also
// when a coarse clock gives them the same times.
func outerFirst(a, b span) int {
	switch {
	case a.start != b.start:
		return cmp.Compare(a.start, b.start)
	case a.duration != b.duration:
		return cmp.Compare(b.duration, a.duration)
	case a.encloses() == b.encloses():
		return cmp.Compare(a.order, b.order)
	case a.encloses():
		return -1
	}
	return 1
}

type openSpan struct {
	end         int64
	name, stack Name
	path        Path // down to this span; 0 until it is needed
}

// nest is the spans that are open at one moment, outermost first.
type nest []openSpan

// maxDepth is just over Python's default limit on recursion. Each launch visits all the open spans,
// so without a bound the time would grow with the square of the depth.
const maxDepth = 1024

// push opens a span. At maxDepth it gets the name tooDeep, and the spans inside it are left out.
func (n *nest) push(s span, tooDeep Name) {
	for len(*n) > 0 && (*n)[len(*n)-1].end <= s.start {
		*n = (*n)[:len(*n)-1]
	}
	open := openSpan{end: s.start + s.duration, name: s.name, stack: s.stack}
	if len(*n) == maxDepth {
		open.name = tooDeep
	}
	if len(*n) <= maxDepth {
		*n = append(*n, open)
	}
}

// at drops the spans that have ended. One can end before those inside it do.
func (n *nest) at(now int64) nest {
	ended := func(s openSpan) bool { return s.end <= now }
	if first := slices.IndexFunc(*n, ended); first >= 0 {
		*n = slices.DeleteFunc(*n, ended)
		for i := first; i < len(*n); i++ {
			(*n)[i].path = 0
		}
	}
	return *n
}

func (n nest) path(tree *Tree) (path Path) {
	for i := range n {
		if n[i].path == 0 {
			n[i].path = tree.extend(path, n[i].name)
		}
		path = n[i].path
	}
	return path
}

// lane keeps a thread's Python frames apart from its operators, since a range
// that Python opens in one call and closes in another overlaps both calls.
type lane struct{ python, operators nest }

// sweep walks a process's host events in order of time.
type sweep struct {
	tree   *Tree
	lanes  map[trace.Optional]*lane
	steps  nest // of any thread: a backward pass runs on its own
	stacks map[Name]Path
	// tooDeep names the frame that stands for all those past maxDepth.
	tooDeep Name
}

// sweepHost calls visit with each span, when the sweep can give its origin.
func sweepHost(
	ctx context.Context,
	reader *trace.Reader,
	t *timeline.Timeline,
	tree *Tree,
	visit func(*sweep, span),
) error {
	s := &sweep{
		tree:    tree,
		lanes:   map[trace.Optional]*lane{},
		stacks:  map[Name]Path{},
		tooDeep: tree.name("(deeper frames)"),
	}
	queue := timeorder.New(func(e span) int64 { return e.start }, outerFirst, func(e span) {
		s.enter(e)
		visit(s, e)
	})
	query := trace.Query{
		Workers: []int32{timeline.HostWorker(t.Worker), t.Worker.ID},
		Kinds:   []trace.Kind{trace.Launch, trace.Operator, trace.PythonFrame, trace.Annotation, trace.Step},
		Columns: trace.ColumnName | trace.ColumnThread | trace.ColumnCorrelation | trace.ColumnOperator |
			trace.ColumnAttributes | trace.ColumnStack,
	}
	if slices.ContainsFunc(t.Events, func(e timeline.Event) bool { return e.OnThread }) {
		query.Kinds = append(query.Kinds, timeline.DeviceKinds...)
	}
	var order int64
	queued := 0 // The events of a host-only timeline are not in the trace, so they join the queue from here.
	queueStretchesBefore := func(moment int64) {
		for ; t.HostOnly && queued < len(t.Events) && t.Events[queued].Start < moment; queued++ {
			e := &t.Events[queued]
			queue.Add(
				span{
					start:    e.Start,
					duration: e.Duration(),
					thread:   t.Threads[queued],
					worker:   t.Worker.ID,
					kind:     trace.Kernel,
				},
			)
		}
	}
	err := reader.Scan(ctx, query, func(b *trace.Batch) error {
		queueStretchesBefore(b.Horizon)
		queue.Advance(b.Horizon)
		name, stack := tree.namer(&b.Name), tree.namer(&b.Stack)
		for row, kind := range b.Kind {
			if !b.Thread[row].Known() && kind != trace.Step && kind != trace.Launch {
				continue
			}
			order++
			e := span{
				start: b.Start[row], duration: b.Duration[row], thread: b.Thread[row], correlation: b.Correlation[row],
				operator: b.Operator[row], order: order, stack: stack(row), worker: b.Worker[row], kind: kind,
			}
			if kind == trace.Step {
				e.name = tree.name(phaseOf(b.Attributes.At(row)))
			} else {
				e.name = name(row)
			}
			queue.Add(e)
		}
		return nil
	})
	queueStretchesBefore(math.MaxInt64)
	queue.Finish()
	return err
}

func phaseOf(attributes string) string {
	var step struct {
		Phase string `json:"phase"`
	}
	_ = json.Unmarshal([]byte(attributes), &step) // a step need not have any
	return step.Phase
}

func (s *sweep) lane(thread trace.Optional) *lane {
	l := s.lanes[thread]
	if l == nil {
		l = &lane{}
		s.lanes[thread] = l
	}
	return l
}

func (s *sweep) enter(e span) {
	switch e.kind {
	case trace.Step:
		s.steps.push(e, 0)
	case trace.PythonFrame:
		s.lane(e.thread).python.push(e, s.tooDeep)
	case trace.Operator, trace.Annotation:
		s.lane(e.thread).operators.push(e, s.tooDeep)
	}
}

// origin says what the span's thread was doing when it began.
func (s *sweep) origin(e span) Origin {
	l := s.lane(e.thread)
	operators := l.operators.at(e.start)
	origin := Origin{Known: true, Python: l.python.at(e.start).path(s.tree), Operators: operators.path(s.tree)}
	for _, step := range s.steps.at(e.start) {
		origin.InStep, origin.Phase = true, cmp.Or(step.name, origin.Phase)
	}
	for i := len(operators) - 1; i >= 0 && origin.Python == 0; i-- {
		origin.Python = s.recordedStack(operators[i].stack)
	}
	return origin
}

// recordedStack turns a stack that came as text into a path.
func (s *sweep) recordedStack(stack Name) Path {
	path, ok := s.stacks[stack]
	if !ok && stack != 0 {
		for depth, frame := range strings.SplitN(s.tree.Text(stack), "\n", maxDepth+1) {
			name := s.tooDeep
			if depth < maxDepth {
				name = s.tree.name(frame)
			}
			path = s.tree.extend(path, name)
		}
		s.stacks[stack] = path
	}
	return path
}
