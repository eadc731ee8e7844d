package page

import (
	"cmp"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
)

func (b *builder) rails() section {
	t := table{
		Note: "A ratio is a rail's traffic over the median of its host's rails.",
		Head: head("host|rail||rate|ratio|lifetime ratio|link|errors"),
	}
	var most float64
	for _, r := range b.report.Rails {
		most = max(most, orZero(r.BytesPerSecond))
	}
	for _, r := range b.report.Rails {
		traffic := bar{"compute", "traffic", share(orZero(r.BytesPerSecond), most)}
		if r.IsSkewed() {
			traffic.Class, t.Key = "hot", []bar{{Class: "hot", Label: "out of line through most of the window"}}
		}
		link := optional(
			r.LinkBitsPerSecond,
			func(bits int64) string { return format.Scaled(float64(bits), "b/s", "kb/s", "Mb/s", "Gb/s") },
		)
		if r.IsDown() {
			link = "down"
		}
		host := strings.TrimSpace(orZero(r.Host) + " " + orZero(r.Engine))
		t.Rows = append(t.Rows, figures(
			[]cell{name(cmp.Or(host, unknown)), name(r.Name), chart(traffic)},
			known(
				r.BytesPerSecond,
				speed,
			),
			known(r.Ratio, decimal),
			known(r.LifetimeRatio, decimal),
			link,
			optional(r.Errors, count),
		))
	}
	return section{ID: "rails", Title: "Rails", Tables: []table{t}}
}

func (b *builder) counters() section {
	whole := func(unit string, scale float64) func(float64) string {
		return func(value float64) string { return english.Sprintf("%.0f %s", value/scale, unit) }
	}
	gpus := table{Title: "GPUs", Head: head("host|GPU||busy|SM|tensor|DRAM|peak memory|clock|power|throttled")}
	for _, g := range b.report.GPUs {
		gpus.Rows = append(
			gpus.Rows,
			figures(
				[]cell{
					name(known(g.Host, asIs)),
					name(g.Index.String() + " " + orZero(g.Name)),
					gauge(g.Utilization, "busy"),
				},
				known(
					g.Utilization,
					percent,
				),
				known(g.SMActivity, percent),
				known(g.TensorActivity, percent),
				known(g.DRAMActivity, percent),
				optional(g.PeakMemoryBytes, size),
				known(
					g.SMClockHertz,
					whole("MHz", 1e6),
				),
				known(g.PowerWatts, whole("W", 1)),
				known(g.ThrottledShare, percent),
			),
		)
	}
	engines := table{Title: "Engines", Head: head("engine||KV cache|peak|running|queued|preempted|cache hits")}
	for _, e := range b.report.Engines {
		label := cmp.Or(b.labels[e.Worker], orZero(e.Address), orZero(e.Host))
		engines.Rows = append(
			engines.Rows,
			figures(
				[]cell{name(label), gauge(e.KVUsage, "KV cache in use")},
				known(e.KVUsage, percent),
				known(e.PeakKVUsage, percent),
				known(
					e.Running,
					decimal,
				),
				known(e.Queued, decimal),
				optional(e.Preemptions, count),
				known(e.CacheHitShare, percent),
			),
		)
	}
	return section{ID: "counters", Title: "Counters", Tables: []table{gpus, engines}}
}

func gauge(used *float64, label string) cell {
	if used == nil {
		return chart()
	}
	return chart(bar{"compute", label, *used}, bar{"idle", "the rest", 1 - *used})
}
