package timeline

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// A trace with no device work, such as a CPU engine's, is analysed by its host operators. Each stretch of an operator's
// self time, in which no operator inside it runs, takes the place of a kernel. The analyzers then work unchanged.

// IsHostOnly reports whether a trace has host operators, and neither device work nor a worker on a device.
func IsHostOnly(reader *trace.Reader) bool {
	if slices.ContainsFunc(reader.Workers(), func(w trace.Worker) bool { return w.Device.Known() }) {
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

// HostOnly is IsHostOnly for the source's trace.
func (s *Source) HostOnly() bool {
	s.checking.Do(func() { s.hostOnly = IsHostOnly(s.Reader) })
	return s.hostOnly
}

// hostSpan is one call of an operator, or a part of one.
type hostSpan struct {
	start, end int64
	thread     trace.Optional
	name       int32 // in the timeline's Names, or None if its time does not count
	// encloses is false for a process group's range, which can outlast the operator that started it.
	encloses bool
}

// loadOperators fills the timeline's events from a worker's host operators.
func (l *loader) loadOperators(ctx context.Context, reader *trace.Reader) error {
	spans, err := l.readOperators(ctx, reader)
	if err != nil {
		return err
	}
	l.Invocations = make([]int64, len(l.Names))
	var stretches []hostSpan
	for _, ofThread := range stats.GroupBy(spans, func(s hostSpan) trace.Optional { return s.thread }) {
		stretches = append(stretches, l.selfTimes(ofThread)...)
	}
	slices.SortFunc(
		stretches,
		func(a, b hostSpan) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end)) },
	)
	for _, s := range stretches {
		e := Event{Start: s.start, End: s.end, Name: s.name, Launch: None, Exchange: None, Step: None, OnThread: true}
		if l.Names[s.name].Kind == trace.Collective {
			e.Exchange = int32(len(l.Exchanges))
			l.Exchanges = append(l.Exchanges, Exchange{})
		}
		l.Events = append(l.Events, e)
		l.Threads = append(l.Threads, s.thread)
	}
	return nil
}

func (l *loader) readOperators(ctx context.Context, reader *trace.Reader) (spans []hostSpan, err error) {
	query := trace.Query{
		Workers: []int32{l.Worker.ID}, Kinds: []trace.Kind{trace.Operator, trace.Annotation},
		Columns: trace.ColumnName | trace.ColumnThread,
	}
	err = reader.Scan(ctx, query, func(b *trace.Batch) error {
		isCollective := memo(&b.Name, kernelclass.IsHostCollective)
		nameOf := memo(&b.Name, l.operatorName)
		for row, kind := range b.Kind {
			if kind == trace.Annotation && !isCollective(row) {
				continue
			}
			isRange := isCollective(row) && !strings.Contains(b.Name.At(row), "::shm_")
			span := hostSpan{b.Start[row], b.Start[row] + b.Duration[row], b.Thread[row], nameOf(row), !isRange}
			if isRange &&
				strings.HasSuffix(
					b.Name.At(row),
					":send",
				) { // Its range lasts until someone waits for it, which may be steps later.
				span.end = span.start
			}
			spans = append(spans, span)
		}
		return nil
	})
	return spans, err
}

func (l *loader) operatorName(text string) int32 {
	switch {
	case kernelclass.IsHostCollective(text):
		return l.name(nameKey{trace.Collective, text})
	case kernelclass.IsCollectiveWrapper(text):
		return None
	}
	return l.name(nameKey{trace.Kernel, text})
}

// selfTimes cuts one thread's operators into stretches of self time, and counts their calls. A collective stays whole.
func (l *loader) selfTimes(spans []hostSpan) (stretches []hostSpan) {
	slices.SortStableFunc(
		spans,
		func(a, b hostSpan) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end)) },
	)
	var open []hostSpan // outermost first
	var now int64       // All self time before this has been given out.
	runUntil := func(moment int64) {
		inner := open[len(open)-1]
		if moment > now && inner.name != None {
			stretches = append(stretches, hostSpan{start: now, end: moment, thread: inner.thread, name: inner.name})
		}
		now = max(now, moment)
	}
	closeEndedBy := func(moment int64) {
		for len(open) > 0 && open[len(open)-1].end <= moment {
			runUntil(open[len(open)-1].end)
			open = open[:len(open)-1]
		}
	}
	for _, s := range spans {
		closeEndedBy(s.start)
		if len(open) > 0 && l.isCollective(open[len(open)-1]) {
			continue
		}
		if s.name != None {
			l.Invocations[s.name]++
		}
		if !s.encloses {
			stretches = append(stretches, s)
			continue
		}
		if len(open) > 0 {
			runUntil(s.start)
			s.end = min(s.end, open[len(open)-1].end) // Rounding can make a child outlast its parent.
		}
		now = s.start
		open = append(open, s)
	}
	if len(open) > 0 {
		closeEndedBy(open[0].end)
	}
	return stretches
}

func (l *loader) isCollective(s hostSpan) bool {
	return s.name != None && l.Names[s.name].Kind == trace.Collective
}
