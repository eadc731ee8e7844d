package collectives

import (
	"maps"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// ClockShifts returns what to add to each worker's times so that its matched collectives end when its peers' do.
// It leaves out the workers whose clocks already agree, as far as the collectives can tell.
func ClockShifts(groups []*Group, workers []trace.Worker) map[int32]int64 {
	shifts := map[int32]int64{}
	// Workers with the same entry here have clocks that agree, once their shifts are added.
	// At first those are the workers of one process.
	clockOf := map[int32]int32{}
	for _, worker := range workers {
		clockOf[worker.ID] = timeline.HostWorker(worker)
	}
	for _, group := range groups {
		for _, m := range group.matches {
			first := m.series[0].worker.ID
			for i, series := range m.series {
				other := series.worker.ID
				keptClock, shiftedClock := clockOf[first], clockOf[other]
				if keptClock == shiftedClock {
					continue
				}
				shift := shifts[first] - shifts[other] - m.clockLead(i)
				for worker, clock := range clockOf {
					if clock == shiftedClock {
						clockOf[worker] = keptClock
						shifts[worker] += shift
					}
				}
			}
		}
	}
	maps.DeleteFunc(shifts, func(_ int32, shift int64) bool { return shift == 0 })
	return shifts
}

const (
	// clockLeadSamples bounds how many collectives a lead is measured on.
	clockLeadSamples = 1000
	// A lead counts only if it is over minLeadInDeviations median absolute deviations of the differences in the ends.
	minLeadInDeviations = 8
	// It must also be over minLead, since ranks leave a collective that far apart.
	minLead = 50 * time.Microsecond
	// Between workers that should already agree, only a gross error in a clock is corrected.
	minLeadOnSharedClock = 10 * time.Millisecond
)

// clockLead returns how far the clock of the i-th series is ahead of the first series' clock.
// It returns 0 if the ranks could well leave a collective that far apart.
func (m match) clockLead(i int) int64 {
	var differences []int64
	for k := 0; k < m.count(); k += m.count()/clockLeadSamples + 1 {
		differences = append(differences, m.end(i, k)-m.end(0, k))
	}
	lead := stats.Median(differences)
	deviations := stats.Map(differences, func(difference int64) int64 { return stats.Abs(difference - lead) })
	threshold := minLead
	if shouldShareClock(m.series[0].worker, m.series[i].worker) {
		threshold = minLeadOnSharedClock
	}
	if stats.Abs(lead) <= max(minLeadInDeviations*stats.Median(deviations), threshold.Nanoseconds()) {
		return 0
	}
	return lead
}

// shouldShareClock reports whether two workers are from one host or one file, or if the capture corrected a clock.
func shouldShareClock(a, b trace.Worker) bool {
	sameHost := a.Host != "" && a.Host == b.Host
	sameFile := a.File != "" && a.File == b.File
	return sameHost || sameFile || a.Clock != nil || b.Clock != nil
}
