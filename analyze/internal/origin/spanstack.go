package origin

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/internal/timeorder"
	"github.com/kernelight/kernelight/trace"
)

// hostSpan is an event that happened on a host thread.
type hostSpan struct {
	start, duration int64
	thread          trace.Optional
	correlation     trace.Optional
	operator        trace.Optional
	// position is the event's position in the trace, where a parent comes before its child.
	position int64
	// name is the event's name or label. For a step in a hostScan, it is the step's phase.
	name Name
	// stack is the Python stack that was recorded with the event as text.
	stack  Name
	worker int32
	kind   trace.Kind
}

// newHostSpan returns the span for a row of a batch, without its name and stack.
func newHostSpan(batch *trace.Batch, row int, position int64) hostSpan {
	return hostSpan{
		start:       batch.Start[row],
		duration:    batch.Duration[row],
		thread:      batch.Thread[row],
		correlation: batch.Correlation[row],
		operator:    batch.Operator[row],
		position:    position,
		worker:      batch.Worker[row],
		kind:        batch.Kind[row],
	}
}

// canEnclose reports whether the span is a range that other spans can be inside, such as an operator.
func (s hostSpan) canEnclose() bool { return s.kind != trace.Launch && !s.kind.OnDevice() }

// outerFirst orders spans by their start, so that each comes after those that contain it.
// That also holds when a coarse clock gives them the same times.
func outerFirst(a, b hostSpan) int {
	switch {
	case a.start != b.start:
		return cmp.Compare(a.start, b.start)
	case a.duration != b.duration:
		return cmp.Compare(b.duration, a.duration)
	case a.canEnclose() == b.canEnclose():
		return cmp.Compare(a.position, b.position)
	case a.canEnclose():
		return -1
	}
	return 1
}

// newSpanQueue returns a queue that visits a scan's spans in the order of outerFirst.
func newSpanQueue(visit func(hostSpan)) *timeorder.Queue[hostSpan] {
	return timeorder.New(func(span hostSpan) int64 { return span.start }, outerFirst, visit)
}

// openSpan is a span that has begun and not yet ended.
type openSpan struct {
	end         int64
	name, stack Name
	// path is the call stack down to this span. It is 0 until it is needed.
	path Path
}

// spanStack holds the spans that are open at one moment, outermost first.
type spanStack []openSpan

// maxDepth is just over Python's default recursion limit. Each launch visits all the open spans,
// so without a limit the time would grow with the square of the depth.
const maxDepth = 1024

// push opens a span. At maxDepth the span gets the name tooDeep, and the spans inside it are left out.
func (s *spanStack) push(span hostSpan, tooDeep Name) {
	for len(*s) > 0 && (*s)[len(*s)-1].end <= span.start {
		*s = (*s)[:len(*s)-1]
	}
	open := openSpan{end: span.start + span.duration, name: span.name, stack: span.stack}
	if len(*s) == maxDepth {
		open.name = tooDeep
	}
	if len(*s) <= maxDepth {
		*s = append(*s, open)
	}
}

// advanceTo removes the spans that have ended by the given time, and returns the rest.
// It looks at all of them, because a span can end before those inside it do.
func (s *spanStack) advanceTo(now int64) spanStack {
	hasEnded := func(span openSpan) bool { return span.end <= now }
	if first := slices.IndexFunc(*s, hasEnded); first >= 0 {
		*s = slices.DeleteFunc(*s, hasEnded)
		for i := first; i < len(*s); i++ {
			(*s)[i].path = 0
		}
	}
	return *s
}

// path returns the call stack that the open spans make.
func (s spanStack) path(tree *Tree) (path Path) {
	for i := range s {
		if s[i].path == 0 {
			s[i].path = tree.childPath(path, s[i].name)
		}
		path = s[i].path
	}
	return path
}

// labelFromTop returns the label of the span that is so many levels outside the innermost, or 0 if there is none.
func (s spanStack) labelFromTop(levels int) Label {
	if levels >= len(s) {
		return 0
	}
	return Label(s[len(s)-1-levels].name)
}
