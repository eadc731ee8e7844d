package collector

import (
	"time"

	"github.com/kernelight/kernelight/trace"
)

// DemandTime is how long an on-demand worker records at each demand.
const DemandTime = 3 * time.Second

// Schedule says when a watch records kernels. The zero value records CUDA workers on demand, because CUPTI's use of
// the CPU grows in a long capture, and records other workers always.
type Schedule struct {
	Always bool `json:"always,omitempty"`
	Never  bool `json:"never,omitempty"`
	// Burst, if set, is how long kernels are recorded in each Period. One period begins at StartNS.
	Burst   time.Duration `json:"burst_ns,omitempty"`
	Period  time.Duration `json:"period_ns,omitempty"`
	StartNS int64         `json:"start_ns,omitempty"`
}

// IsOnDemand reports whether a worker is recorded only on demand.
func (s Schedule) IsOnDemand(w trace.Worker) bool {
	isDefault := !s.Always && !s.Never && s.Burst <= 0
	return isDefault && w.Versions["cuda_driver"] != ""
}

// At reports whether kernels are recorded at a moment, and since when that has been so. The time
// is zero if it never changes. At does not apply to the workers that are recorded on demand.
func (s Schedule) At(moment time.Time) (on bool, since time.Time) {
	if s.Never || s.Burst <= 0 || s.Burst >= s.Period {
		return !s.Never, time.Time{}
	}
	// The second remainder makes it positive before StartNS.
	intoPeriod := (time.Duration(moment.UnixNano()-s.StartNS)%s.Period + s.Period) % s.Period
	if intoPeriod < s.Burst {
		return true, moment.Add(-intoPeriod)
	}
	return false, moment.Add(s.Burst - intoPeriod)
}

// remainingAt reports whether kernels are recorded at a moment, and for how much longer that stays so.
func (s Schedule) remainingAt(moment time.Time) (on bool, remaining time.Duration) {
	const forever = 1 << 62 // It can still be added to a time without overflow.
	on, since := s.At(moment)
	switch {
	case since.IsZero():
		return on, forever
	case on:
		return on, s.Burst - moment.Sub(since)
	}
	return on, s.Period - s.Burst - moment.Sub(since)
}
