package pipeline

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// Pool is the workers of one role, such as prefill or decode.
type Pool struct {
	Role *string `json:"role"`
	Utilization
	Hosts []Host `json:"hosts"`

	// hostGap compares the compute of the hosts that run the same stages. Its indexes are into Hosts.
	hostGap loadGap
}

// Host is a pool's workers on one machine.
type Host struct {
	Host *string `json:"host"`
	Utilization
}

// Utilization is the mean load of some workers.
type Utilization struct {
	Workers      int     `json:"workers"`
	BusyShare    float64 `json:"busy_share"`
	ComputeShare float64 `json:"compute_share"`
	// PeakShare is the busy share of the busiest pipeline stage among the workers.
	PeakShare float64 `json:"peak_share"`
}

func hostOf(l *workerLoad) string { return l.worker.Host }
func stageOf(l *workerLoad) int   { return layout.Stage(l.worker) }

// comparePools returns the utilization of each role, and the gap between the roles' peak shares.
// It returns no pools if there is nothing to compare, as with one role on one host.
func comparePools(loads []*workerLoad) ([]Pool, loadGap) {
	pools := []Pool{}
	loads = slices.DeleteFunc(slices.Clone(loads), func(l *workerLoad) bool {
		return l.isEmpty() && !l.worker.Device.Known()
	})
	active := slices.DeleteFunc(slices.Clone(loads), (*workerLoad).isEmpty)
	roles := stats.GroupBy(loads, func(l *workerLoad) string { return l.worker.Role })
	oneRoleOnOneHost := len(roles) == 1 && len(stats.GroupBy(loads, hostOf)) == 1
	if len(active) == 0 || oneRoleOnOneHost {
		return pools, loadGap{}
	}
	window := typicalWindow(active)
	var peakShares [][]float64
	for _, members := range roles {
		hosts := stats.GroupBy(members, hostOf)
		pool := Pool{
			Role:        format.NonEmpty(members[0].worker.Role),
			Utilization: window.utilization(members),
			hostGap:     window.widestHostGap(hosts),
		}
		for _, onHost := range hosts {
			pool.Hosts = append(pool.Hosts, Host{format.NonEmpty(hostOf(onHost[0])), window.utilization(onHost)})
		}
		pools = append(pools, pool)
		peakShares = append(peakShares, window.busiestStageShares(members))
	}
	return pools, testGap(peakShares)
}

// captureWindow is the time in which most workers were recorded.
type captureWindow struct {
	start, end int64
	sliceCount int
}

// typicalWindow returns the window from the workers' median start to their median end.
func typicalWindow(active []*workerLoad) captureWindow {
	starts := stats.Map(active, func(l *workerLoad) int64 { return l.start })
	// The ends are negated to get their upper median, so that of two workers the later end counts.
	negatedEnds := stats.Map(active, func(l *workerLoad) int64 { return -l.end })
	stepCounts := stats.Map(active, func(l *workerLoad) int { return l.stepCount })
	return captureWindow{
		start:      stats.Median(starts),
		end:        -stats.Median(negatedEnds),
		sliceCount: sliceCountFor(stats.Median(stepCounts)),
	}
}

// usesOwnSpan reports whether a worker is measured over its own span, and not over the window. That is so if it was
// imported, since its profiler had its own clock and start; if it lies outside the window; or if it is nearly as long.
func (w captureWindow) usesOwnSpan(l *workerLoad) bool {
	if l.worker.Format != "" {
		return true
	}
	const nearlyAsLong = 0.75
	isOutside := l.end <= w.start || l.start >= w.end
	isLong := float64(l.end-l.start) >= nearlyAsLong*float64(w.end-w.start)
	return !l.isEmpty() && (isOutside || isLong)
}

// shares returns the workers' mean share of work in each slice of time.
func (w captureWindow) shares(kind workKind, loads []*workerLoad) []float64 {
	return meanShares(loads, func(l *workerLoad) []float64 {
		if w.usesOwnSpan(l) {
			return l.sharesByTime(kind, l.start, l.end, w.sliceCount)
		}
		return l.sharesByTime(kind, w.start, w.end, w.sliceCount)
	})
}

// utilization returns the mean load of the workers over the window.
func (w captureWindow) utilization(loads []*workerLoad) Utilization {
	return Utilization{
		Workers:      len(loads),
		BusyShare:    stats.Mean(w.shares(busyTime, loads)),
		ComputeShare: stats.Mean(w.shares(computeTime, loads)),
		PeakShare:    stats.Mean(w.busiestStageShares(loads)),
	}
}

// busiestStageShares returns the busy share, in each slice of time, of the busiest pipeline stage among the workers.
func (w captureWindow) busiestStageShares(loads []*workerLoad) []float64 {
	byStage := stats.Map(stats.GroupBy(loads, stageOf), func(stage []*workerLoad) []float64 {
		return w.shares(busyTime, stage)
	})
	return byStage[testGap(byStage).busiest]
}

// widestHostGap returns the widest persistent gap in compute between hosts that run the same pipeline stages.
func (w captureWindow) widestHostGap(hosts [][]*workerLoad) (widest loadGap) {
	indexes := make([]int, len(hosts))
	for i := range indexes {
		indexes[i] = i
	}
	stagesOnHost := func(i int) string {
		stages := stats.Map(hosts[i], stageOf)
		slices.Sort(stages)
		return fmt.Sprint(slices.Compact(stages))
	}
	for _, peers := range stats.GroupBy(indexes, stagesOnHost) {
		gap := testGap(stats.Map(peers, func(i int) []float64 { return w.shares(computeTime, hosts[i]) }))
		if gap.persists && gap.size() > widest.size() {
			widest = gap
			widest.busiest = peers[gap.busiest]
			widest.idlest = peers[gap.idlest]
		}
	}
	return widest
}
