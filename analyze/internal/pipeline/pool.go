package pipeline

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/internal/stats"
)

// Pool is the workers of one role.
type Pool struct {
	Role *string `json:"role"`
	Use
	Hosts []Host `json:"hosts"`

	// HostGap indexes Hosts, and compares the compute of those that hold the same stages.
	HostGap Gap `json:"-"`
}

// Host is a pool's workers on one machine.
type Host struct {
	Host *string `json:"host"`
	Use
}

// Use is the mean load of some workers. A pipeline counts as its busiest stage in PeakShare.
type Use struct {
	Workers      int     `json:"workers"`
	BusyShare    float64 `json:"busy_share"`
	ComputeShare float64 `json:"compute_share"`
	PeakShare    float64 `json:"peak_share"`
}

// Pools returns each role's load, and the gap between their peak shares. It is empty with nothing to compare.
func Pools(loads []*Load) (pools []Pool, gap Gap) {
	loads = slices.DeleteFunc(
		slices.Clone(loads),
		func(l *Load) bool { return l.last == l.first && !l.worker.Device.Known() },
	)
	roles := stats.GroupBy(loads, func(l *Load) string { return l.worker.Role })
	host := func(l *Load) string { return l.worker.Host }
	w, recorded := newWindow(loads)
	if !recorded || len(roles) == 1 && len(stats.GroupBy(loads, host)) == 1 {
		return []Pool{}, gap
	}
	var peaks [][]float64
	for _, members := range roles {
		pool := Pool{Role: known(members[0].worker.Role), Use: w.use(members)}
		hosts := stats.GroupBy(members, host)
		for _, some := range hosts {
			pool.Hosts = append(pool.Hosts, Host{known(host(some[0])), w.use(some)})
		}
		pool.HostGap = w.hostGap(hosts)
		pools, peaks = append(pools, pool), append(peaks, w.peak(members))
	}
	return pools, gapOf(peaks)
}

func known(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// window is when most workers were recorded.
type window struct {
	from, to int64
	slices   int
}

func newWindow(loads []*Load) (window, bool) {
	active := slices.DeleteFunc(slices.Clone(loads), func(l *Load) bool { return l.last == l.first })
	firsts, lasts := stats.Map(
		active,
		func(l *Load) int64 { return l.first },
	), stats.Map(
		active,
		func(l *Load) int64 { return -l.last },
	)
	return window{
			stats.Median(firsts),
			-stats.Median(lasts),
			slicesFor(stats.Median(stats.Map(active, func(l *Load) int { return l.steps }))),
		}, len(
			active,
		) > 0
}

// sharesOf judges an imported worker on its own span, since its profiler had its own clock and its own start.
func (w window) sharesOf(of measure) func(*Load) []float64 {
	return func(l *Load) []float64 {
		if l.worker.Format != "" ||
			l.last > l.first && (l.last <= w.from || l.first >= w.to || (l.last-l.first)*4 >= (w.to-w.from)*3) {
			return l.shares(of, l.first, l.last, w.slices)
		}
		return l.shares(of, w.from, w.to, w.slices)
	}
}

func (w window) use(loads []*Load) Use {
	return Use{
		len(loads),
		stats.Mean(meanShares(loads, w.sharesOf(busy))),
		stats.Mean(meanShares(loads, w.sharesOf(compute))),
		stats.Mean(w.peak(loads)),
	}
}

func (w window) peak(loads []*Load) []float64 {
	stages := stats.Map(
		stats.GroupBy(loads, func(l *Load) int { return layout.Stage(l.worker) }),
		func(some []*Load) []float64 {
			return meanShares(some, w.sharesOf(busy))
		},
	)
	return stages[gapOf(stages).Busiest]
}

func (w window) hostGap(hosts [][]*Load) (widest Gap) {
	indexes := make([]int, len(hosts))
	for i := range indexes {
		indexes[i] = i
	}
	stagesOn := func(i int) string {
		return fmt.Sprint(
			slices.Compact(
				slices.Sorted(slices.Values(stats.Map(hosts[i], func(l *Load) int { return layout.Stage(l.worker) }))),
			),
		)
	}
	for _, alike := range stats.GroupBy(indexes, stagesOn) {
		gap := gapOf(stats.Map(alike, func(i int) []float64 { return meanShares(hosts[i], w.sharesOf(compute)) }))
		if gap.Persists && gap.Size() > widest.Size() {
			widest, widest.Busiest, widest.Idlest = gap, alike[gap.Busiest], alike[gap.Idlest]
		}
	}
	return widest
}
