package layout

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// maxNamedRanks keeps a list of missing ranks to one line.
const maxNamedRanks = 8

// RankCoverage says how many ranks of one world are present. A world is a set of workers whose ranks count from 0.
type RankCoverage struct {
	// Size is the world size if SizeRecorded is set, and otherwise one more than the highest rank.
	Size         int64
	SizeRecorded bool
	Missing      int64

	firstMissing []string
}

// Worlds splits an engine's workers into the sets within which ranks count from 0.
// In the result, a worker with no recorded rank has the one that its file's name implies.
func Worlds(engine []trace.Worker) [][]trace.Worker {
	type worldKey struct {
		size  trace.Optional
		stage int
	}
	keys := map[int32]worldKey{}
	ranked := slices.Clone(engine)
	for i, w := range engine {
		keys[w.ID] = worldKey{size: w.WorldSize}
		number, kind := impliedRank(w)
		if kind != "" {
			ranked[i].Rank = trace.Some(int64(number))
		}
		if kind == "tp" {
			// SGLang's numbers continue across the data parallel ranks of attention, and restart only at each stage.
			keys[w.ID] = worldKey{stage: Stage(w)}
			ranked[i].WorldSize = trace.Optional{}
		}
	}
	return stats.GroupBy(ranked, func(w trace.Worker) worldKey { return keys[w.ID] })
}

// Coverage counts the ranks of a world that no present worker has. The map says by id which workers count as
// present. If a present worker has no rank, nothing can be counted and the result is the zero value.
func Coverage(world []trace.Worker, present map[int32]bool) (c RankCoverage) {
	if slices.ContainsFunc(world, func(w trace.Worker) bool { return present[w.ID] && !w.Rank.Known() }) {
		return c
	}
	copies := map[int64]int{}
	for _, w := range world {
		c.SizeRecorded = c.SizeRecorded || w.WorldSize.Known()
		c.Size = max(c.Size, w.WorldSize.Or(0), w.Rank.Or(0)+1)
		if present[w.ID] {
			copies[w.Rank.Or(0)]++
		}
	}
	// Replicas that have no labels share one world, and each rank must then appear once for each replica.
	replicas := 1
	if c.SizeRecorded {
		for _, count := range copies {
			replicas = max(replicas, count)
		}
	}
	c.Missing = c.Size
	for rank, count := range copies {
		if rank >= 0 && count >= replicas {
			c.Missing--
		}
	}
	for rank := int64(0); rank < c.Size && len(c.firstMissing) < maxNamedRanks; rank++ {
		if copies[rank] < replicas {
			c.firstMissing = append(c.firstMissing, fmt.Sprint(rank))
		}
	}
	return c
}

// MissingText names the missing ranks, as in "ranks 2 and 5". At least one rank must be missing.
func (c RankCoverage) MissingText() string {
	names := c.firstMissing
	if more := c.Missing - int64(len(names)); more > 0 {
		names = append(slices.Clip(names), format.Count(more)+" more")
	}
	if c.Missing == 1 {
		return "rank " + names[0]
	}
	return "ranks " + format.List(names)
}

// MissingRanks names the ranks of which a trace has no events, or returns "" if there are none.
func MissingRanks(reader *trace.Reader) string {
	hasEvents := map[int32]bool{}
	for _, extent := range reader.Extents() {
		hasEvents[extent.Worker] = true
	}
	var missing []string
	for _, engine := range EngineInstances(Ranks(reader)) {
		for _, world := range Worlds(engine) {
			coverage := Coverage(world, hasEvents)
			if coverage.Missing > 0 && coverage.Missing < coverage.Size {
				missing = append(missing, coverage.MissingText())
			}
		}
	}
	return format.List(missing)
}

// omittedWorkerWarnings are the ids of the warnings that say that a whole worker may be absent from a trace.
// Other packages report them, and a trace stores them as text.
var omittedWorkerWarnings = []string{
	"unreadable-input", "host-not-recorded", finding.MissingRanks, finding.WorkerNotRecorded,
}

// MayLackWorkers reports whether a file, a host or a worker was left out when the trace was made.
func MayLackWorkers(reader *trace.Reader) bool {
	return slices.ContainsFunc(reader.Warnings(), func(w trace.Warning) bool {
		return slices.Contains(omittedWorkerWarnings, w.ID)
	})
}
