package counters

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// OtherCounter summarizes a counter for which the report has no figures of its own.
type OtherCounter struct {
	Worker  int32        `json:"worker"`
	Host    *string      `json:"host"`
	Name    string       `json:"name"`
	Unit    counter.Unit `json:"unit"`
	Kind    counter.Kind `json:"kind"`
	Samples int          `json:"samples"`
	Mean    float64      `json:"mean"`
	Peak    float64      `json:"peak"`
	Last    float64      `json:"last"`
	// Growth is nil unless the counter is a running total.
	Growth *float64 `json:"growth"`
}

// measureOtherCounters summarizes the counters that are not built in, sorted by worker and name. It leaves out
// another profiler's own tracks, which name no source, have no unit, and can number in the hundreds.
func measureOtherCounters(all []*rawSeries, workers map[int32]trace.Worker) (others []OtherCounter) {
	for _, s := range all {
		isImportedTrack := s.selfReported && workers[s.worker].Format != ""
		if s.BuiltIn || isImportedTrack {
			continue
		}
		s.samples.sortByTime()
		other := OtherCounter{
			Worker:  s.worker,
			Host:    format.NonEmpty(workers[s.worker].Host),
			Name:    s.name,
			Unit:    s.Unit,
			Kind:    s.Kind,
			Samples: len(s.samples),
			Mean:    s.samples.mean(),
			Peak:    s.samples.peak(),
			Last:    s.samples.latest(),
		}
		if s.Kind == counter.Total {
			other.Growth = new(s.samples.growth())
		}
		others = append(others, other)
	}
	slices.SortStableFunc(others, func(a, b OtherCounter) int {
		return cmp.Or(cmp.Compare(a.Worker, b.Worker), cmp.Compare(a.Name, b.Name))
	})
	return others
}
