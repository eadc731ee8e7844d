package timeline

// A trace with no device work, such as that of a CPU engine, is analyzed by its host operators. An operator's self
// time is the time in which no operator inside it runs. Each interval of self time takes the place of a kernel,
// and the analyzers then work unchanged.

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// IsHostOnly reports whether a trace has host operators, but neither device work nor a worker on a device.
func IsHostOnly(reader *trace.Reader) bool {
	if slices.ContainsFunc(reader.Workers(), func(worker trace.Worker) bool { return worker.Device.Known() }) {
		return false
	}
	hasOperators := false
	for _, extent := range reader.Extents() {
		if extent.OnDevice {
			return false
		}
		hasOperators = hasOperators || extent.HasOperators
	}
	return hasOperators
}

// operatorSpan is one call of a host operator, or one interval of its self time.
type operatorSpan struct {
	start, end int64
	thread     trace.Optional
	// name is an index in the timeline's Names, or None if the operator's own time does not count as work.
	name int32
	// nests is false for a process group's range, which can outlast the operator that started it.
	nests bool
}

// loadOperators fills the timeline's events with the self time of the worker's host operators.
func (l *loader) loadOperators(ctx context.Context, reader *trace.Reader) error {
	calls, err := l.readOperatorCalls(ctx, reader)
	if err != nil {
		return err
	}
	l.OperatorCalls = make([]int64, len(l.Names))
	var intervals []operatorSpan
	for _, threadCalls := range stats.GroupBy(calls, func(call operatorSpan) trace.Optional { return call.thread }) {
		intervals = append(intervals, l.splitIntoSelfTime(threadCalls)...)
	}
	slices.SortFunc(intervals, func(a, b operatorSpan) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end))
	})
	for _, interval := range intervals {
		event := Event{
			Start: interval.start, End: interval.end, Name: interval.name,
			Launch: None, Collective: None, Step: None, OnThread: true,
		}
		if l.isCollective(interval) {
			event.Collective = int32(len(l.Collectives))
			l.Collectives = append(l.Collectives, CollectiveInfo{})
		}
		l.Events = append(l.Events, event)
		l.Threads = append(l.Threads, interval.thread)
	}
	return nil
}

// readOperatorCalls returns the worker's operators, and those of its annotations that are collectives.
func (l *loader) readOperatorCalls(ctx context.Context, reader *trace.Reader) (calls []operatorSpan, err error) {
	query := trace.Query{
		Workers: []int32{l.Worker.ID},
		Kinds:   []trace.Kind{trace.Operator, trace.Annotation},
		Columns: trace.ColumnName | trace.ColumnThread,
	}
	err = reader.Scan(ctx, query, func(batch *trace.Batch) error {
		isCollective := memoizeColumn(&batch.Name, kernelclass.IsHostCollective)
		nameOf := memoizeColumn(&batch.Name, l.operatorNameIndex)
		for row, kind := range batch.Kind {
			if kind == trace.Annotation && !isCollective(row) {
				continue
			}
			isProcessGroupRange := isCollective(row) && !strings.Contains(batch.Name.At(row), "::shm_")
			call := operatorSpan{
				start:  batch.Start[row],
				end:    batch.Start[row] + batch.Duration[row],
				thread: batch.Thread[row],
				name:   nameOf(row),
				nests:  !isProcessGroupRange,
			}
			if isProcessGroupRange && strings.HasSuffix(batch.Name.At(row), ":send") {
				// The range of a send lasts until something waits for it, which may be several steps later.
				call.end = call.start
			}
			calls = append(calls, call)
		}
		return nil
	})
	return calls, err
}

// operatorNameIndex returns the index in Names for a host operator, as a collective or as a kernel.
// It returns None for an operator that only starts a collective or waits for one.
func (l *loader) operatorNameIndex(operator string) int32 {
	switch {
	case kernelclass.IsHostCollective(operator):
		return l.nameIndex(nameKey{trace.Collective, operator})
	case kernelclass.IsCollectiveWrapper(operator):
		return None
	}
	return l.nameIndex(nameKey{trace.Kernel, operator})
}

// isCollective reports whether a span is of a collective that ran on the host.
func (l *loader) isCollective(span operatorSpan) bool {
	return span.name != None && l.Names[span.name].Kind == trace.Collective
}

// splitIntoSelfTime cuts one thread's operator calls into intervals of self time, and counts the calls.
// A collective stays whole, and the operators inside it are left out.
func (l *loader) splitIntoSelfTime(calls []operatorSpan) []operatorSpan {
	slices.SortStableFunc(calls, func(a, b operatorSpan) int {
		return compareOuterFirst(a.start, a.end, b.start, b.end)
	})
	var stack selfTimeStack
	for _, call := range calls {
		stack.closeEndedBy(call.start)
		if len(stack.open) > 0 && l.isCollective(stack.innermost()) {
			continue
		}
		if call.name != None {
			l.OperatorCalls[call.name]++
		}
		if call.nests {
			stack.push(call)
		} else {
			stack.intervals = append(stack.intervals, call)
		}
	}
	if len(stack.open) > 0 {
		stack.closeEndedBy(stack.open[0].end)
	}
	return stack.intervals
}

// selfTimeStack follows the operators that are open on one thread, and gives each moment to the innermost of them.
type selfTimeStack struct {
	// open has the outermost operator first.
	open []operatorSpan
	// now is the time up to which intervals is complete.
	now       int64
	intervals []operatorSpan
}

func (s *selfTimeStack) innermost() operatorSpan { return s.open[len(s.open)-1] }

// push opens an operator, which interrupts the self time of the one around it.
func (s *selfTimeStack) push(call operatorSpan) {
	if len(s.open) > 0 {
		s.runInnermostUntil(call.start)
		call.end = min(call.end, s.innermost().end) // Rounding can make a child outlast its parent.
	}
	s.now = call.start
	s.open = append(s.open, call)
}

// closeEndedBy closes the operators that end by the given time, and records the rest of their self time.
func (s *selfTimeStack) closeEndedBy(time int64) {
	for len(s.open) > 0 && s.innermost().end <= time {
		s.runInnermostUntil(s.innermost().end)
		s.open = s.open[:len(s.open)-1]
	}
}

// runInnermostUntil records the time from now until the given time as self time of the innermost operator.
func (s *selfTimeStack) runInnermostUntil(time int64) {
	if inner := s.innermost(); time > s.now && inner.name != None {
		s.intervals = append(s.intervals, operatorSpan{start: s.now, end: time, thread: inner.thread, name: inner.name})
	}
	s.now = max(s.now, time)
}
