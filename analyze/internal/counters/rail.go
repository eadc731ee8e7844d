package counters

import (
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// Rail is one RDMA port's traffic. docs/counters.md defines its fields.
type Rail struct {
	Host *string `json:"host"`
	Name string  `json:"name"`
	// Engine is set if an engine counted the traffic itself, and not the adapter.
	Engine *string `json:"engine"`

	Bytes          trace.Optional `json:"bytes"`
	BytesPerSecond *float64       `json:"bytes_per_second"`
	Ratio          *float64       `json:"ratio"`
	LifetimeBytes  trace.Optional `json:"lifetime_bytes"`
	LifetimeRatio  *float64       `json:"lifetime_ratio"`
	SentBytes      trace.Optional `json:"sent_bytes"`
	ReceivedBytes  trace.Optional `json:"received_bytes"`

	Up                *bool          `json:"up"`
	LinkBitsPerSecond trace.Optional `json:"link_bits_per_second"`
	NUMANode          trace.Optional `json:"numa_node"`

	LinkDowns         trace.Optional `json:"link_downs"`
	WaitTicks         trace.Optional `json:"wait_ticks"`
	CongestionNotices trace.Optional `json:"congestion_notices"`
	Drops             trace.Optional `json:"drops"`
	Retries           trace.Optional `json:"retries"`
	Errors            trace.Optional `json:"errors"`

	Skew, LifetimeSkew Skew `json:"-"`

	*subject `json:"-"`
	traffic  []series // whose sum it is
}

// Skew is the verdict on a ratio.
type Skew uint8

// The verdicts.
const (
	Even  Skew = iota // or there is nothing to compare it with
	Quiet             // its kind carry too little to judge
	Burst             // it is out of line in all, but not through most of the window
	Hot
	Starved
)

// newRail takes an adapter's counters, or those of an engine's ranks.
func newRail(parts []*subject) *Rail {
	s := parts[0]
	r := &Rail{Host: known(s.worker.Host), Name: s.Rail, NUMANode: s.NUMANode, subject: s}
	growth := func(measure counter.Measure) trace.Optional {
		if len(s.series[measure]) < 2 {
			return trace.Optional{}
		}
		return trace.Some(whole(s.series[measure].growth()))
	}
	r.SentBytes, r.ReceivedBytes, r.LinkDowns, r.WaitTicks = growth(
		counter.Sent,
	), growth(
		counter.Received,
	), growth(
		counter.LinkDowns,
	), growth(
		counter.Waits,
	)
	r.CongestionNotices, r.Drops, r.Retries, r.Errors = growth(
		counter.Congestion,
	), growth(
		counter.Drops,
	), growth(
		counter.Retries,
	), growth(
		counter.Errors,
	)
	r.LinkBitsPerSecond = count(s.series[counter.LinkRate].figure(series.latest))
	if len(s.series[counter.Up]) > 0 {
		r.Up = new(s.series[counter.Up].latest() > 0)
	}
	switch {
	case s.reported:
		r.traffic = stats.Map(parts, func(part *subject) series { return part.series[bothWays] })
	case r.SentBytes.Known() && r.ReceivedBytes.Known():
		r.traffic = []series{s.series[counter.Sent], s.series[counter.Received]}
	default:
		return r
	}
	r.Bytes, r.LifetimeBytes = trace.Some(
		whole(stats.Sum(stats.Map(r.traffic, series.growth))),
	), trace.Some(
		whole(r.lifetime()),
	)
	return r
}

// Holder is the worker on whose timeline its counters are.
func (r *Rail) Holder() int32 { return r.worker.ID }

func (r *Rail) bytes() float64    { return float64(r.Bytes.Or(0)) }
func (r *Rail) lifetime() float64 { return stats.Sum(stats.Map(r.traffic, series.latest)) }

func (r *Rail) bytesIn(from, to int64) float64 {
	return stats.Sum(stats.Map(r.traffic, func(s series) float64 { return s.growthIn(from, to) }))
}

// IsDown is false where the state is unknown.
func (r *Rail) IsDown() bool { return r.Up != nil && !*r.Up }

// IsSkewed reports whether its traffic is out of line through most of the window.
func (r *Rail) IsSkewed() bool { return r.Skew == Hot || r.Skew == Starved }

// Faltered reports whether its link was both up and down in the window.
func (r *Rail) Faltered() bool {
	states := r.series[counter.Up]
	return r.LinkDowns.Or(0) > 0 ||
		slices.ContainsFunc(states, func(p point) bool { return p.value != states.latest() })
}

// Slowed reports whether its link's rate fell in the window.
func (r *Rail) Slowed() bool {
	rates := r.series[counter.LinkRate]
	return len(rates) > 0 && !r.IsDown() && rates.latest() < rates.peak()
}

// packets is an estimate, for packets of 4 KiB.
func (r *Rail) packets() float64 { return r.bytes() / 4096 }

// Signs says which of a rail's counters show trouble.
type Signs struct{ Waits, Notices, Losses, Errors bool }

// Signs weighs each against the traffic, since a healthy fabric has a few of all.
func (r *Rail) Signs() Signs {
	exceeds := func(events int64, least int64, limit float64) bool {
		return events >= least && float64(events) >= limit
	}
	return Signs{
		Waits:   r.SentBytes.Known() && exceeds(r.WaitTicks.Or(0), 100_000, float64(r.SentBytes.Or(0))/4/10),
		Notices: r.Bytes.Known() && exceeds(r.CongestionNotices.Or(0), 100, r.packets()/100),
		Losses:  exceeds(r.Drops.Or(0)+r.Retries.Or(0), 10, r.packets()/10_000),
		Errors:  exceeds(r.Errors.Or(0), 10, 0),
	}
}
