package analyze

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// Selection is a part of a trace. Its zero value is all of it.
type Selection struct {
	// From and To keep, whole, the events that overlap [From, To).
	From, To trace.Optional
	Workers  []int32 // nil for all
	// Phase keeps the steps of one phase, as a Report counts them.
	Phase string
}

func (s Selection) hasWorker(id int32) bool {
	return s.Workers == nil || slices.Contains(s.Workers, id)
}

func (s Selection) hasTimes(start, end int64) bool {
	from := s.From.Or(math.MinInt64)
	return start < s.To.Or(math.MaxInt64) && (end > from || start >= from)
}

func (s Selection) hasEvent(e *timeline.Event, found steps.Found) bool {
	return s.hasTimes(e.Start, e.End) &&
		(s.Phase == "" || e.Step != timeline.None && found.Steps[e.Step].Phase == s.Phase)
}
