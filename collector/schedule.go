package collector

import (
	"time"

	"github.com/kernelight/kernelight/trace"
)

// DemandTime is how long a worker that is recorded on demand records, each time.
const DemandTime = 3 * time.Second

// Schedule says when a Watch records kernels. The zero value records CUDA workers
// on demand, since CUPTI's CPU use grows in a long capture, and other workers always.
type Schedule struct {
	Always bool `json:"always,omitempty"`
	Never  bool `json:"never,omitempty"`
	// Burst, if set, is how long it records in each Period. One begins at StartNS.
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
	into := (time.Duration(moment.UnixNano()-s.StartNS)%s.Period + s.Period) % s.Period
	if into < s.Burst {
		return true, moment.Add(-into)
	}
	return false, moment.Add(s.Burst - into)
}

// next is At for how long it stays so.
func (s Schedule) next(moment time.Time) (on bool, left time.Duration) {
	switch on, since := s.At(moment); {
	case since.IsZero():
		return on, 1 << 62
	case on:
		return on, s.Burst - moment.Sub(since)
	default:
		return on, s.Period - s.Burst - moment.Sub(since)
	}
}
