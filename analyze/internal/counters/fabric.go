package counters

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace/counter"
)

// Fabric is the rails of one host, or those that one engine counts itself.
type Fabric struct {
	Name  string
	Rails []*Rail
	Span
	// Stranded are the host's GPUs that have no working rail on their own NUMA node.
	Stranded []counter.Place
}

func measureFabrics(rails []*subject, gpus []*GPU) (fabrics []*Fabric) {
	// An engine's own counts repeat those of a folder that it keeps.
	rails = slices.DeleteFunc(slices.Clone(rails), func(s *subject) bool {
		return s.reported &&
			slices.ContainsFunc(
				rails,
				func(o *subject) bool { return !o.reported && o.worker.Host == s.worker.Host && o.Rail == s.Rail },
			)
	})
	for _, members := range stats.GroupBy(rails, func(s *subject) [2]string { return [2]string{s.worker.Host, s.engineName()} }) {
		f := &Fabric{Name: cmp.Or(members[0].worker.Host, "the host"), Span: Span{math.MaxInt64, math.MinInt64}}
		engine := members[0].engineName()
		if engine != "" {
			f.Name += " (" + engine + ")"
		}
		for _, parts := range stats.GroupBy(members, func(s *subject) string { return s.Rail }) {
			if engine == "" {
				parts = []*subject{fullest(parts)}
			}
			r := newRail(parts)
			r.Engine, f.Rails = known(engine), append(f.Rails, r)
			for _, part := range parts {
				for _, s := range part.series {
					f.Start, f.End = min(f.Start, s.first().at), max(f.End, s.last().at)
				}
			}
		}
		f.compare()
		f.findStranded(gpus)
		fabrics = append(fabrics, f)
	}
	return fabrics
}

func (s *subject) engineName() string {
	if !s.reported {
		return ""
	}
	return cmp.Or(strings.TrimSpace(s.worker.Role+" "+s.worker.Replica), "engine")
}

func (f *Fabric) seconds() float64 { return float64(f.End-f.Start) / 1e9 }

// working returns the rails that were up throughout, and whose traffic is known.
func (f *Fabric) working() []*Rail {
	return slices.DeleteFunc(
		slices.Clone(f.Rails),
		func(r *Rail) bool { return r.IsDown() || r.Faltered() || r.traffic == nil },
	)
}

// kinds parts the working rails by link rate, link layer and adapter model. A host's storage and
// management ports often have the rate of its compute rails, and differ from them only in the others.
func (f *Fabric) kinds() [][]*Rail {
	type kind struct {
		bitsPerSecond    int64
		linkLayer, model string
	}
	return stats.GroupBy(
		f.working(),
		func(r *Rail) kind { return kind{r.LinkBitsPerSecond.Or(0), r.LinkLayer, r.Model} },
	)
}

// usual returns the kind that is taken for the compute rails: the commonest, then the fastest, then the most used.
func (f *Fabric) usual() []*Rail {
	kinds := f.kinds()
	if len(kinds) == 0 {
		return nil
	}
	lifetime := func(kind []*Rail) float64 { return median(stats.Map(kind, (*Rail).lifetime)) }
	return slices.MaxFunc(kinds, func(a, b []*Rail) int {
		return cmp.Or(
			cmp.Compare(len(a), len(b)),
			cmp.Compare(a[0].LinkBitsPerSecond.Or(0), b[0].LinkBitsPerSecond.Or(0)),
			cmp.Compare(lifetime(a), lifetime(b)),
		)
	})
}

// splitByUse returns the compute rails, and the other kinds. Compute rails can be of several models, as after a
// replacement, so a kind joins them if it has their link and its rails have carried about as much.
func (f *Fabric) splitByUse() (compute []*Rail, others [][]*Rail) {
	const similarUse = 2 // the factor within which lifetime traffic must agree
	usual := f.usual()
	usualBytes := median(stats.Map(usual, (*Rail).lifetime))
	for _, kind := range f.kinds() {
		bytes := median(stats.Map(kind, (*Rail).lifetime))
		sameLink := kind[0].LinkBitsPerSecond == usual[0].LinkBitsPerSecond && kind[0].LinkLayer == usual[0].LinkLayer
		leastUsed := slices.Min(stats.Map(kind, (*Rail).lifetime))
		if kind[0] == usual[0] || sameLink && leastUsed >= usualBytes/similarUse && bytes <= usualBytes*similarUse {
			compute = append(compute, kind...)
		} else {
			others = append(others, kind)
		}
	}
	return compute, others
}

// UsualLink returns the commonest link rate, or 0.
func (f *Fabric) UsualLink() int64 {
	if usual := f.usual(); len(usual) > 0 {
		return usual[0].LinkBitsPerSecond.Or(0)
	}
	return 0
}

// IsQuiet reports whether there is too little traffic to judge its skew.
func (f *Fabric) IsQuiet() bool {
	usual := f.usual()
	return len(usual) > 0 && usual[0].Skew == Quiet
}

// UsedToWork reports whether a rail has carried more than a spare port would.
func (f *Fabric) UsedToWork(r *Rail) bool {
	usual := f.usual()
	return r.traffic != nil &&
		r.lifetime() >= max(leastLifetimeSeconds*leastRate(r), median(stats.Map(usual, (*Rail).lifetime))/100)
}

// IsSlow tells a rail whose link has trained down from an adapter of another kind.
func (f *Fabric) IsSlow(r *Rail) bool {
	usual, _ := f.splitByUse()
	link := r.LinkBitsPerSecond.Or(0)
	models := slices.DeleteFunc(
		stats.Map(usual, func(r *Rail) string { return r.Model }),
		func(model string) bool { return model == "" },
	)
	switch {
	case r.Slowed():
		return true
	case r.IsDown() || link == 0 || link >= f.UsualLink() || r.LinkLayer != usual[0].LinkLayer:
		return false
	case r.Model != "" && len(models) > 0 && !slices.Contains(models, r.Model):
		return false
	}
	// It must be used as they are, allowing for its rate. Without a model to go by, it must also be within a step or two of theirs.
	share := float64(link) / float64(f.UsualLink())
	usedAlike := func(amount func(*Rail) float64) bool { return amount(r) >= 0.5*share*median(stats.Map(usual, amount)) }
	if f.IsQuiet() {
		return r.Model != "" && f.UsedToWork(r) && usedAlike((*Rail).lifetime)
	}
	return usedAlike((*Rail).bytes) && (r.Model != "" || share >= 0.25)
}

func (f *Fabric) findStranded(gpus []*GPU) {
	holder := f.Rails[0].worker
	var places []counter.Place
	_ = json.Unmarshal(holder.Details[counter.GPUsDetail], &places)
	if len(places) == 0 { // a container may hide the bus
		for _, g := range gpus {
			if g.worker.Host == holder.Host {
				places = append(places, g.Place)
			}
		}
	}
	rails := slices.DeleteFunc(slices.Clone(f.Rails), func(r *Rail) bool {
		return r.IsDown() || r.LinkBitsPerSecond.Or(math.MaxInt64) < f.UsualLink() && !f.IsSlow(r)
	})
	if len(rails) == 0 || slices.ContainsFunc(rails, func(r *Rail) bool { return !r.NUMANode.Known() }) {
		return
	}
	f.Stranded = slices.DeleteFunc(places, func(gpu counter.Place) bool {
		return !gpu.NUMANode.Known() ||
			slices.ContainsFunc(rails, func(r *Rail) bool { return r.NUMANode == gpu.NUMANode })
	})
}
