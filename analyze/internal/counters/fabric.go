package counters

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// fabric is the rails of one host, or those whose traffic one engine counts itself.
type fabric struct {
	name  string
	rails []*Rail
	// window runs from the first sample of any rail to the last.
	window analyzer.Interval
	// gpusWithoutRail are the host's GPUs that have no working rail on their own NUMA node.
	gpusWithoutRail []counter.Place
}

// measureFabrics groups the rails into fabrics, and compares the rails within each.
func measureFabrics(sources []*source, gpus []*GPU) (fabrics []*fabric) {
	// An engine may publish its own counts in a sysfs directory too. If that was sampled, they would count twice.
	isDuplicate := func(s *source) bool {
		return s.selfReported && slices.ContainsFunc(sources, func(other *source) bool {
			return !other.selfReported && other.worker.Host == s.worker.Host && other.Rail == s.Rail
		})
	}
	distinct := slices.DeleteFunc(slices.Clone(sources), isDuplicate)
	fabricKey := func(s *source) [2]string { return [2]string{s.worker.Host, s.reportingEngine()} }
	for _, members := range stats.GroupBy(distinct, fabricKey) {
		f := newFabric(members)
		f.judgeSkew()
		f.findGPUsWithoutRail(gpus)
		fabrics = append(fabrics, f)
	}
	return fabrics
}

// newFabric names the fabric of one host or one engine, builds its rails, and finds the time that their samples span.
func newFabric(sources []*source) *fabric {
	f := &fabric{
		name:   cmp.Or(sources[0].worker.Host, "the host"),
		window: analyzer.Interval{Start: math.MaxInt64, End: math.MinInt64},
	}
	engine := sources[0].reportingEngine()
	if engine != "" {
		f.name += " (" + engine + ")"
	}
	for _, ofRail := range stats.GroupBy(sources, func(s *source) string { return s.Rail }) {
		if engine == "" { // An engine's ranks each count their own part, but agents all see the same adapter.
			ofRail = []*source{withMostSamples(ofRail)}
		}
		f.rails = append(f.rails, newRail(ofRail))
		for _, s := range ofRail {
			for _, samples := range s.series {
				f.window.Start = min(f.window.Start, samples.span().Start)
				f.window.End = max(f.window.End, samples.span().End)
			}
		}
	}
	return f
}

// railsOf returns the rails of all the fabrics.
func railsOf(fabrics []*fabric) []*Rail {
	rails := []*Rail{}
	for _, f := range fabrics {
		rails = append(rails, f.rails...)
	}
	return rails
}

// durationNS and seconds return the length of the window in which the rails were sampled.
func (f *fabric) durationNS() int64 { return f.window.End - f.window.Start }
func (f *fabric) seconds() float64  { return float64(f.durationNS()) / 1e9 }

// railsWhere returns the rails that meet a condition.
func (f *fabric) railsWhere(condition func(*Rail) bool) []*Rail {
	return slices.DeleteFunc(slices.Clone(f.rails), func(r *Rail) bool { return !condition(r) })
}

// interpolatedMedian returns the middle value, the mean of the middle two, or 0 if there are no values.
// Unlike stats.Median it lies between two rails, so that neither of a pair is the standard for the other.
func interpolatedMedian(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// medianOf returns the median of a quantity over some rails.
func medianOf(rails []*Rail, quantity func(*Rail) float64) float64 {
	return interpolatedMedian(stats.Map(rails, quantity))
}

// railsByKind groups the rails by link rate, link layer and adapter model. A host's storage and management ports often
// have the same rate as its compute rails. It leaves out rails that were ever down, or whose traffic is unknown.
func (f *fabric) railsByKind() [][]*Rail {
	type kind struct {
		bitsPerSecond    int64
		linkLayer, model string
	}
	working := f.railsWhere(func(r *Rail) bool { return !r.isDown() && !r.linkFlapped() && r.traffic != nil })
	return stats.GroupBy(working, func(r *Rail) kind { return kind{r.linkRate(), r.source.LinkLayer, r.source.Model} })
}

// mainKind returns the kind of rail that is taken to carry the model's traffic:
// the most numerous, then the fastest, then the most used. It returns nil if no rail works.
func (f *fabric) mainKind() []*Rail {
	kinds := f.railsByKind()
	if len(kinds) == 0 {
		return nil
	}
	return slices.MaxFunc(kinds, func(a, b []*Rail) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a[0].linkRate(), b[0].linkRate()),
			cmp.Compare(medianOf(a, (*Rail).lifetimeTraffic), medianOf(b, (*Rail).lifetimeTraffic)))
	})
}

