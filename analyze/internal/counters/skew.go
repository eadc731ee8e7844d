package counters

import (
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

const (
	hotRatio     = 1.2
	starvedRatio = 0.05
	// A part of the window holds few samples, so it need only lean the same way.
	hotInPart     = 1.1
	starvedInPart = 0.2
	parts         = 10

	leastLifetimeSeconds = 100
)

// leastRate is the traffic, in bytes a second, below which a rail only idles: 1 MB on a link of 400 Gb/s.
func leastRate(r *Rail) float64 { return max(float64(r.LinkBitsPerSecond.Or(0))/400e3, 10e3) }

// median is the mean of the middle two, where there is no middle one.
func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// active leaves out the rails that carry next to nothing, which would otherwise make the rest look hot.
func active(kind []*Rail, amount func(*Rail) float64) []*Rail {
	most := slices.Max(stats.Map(kind, amount))
	return slices.DeleteFunc(slices.Clone(kind), func(r *Rail) bool {
		return amount(r) < min(most/20, leastRate(r)) || amount(r) < most/1000
	})
}

func (f *Fabric) compare() {
	for _, r := range f.Rails {
		if r.Bytes.Known() {
			r.BytesPerSecond = stats.KnownShare(r.bytes(), f.seconds())
		}
	}
	compute, others := f.splitByUse()
	if len(compute) == 0 {
		return
	}
	f.compareWindow(compute)
	compareLifetime(compute)
	for _, kind := range others {
		f.compareWindow(kind)
		compareLifetime(kind)
		for _, r := range kind { // Storage and management traffic need not be even, so these get ratios and no verdict.
			r.Skew, r.LifetimeSkew = Even, Even
		}
	}
}

func (f *Fabric) compareWindow(kind []*Rail) {
	peers := active(kind, (*Rail).bytes)
	usual := median(stats.Map(peers, (*Rail).bytes))
	for _, r := range kind {
		r.Ratio = stats.KnownShare(r.bytes(), usual)
		switch {
		case usual == 0 || usual < leastRate(r)*f.seconds():
			r.Skew = Quiet
		case *r.Ratio >= hotRatio:
			r.Skew = f.ifItLasts(Hot, r, peers, func(own, usual float64) bool { return own >= hotInPart*usual })
		case *r.Ratio <= starvedRatio && len(kind) > 1:
			r.Skew = f.ifItLasts(Starved, r, peers, func(own, usual float64) bool { return own <= starvedInPart*usual })
		}
	}
}

// ifItLasts asks that the skew show in most of those parts of the window which have traffic,
// and that they spread over most of it. KV moves in spurts, so some parts may have none.
func (f *Fabric) ifItLasts(skew Skew, r *Rail, peers []*Rail, shows func(own, usual float64) bool) Skew {
	var busy int
	var skewed []int
	for part := range parts {
		length := (f.End - f.Start) / parts
		inPart := func(r *Rail) float64 { return r.bytesIn(f.Start+int64(part)*length, f.Start+int64(part+1)*length) }
		own, usual := inPart(r), median(stats.Map(peers, inPart))
		if max(own, usual) < leastRate(r)*f.seconds()/parts/2 {
			continue
		}
		busy++
		if shows(own, usual) {
			skewed = append(skewed, part)
		}
	}
	if 2*len(skewed) > busy && skewed[len(skewed)-1]-skewed[0] >= parts/2 {
		return skew
	}
	return Burst
}

// compareLifetime judges the totals as they stood before the window too, so that a burst in it does not count.
func compareLifetime(kind []*Rail) {
	before := func(r *Rail) float64 { return r.lifetime() - r.bytes() }
	peers := active(kind, (*Rail).lifetime)
	usual, usualBefore := median(stats.Map(peers, (*Rail).lifetime)), median(stats.Map(peers, before))
	for _, r := range kind {
		r.LifetimeRatio = stats.KnownShare(r.lifetime(), usual)
		switch {
		case usualBefore < leastLifetimeSeconds*leastRate(r):
			r.LifetimeSkew = Quiet
		case *r.LifetimeRatio >= hotRatio && before(r) >= hotRatio*usualBefore:
			r.LifetimeSkew = Hot
		}
	}
}
