package origin

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// threadStacks keeps a thread's Python frames apart from its operators. They do not nest in one stack,
// because a range that Python opens in one call and closes in another overlaps both calls.
type threadStacks struct{ python, operators spanStack }

// hostScan follows a process's host events in time order, and knows which of them are open on each thread.
type hostScan struct {
	tree    *Tree
	threads map[trace.Optional]*threadStacks
	// steps is shared by all threads, because a backward pass runs on a thread of its own.
	steps spanStack
	// recordedPaths caches the result of parseRecordedStack.
	recordedPaths map[Name]Path
	// tooDeep names the frame that stands for all those beyond maxDepth.
	tooDeep Name
}

// scanHost reads the host events of a timeline's worker in time order.
// It calls visit with each span, at the moment when the scan can give that span's origin.
func scanHost(
	ctx context.Context, reader *trace.Reader, t *timeline.Timeline, tree *Tree, visit func(*hostScan, hostSpan),
) error {
	scan := &hostScan{
		tree:          tree,
		threads:       map[trace.Optional]*threadStacks{},
		recordedPaths: map[Name]Path{},
		tooDeep:       tree.intern("(deeper frames)"),
	}
	queue := newSpanQueue(func(span hostSpan) {
		scan.open(span)
		visit(scan, span)
	})

	// The events of a host-only timeline are derived from operators and are not in the trace, so they are queued here.
	nextEvent := 0
	queueHostOnlyEventsBefore := func(horizon int64) {
		for ; t.HostOnly && nextEvent < len(t.Events) && t.Events[nextEvent].Start < horizon; nextEvent++ {
			event := &t.Events[nextEvent]
			queue.Add(hostSpan{
				start:    event.Start,
				duration: event.Duration(),
				thread:   t.Threads[nextEvent],
				worker:   t.Worker.ID,
				kind:     trace.Kernel,
			})
		}
	}
	var position int64
	err := reader.Scan(ctx, hostQuery(t), func(batch *trace.Batch) error {
		queueHostOnlyEventsBefore(batch.Horizon)
		queue.Advance(batch.Horizon)
		nameOf := tree.columnInterner(&batch.Name)
		stackOf := tree.columnInterner(&batch.Stack)
		for row, kind := range batch.Kind {
			if !batch.Thread[row].Known() && kind != trace.Step && kind != trace.Launch {
				continue
			}
			position++
			span := newHostSpan(batch, row, position)
			span.stack = stackOf(row)
			if kind == trace.Step {
				span.name = tree.intern(parsePhase(batch.Attributes.At(row)))
			} else {
				span.name = nameOf(row)
			}
			queue.Add(span)
		}
		return nil
	})
	queueHostOnlyEventsBefore(math.MaxInt64)
	queue.Finish()
	return err
}

// hostQuery selects the host events of a timeline's process, and its device work if any of that ran on a thread.
func hostQuery(t *timeline.Timeline) trace.Query {
	query := trace.Query{
		Workers: []int32{timeline.HostWorker(t.Worker), t.Worker.ID},
		Kinds:   []trace.Kind{trace.Launch, trace.Operator, trace.PythonFrame, trace.Annotation, trace.Step},
		Columns: trace.ColumnName | trace.ColumnThread | trace.ColumnCorrelation | trace.ColumnOperator |
			trace.ColumnAttributes | trace.ColumnStack,
	}
	if slices.ContainsFunc(t.Events, func(event timeline.Event) bool { return event.OnThread }) {
		query.Kinds = append(query.Kinds, timeline.DeviceKinds...)
	}
	return query
}

// parsePhase returns the phase in a step's attributes, or "" if they give none.
func parsePhase(attributes string) string {
	var step struct {
		Phase string `json:"phase"`
	}
	_ = json.Unmarshal([]byte(attributes), &step) // A step need not have attributes.
	return step.Phase
}

// stacksOf returns the open spans of a thread.
func (s *hostScan) stacksOf(thread trace.Optional) *threadStacks {
	stacks := s.threads[thread]
	if stacks == nil {
		stacks = &threadStacks{}
		s.threads[thread] = stacks
	}
	return stacks
}

// open pushes a step, Python frame, operator or annotation on its stack. It ignores other kinds of span.
func (s *hostScan) open(span hostSpan) {
	switch span.kind {
	case trace.Step:
		s.steps.push(span, 0)
	case trace.PythonFrame:
		s.stacksOf(span.thread).python.push(span, s.tooDeep)
	case trace.Operator, trace.Annotation:
		s.stacksOf(span.thread).operators.push(span, s.tooDeep)
	}
}

// originOf returns what the span's thread was doing when the span began.
func (s *hostScan) originOf(span hostSpan) Origin {
	stacks := s.stacksOf(span.thread)
	operators := stacks.operators.advanceTo(span.start)
	origin := Origin{
		Known:     true,
		Python:    stacks.python.advanceTo(span.start).path(s.tree),
		Operators: operators.path(s.tree),
	}
	for _, step := range s.steps.advanceTo(span.start) {
		origin.InStep = true
		origin.Phase = cmp.Or(step.name, origin.Phase)
	}
	// Without Python frames, take the stack of the innermost operator that was recorded with one.
	for i := len(operators) - 1; i >= 0 && origin.Python == 0; i-- {
		origin.Python = s.parseRecordedStack(operators[i].stack)
	}
	return origin
}

// parseRecordedStack returns the path of a Python stack that was recorded as text, with one frame on each line.
func (s *hostScan) parseRecordedStack(stack Name) Path {
	path, cached := s.recordedPaths[stack]
	if cached || stack == 0 {
		return path
	}
	for depth, frame := range strings.SplitN(s.tree.Text(stack), "\n", maxDepth+1) {
		name := s.tooDeep
		if depth < maxDepth {
			name = s.tree.intern(frame)
		}
		path = s.tree.childPath(path, name)
	}
	s.recordedPaths[stack] = path
	return path
}
