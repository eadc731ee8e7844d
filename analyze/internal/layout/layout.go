// Package layout works out from workers' labels which of them serve together.
package layout

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Seat is a worker's place in its engine, which no other worker of that engine
// has. It is "" if the worker does not say.
func Seat(w trace.Worker) string {
	if !w.Rank.Known() && len(w.Ranks) == 0 {
		return ""
	}
	seat := fmt.Sprint(w.Rank, w.Ranks)
	if w.SharesProcessWith.Known() && timeline.HostWorker(w) != w.ID {
		seat += " " + w.Device.String()
	}
	return seat
}

// Stage returns a worker's pipeline stage, or -1.
func Stage(w trace.Worker) int {
	if stage, ok := w.Ranks["pp"]; ok {
		return stage
	}
	return -1
}

// HasTwins reports whether two workers have one seat, and so are of two engines.
func HasTwins(workers []trace.Worker) bool {
	return slices.ContainsFunc(
		stats.GroupBy(workers, Seat),
		func(same []trace.Worker) bool { return len(same) > 1 && Seat(same[0]) != "" },
	)
}

// Engines parts the workers as far as their labels allow. A part may still hold several engines.
func Engines(workers []trace.Worker) (engines [][]trace.Worker) {
	for _, pool := range stats.GroupBy(workers, func(w trace.Worker) string { return w.Role }) {
		replicas := stats.GroupBy(pool, func(w trace.Worker) string { return w.Replica })
		if spansHosts(pool, replicas) {
			replicas = [][]trace.Worker{pool}
		}
		for _, replica := range replicas {
			engines = append(engines, partTwins(replica)...)
		}
	}
	return engines
}

// spansHosts sees one engine whose hosts were each taken for a replica, for want of a rendezvous address.
func spansHosts(pool []trace.Worker, replicas [][]trace.Worker) bool {
	host := func(w trace.Worker) string { return w.Host }
	return !HasTwins(pool) && len(stats.GroupBy(pool, host)) == len(replicas) &&
		!slices.ContainsFunc(replicas, func(replica []trace.Worker) bool {
			isWhole := replica[0].WorldSize.Known() && replica[0].WorldSize.Or(0) <= int64(len(replica))
			return len(stats.GroupBy(replica, host)) > 1 || Seat(replica[0]) == "" || isWhole
		})
}

var ranksInFileName = regexp.MustCompile(`(-TP-\d|dp\d+_pp\d|rank.?\d).*`)

// whereabouts are what may tell twins apart.
var whereabouts = []func(trace.Worker) string{
	func(w trace.Worker) string { return w.Host },
	func(w trace.Worker) string { return w.Host + " " + w.Container },
	func(w trace.Worker) string { return path.Dir(w.File) },
	func(w trace.Worker) string { return ranksInFileName.ReplaceAllString(w.File, "") },
}

// partTwins accepts a division whose parts all have the same seats. Any other may cut an engine in two.
func partTwins(workers []trace.Worker) [][]trace.Worker {
	if HasTwins(workers) {
		seats := len(stats.GroupBy(workers, Seat))
		for _, where := range whereabouts {
			parts := stats.GroupBy(workers, where)
			if !slices.ContainsFunc(
				parts,
				func(part []trace.Worker) bool { return len(part) != seats || HasTwins(part) },
			) {
				return parts
			}
		}
	}
	return [][]trace.Worker{workers}
}

// Pipeline is the workers through which one batch passes.
type Pipeline struct {
	Name   string
	Stages [][]trace.Worker // in order; the trace may lack some
}

// Pipelines returns those that have a stage past the first, since engines call a lone stage 0 too.
func Pipelines(workers []trace.Worker) (pipelines []Pipeline) {
	staged := slices.DeleteFunc(slices.Clone(workers), func(w trace.Worker) bool { return Stage(w) < 0 })
	for _, engine := range Engines(staged) {
		for _, replica := range stats.GroupBy(engine, func(w trace.Worker) int { return w.Ranks["dp"] }) {
			for _, members := range partByOrder(replica) {
				byStage := map[int][]trace.Worker{}
				for _, w := range members {
					byStage[Stage(w)] = append(byStage[Stage(w)], w)
				}
				if numbers := slices.Sorted(maps.Keys(byStage)); numbers[len(numbers)-1] > 0 {
					pipelines = append(
						pipelines,
						Pipeline{Stages: stats.Map(numbers, func(n int) []trace.Worker { return byStage[n] })},
					)
				}
			}
		}
	}
	name(pipelines)
	return pipelines
}

// partByOrder is the last resort: a worker whose place is taken belongs to the next pipeline.
func partByOrder(workers []trace.Worker) [][]trace.Worker {
	type turn struct {
		worker trace.Worker
		number int
	}
	taken := map[string]int{}
	turns := stats.Map(workers, func(w trace.Worker) turn {
		place := Seat(w)
		if _, known := w.Ranks["tp"]; known {
			place = fmt.Sprint(w.Ranks)
		} else if !w.Rank.Known() && w.Device.Known() {
			place += w.Device.String()
		}
		taken[place]++
		return turn{w, taken[place]}
	})
	return stats.Map(stats.GroupBy(turns, func(t turn) int { return t.number }), func(part []turn) []trace.Worker {
		return stats.Map(part, func(t turn) trace.Worker { return t.worker })
	})
}

func name(pipelines []Pipeline) {
	all := make([]*Pipeline, len(pipelines))
	for i := range pipelines {
		first := pipelines[i].Stages[0][0]
		all[i], pipelines[i].Name = &pipelines[i], cmp.Or(strings.TrimSpace(first.Role+" "+first.Replica), "pipeline")
	}
	for _, namesakes := range stats.GroupBy(all, func(p *Pipeline) string { return p.Name }) {
		host := func(p *Pipeline) string { return p.Stages[0][0].Host }
		hostsTell := len(stats.GroupBy(namesakes, host)) == len(namesakes)
		for i, p := range namesakes {
			switch {
			case len(namesakes) == 1:
			case hostsTell && host(p) != "":
				p.Name += " " + host(p)
			default:
				p.Name += fmt.Sprint(" ", i)
			}
		}
	}
}