// computeRails returns the rails that carry the model's traffic, and the other kinds. Compute rails can be of several
// models, as after a replacement, so a kind joins the main one if it has the same link and has carried about as much.
func (f *fabric) computeRails() (compute []*Rail, otherKinds [][]*Rail) {
	const maxTrafficRatio = 2
	main := f.mainKind()
	mainTraffic := medianOf(main, (*Rail).lifetimeTraffic)
	for _, kind := range f.railsByKind() {
		sameLink := kind[0].LinkBitsPerSecond == main[0].LinkBitsPerSecond &&
			kind[0].source.LinkLayer == main[0].source.LinkLayer
		traffic := stats.Map(kind, (*Rail).lifetimeTraffic)
		similarUse := slices.Min(traffic) >= mainTraffic/maxTrafficRatio &&
			interpolatedMedian(traffic) <= mainTraffic*maxTrafficRatio
		if kind[0] == main[0] || sameLink && similarUse {
			compute = append(compute, kind...)
		} else {
			otherKinds = append(otherKinds, kind)
		}
	}
	return compute, otherKinds
}

// mainLinkRate returns the bits per second of the main kind of rail, or 0.
func (f *fabric) mainLinkRate() int64 {
	if main := f.mainKind(); len(main) > 0 {
		return main[0].linkRate()
	}
	return 0
}

// isQuiet reports whether there is too little traffic to judge its skew.
func (f *fabric) isQuiet() bool {
	main := f.mainKind()
	return len(main) > 0 && main[0].skew == tooQuiet
}

// wasInUse reports whether a rail has carried more in its lifetime than a spare port would.
func (f *fabric) wasInUse(r *Rail) bool {
	const spareTrafficDivisor = 100 // A spare port carries under 1% of what a compute rail does.
	spareLimit := medianOf(f.mainKind(), (*Rail).lifetimeTraffic) / spareTrafficDivisor
	return r.traffic != nil && r.lifetimeTraffic() >= max(minLifetimeSeconds*r.idleBytesPerSecond(), spareLimit)
}

// isDegraded reports whether a compute rail's link runs below its proper rate.
// A slower adapter of another kind, such as a management port, is not degraded.
func (f *fabric) isDegraded(r *Rail) bool {
	const (
		// minRelativeUse is how much of a compute rail's traffic it must carry, after allowing for its lower rate.
		minRelativeUse = 0.5
		// minRateWithoutModel requires a rail of unknown model to be within a step or two of the others' rate.
		minRateWithoutModel = 0.25
	)
	if r.linkRateFell() {
		return true
	}
	compute, _ := f.computeRails()
	isSlower := r.linkRate() > 0 && r.linkRate() < f.mainLinkRate()
	if r.isDown() || !isSlower || r.source.LinkLayer != compute[0].source.LinkLayer {
		return false
	}
	models := stats.Map(compute, func(other *Rail) string { return other.source.Model })
	models = slices.DeleteFunc(models, func(model string) bool { return model == "" })
	hasModel := r.source.Model != ""
	if hasModel && len(models) > 0 && !slices.Contains(models, r.source.Model) {
		return false
	}
	relativeRate := float64(r.linkRate()) / float64(f.mainLinkRate())
	isUsedAlike := func(traffic func(*Rail) float64) bool {
		return traffic(r) >= minRelativeUse*relativeRate*medianOf(compute, traffic)
	}
	if f.isQuiet() {
		return hasModel && f.wasInUse(r) && isUsedAlike((*Rail).lifetimeTraffic)
	}
	return isUsedAlike((*Rail).windowTraffic) && (hasModel || relativeRate >= minRateWithoutModel)
}

// findGPUsWithoutRail sets gpusWithoutRail. It leaves that empty unless the NUMA node of every usable rail is known.
func (f *fabric) findGPUsWithoutRail(sampledGPUs []*GPU) {
	host := f.rails[0].source.worker
	var gpus []counter.Place
	_ = json.Unmarshal(host.Details[counter.GPUsDetail], &gpus) // A container may hide the PCI bus, and so this list.
	if len(gpus) == 0 {
		for _, g := range sampledGPUs {
			if g.source.worker.Host == host.Host {
				gpus = append(gpus, g.source.Place)
			}
		}
	}
	usable := f.railsWhere(func(r *Rail) bool {
		isSlowerKind := r.LinkBitsPerSecond.Known() && r.linkRate() < f.mainLinkRate() && !f.isDegraded(r)
		return !r.isDown() && !isSlowerKind
	})
	nodes := stats.Map(usable, func(r *Rail) trace.Optional { return r.NUMANode })
	if len(nodes) == 0 || slices.Contains(nodes, trace.Optional{}) {
		return
	}
	f.gpusWithoutRail = slices.DeleteFunc(gpus, func(gpu counter.Place) bool {
		return !gpu.NUMANode.Known() || slices.Contains(nodes, gpu.NUMANode)
	})
}
