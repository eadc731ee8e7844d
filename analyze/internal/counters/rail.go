package counters

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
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

	skew, lifetimeSkew skewVerdict
	source             *source
	// traffic holds the running totals whose sum is the rail's traffic. It is nil if they could not be read.
	traffic []series
}

// newRail computes a rail's figures from one adapter's counters, or from those of each rank of an engine.
func newRail(sources []*source) *Rail {
	s := sources[0]
	r := &Rail{
		Host:              format.NonEmpty(s.worker.Host),
		Name:              s.Rail,
		Engine:            format.NonEmpty(s.reportingEngine()),
		NUMANode:          s.NUMANode,
		SentBytes:         s.series[counter.Sent].growthOrUnknown(),
		ReceivedBytes:     s.series[counter.Received].growthOrUnknown(),
		LinkDowns:         s.series[counter.LinkDowns].growthOrUnknown(),
		WaitTicks:         s.series[counter.Waits].growthOrUnknown(),
		CongestionNotices: s.series[counter.Congestion].growthOrUnknown(),
		Drops:             s.series[counter.Drops].growthOrUnknown(),
		Retries:           s.series[counter.Retries].growthOrUnknown(),
		Errors:            s.series[counter.Errors].growthOrUnknown(),
		LinkBitsPerSecond: roundOrUnknown(s.series[counter.LinkRate].orNil(series.latest)),
		source:            s,
	}
	if states := s.series[counter.Up]; len(states) > 0 {
		r.Up = new(states.latest() > 0)
	}
	switch {
	case s.selfReported:
		r.traffic = stats.Map(sources, func(rank *source) series { return rank.series[bytesBothWays] })
	case r.SentBytes.Known() && r.ReceivedBytes.Known():
		r.traffic = []series{s.series[counter.Sent], s.series[counter.Received]}
	default:
		return r
	}
	r.Bytes = trace.Some(roundToInt(stats.Sum(stats.Map(r.traffic, series.growth))))
	r.LifetimeBytes = trace.Some(roundToInt(r.lifetimeTraffic()))
	return r
}

// reportingEngine names the engine that counted a rail's traffic itself, or returns "" for an adapter's counters.
func (s *source) reportingEngine() string {
	if !s.selfReported {
		return ""
	}
	return cmp.Or(strings.TrimSpace(s.worker.Role+" "+s.worker.Replica), "engine")
}

// windowTraffic returns the bytes sent and received during the capture.
func (r *Rail) windowTraffic() float64 { return float64(r.Bytes.Or(0)) }

// lifetimeTraffic returns the bytes sent and received since the counters were last reset.
func (r *Rail) lifetimeTraffic() float64 { return stats.Sum(stats.Map(r.traffic, series.latest)) }

// trafficBetween returns the bytes sent and received in a range of time.
func (r *Rail) trafficBetween(from, to int64) float64 {
	return stats.Sum(stats.Map(r.traffic, func(s series) float64 { return s.growthBetween(from, to) }))
}

// linkRate returns the link's bits per second, or 0 if that is unknown.
func (r *Rail) linkRate() int64 { return r.LinkBitsPerSecond.Or(0) }

// idleBytesPerSecond returns the traffic below which the rail is only idling: 1 MB/s on a link of 400 Gb/s.
func (r *Rail) idleBytesPerSecond() float64 {
	const linkBitsPerIdleByte, minIdleRate = 400e3, 10e3
	return max(float64(r.linkRate())/linkBitsPerIdleByte, minIdleRate)
}

// isDown reports whether the link was down at the end of the capture. It is false if the state is unknown.
func (r *Rail) isDown() bool { return r.Up != nil && !*r.Up }

// linkFlapped reports whether the link was both up and down during the capture.
func (r *Rail) linkFlapped() bool {
	states := r.source.series[counter.Up]
	return r.LinkDowns.Or(0) > 0 || slices.ContainsFunc(states, func(p sample) bool {
		return p.value != states.latest()
	})
}

// linkRateFell reports whether the link is up, at a lower rate than it had earlier in the capture.
func (r *Rail) linkRateFell() bool {
	rates := r.source.series[counter.LinkRate]
	return len(rates) > 0 && !r.isDown() && rates.latest() < rates.peak()
}

// congestionSigns describes those of the rail's counters that show congestion.
// Each is weighed against the traffic, because a healthy fabric has a few of all.
func (r *Rail) congestionSigns() (signs []string) {
	const (
		assumedPacketBytes = 4096
		// The adapter counts data in words of 4 bytes. It may wait one tick for every 10 words that it sends.
		bytesPerWord     = 4
		wordsPerWaitTick = 10
		packetsPerNotice = 100
		packetsPerLoss   = 10_000
		// Smaller counts are noise, however little traffic there is.
		minWaitTicks = 100_000
		minNotices   = 100
		minLosses    = 10
	)
	packets := r.windowTraffic() / assumedPacketBytes
	sentWords := float64(r.SentBytes.Or(0)) / bytesPerWord
	ticks, notices, losses := r.WaitTicks.Or(0), r.CongestionNotices.Or(0), r.Drops.Or(0)+r.Retries.Or(0)
	if r.SentBytes.Known() && float64(ticks) >= max(minWaitTicks, sentWords/wordsPerWaitTick) {
		signs = append(signs, format.Count(ticks)+" ticks of waiting to send")
	}
	if r.Bytes.Known() && float64(notices) >= max(minNotices, packets/packetsPerNotice) {
		signs = append(signs, format.Count(notices)+" congestion notices")
	}
	if float64(losses) >= max(minLosses, packets/packetsPerLoss) {
		signs = append(signs, format.Count(losses)+" drops and retries")
	}
	return signs
}
