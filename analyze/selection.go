package analyze

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// Selection chooses a part of a trace, by time, by worker and by phase. The zero value chooses all of it.
type Selection struct {
	// From and To choose the events that overlap the time from From until just before To. The events stay whole.
	From, To trace.Optional
	// Workers is nil to choose all workers.
	Workers []int32
	// Phase, if set, chooses the steps of one phase, as a Report counts them.
	Phase string
}

// HasWorker reports whether the selection includes a worker.
func (s Selection) HasWorker(id int32) bool {
	return s.Workers == nil || slices.Contains(s.Workers, id)
}

// Overlaps reports whether the selection's time range overlaps an interval.
// An interval of no length counts if it is inside the range.
func (s Selection) Overlaps(start, end int64) bool {
	from := s.From.Or(math.MinInt64)
	return start < s.To.Or(math.MaxInt64) && (end > from || start >= from)
}
