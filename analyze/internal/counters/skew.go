package counters

import (
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// skewVerdict says how a rail's traffic compares with that of the other rails of its kind.
type skewVerdict uint8

const (
	// balanced is also the verdict where there is nothing to compare with.
	balanced skewVerdict = iota
	// tooQuiet means that rails of this kind carry too little to judge.
	tooQuiet
	// burstOnly means that the rail is skewed in total, but not through most of the window.
	burstOnly
	overused
	unused
)

const (
	// A rail is overused from this ratio to the median rail, and unused up to that one.
	overusedRatio = 1.2
	unusedRatio   = 0.05

	// skewSlices is into how many slices the window is cut to see whether a skew lasts.
	skewSlices = 10
	// A slice holds few samples, so it only has to lean the same way as the whole.
	overusedRatioInSlice = 1.1
	unusedRatioInSlice   = 0.2

	// minLifetimeSeconds is how many seconds of idle traffic a lifetime total must exceed to mean anything.
	minLifetimeSeconds = 100
)

// activeRails leaves out the rails that carry next to nothing, which would make the rest look overused.
func activeRails(kind []*Rail, traffic func(*Rail) float64) []*Rail {
	// A rail is left out if it only idles and has under 5% of the busiest rail's traffic, or if it has under 0.1%.
	const idleDivisor, negligibleDivisor = 20, 1000
	busiest := slices.Max(stats.Map(kind, traffic))
	return slices.DeleteFunc(slices.Clone(kind), func(r *Rail) bool {
		return traffic(r) < min(busiest/idleDivisor, r.idleBytesPerSecond()) || traffic(r) < busiest/negligibleDivisor
	})
}

// judgeSkew sets each rail's rate and ratios, and the verdicts of the compute rails.
func (f *fabric) judgeSkew() {
	for _, r := range f.rails {
		if r.Bytes.Known() {
			r.BytesPerSecond = stats.KnownShare(r.windowTraffic(), f.seconds())
		}
	}
	compute, otherKinds := f.computeRails()
	if len(compute) == 0 {
		return
	}
	f.judgeWindowSkew(compute)
	judgeLifetimeSkew(compute)
	for _, kind := range otherKinds {
		f.judgeWindowSkew(kind)
		judgeLifetimeSkew(kind)
		for _, r := range kind { // Storage and management traffic need not be even, so these get ratios and no verdict.
			r.skew = balanced
			r.lifetimeSkew = balanced
		}
	}
}

// judgeWindowSkew sets the Ratio and the verdict of each rail of one kind, from the traffic during the capture.
func (f *fabric) judgeWindowSkew(kind []*Rail) {
	peers := activeRails(kind, (*Rail).windowTraffic)
	median := medianOf(peers, (*Rail).windowTraffic)
	for _, r := range kind {
		r.Ratio = stats.KnownShare(r.windowTraffic(), median)
		switch {
		case median == 0 || median < r.idleBytesPerSecond()*f.seconds():
			r.skew = tooQuiet
		case *r.Ratio >= overusedRatio:
			r.skew = f.confirmSkew(overused, r, peers)
		case *r.Ratio <= unusedRatio && len(kind) > 1:
			r.skew = f.confirmSkew(unused, r, peers)
		}
	}
}

// confirmSkew returns the verdict, which is overused or unused, if it lasts, and otherwise burstOnly. It must show in
// most of the slices that have traffic, and those must spread over half of the window. KV cache moves in bursts,
// so some slices may have no traffic.
func (f *fabric) confirmSkew(verdict skewVerdict, r *Rail, peers []*Rail) skewVerdict {
	sliceNS := f.durationNS() / skewSlices
	minSliceTraffic := r.idleBytesPerSecond() * f.seconds() / skewSlices / 2
	busySlices := 0
	var skewedSlices []int
	for slice := range skewSlices {
		start := f.window.Start + int64(slice)*sliceNS
		trafficInSlice := func(rail *Rail) float64 { return rail.trafficBetween(start, start+sliceNS) }
		own, median := trafficInSlice(r), medianOf(peers, trafficInSlice)
		if max(own, median) < minSliceTraffic {
			continue
		}
		busySlices++
		isSkewed := own >= overusedRatioInSlice*median
		if verdict == unused {
			isSkewed = own <= unusedRatioInSlice*median
		}
		if isSkewed {
			skewedSlices = append(skewedSlices, slice)
		}
	}
	if 2*len(skewedSlices) > busySlices && slices.Max(skewedSlices)-slices.Min(skewedSlices) >= skewSlices/2 {
		return verdict
	}
	return burstOnly
}

// judgeLifetimeSkew sets the LifetimeRatio and the lifetime verdict of each rail of one kind.
// The totals must have been skewed before the capture too, so that a burst during it does not count.
func judgeLifetimeSkew(kind []*Rail) {
	trafficBefore := func(r *Rail) float64 { return r.lifetimeTraffic() - r.windowTraffic() }
	peers := activeRails(kind, (*Rail).lifetimeTraffic)
	median, medianBefore := medianOf(peers, (*Rail).lifetimeTraffic), medianOf(peers, trafficBefore)
	for _, r := range kind {
		r.LifetimeRatio = stats.KnownShare(r.lifetimeTraffic(), median)
		switch {
		case medianBefore < minLifetimeSeconds*r.idleBytesPerSecond():
			r.lifetimeSkew = tooQuiet
		case *r.LifetimeRatio >= overusedRatio && trafficBefore(r) >= overusedRatio*medianBefore:
			r.lifetimeSkew = overused
		}
	}
}
