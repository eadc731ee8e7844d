package analyze

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// lostWorkerWarnings are the ids of a trace's warnings that say that a whole worker may be absent.
var lostWorkerWarnings = []string{"unreadable-input", "missing-ranks", "host-not-recorded", "worker-not-recorded"}

// maxNamedRanks keeps a list of missing ranks to a line.
const maxNamedRanks = 8

// census says which of an engine's ranks take part in its matched collectives.
type census struct {
	sizeRecorded bool
	// size is the world size, or else one more than the highest rank.
	size    int64
	missing int64
	named   []string // the first of the missing ranks
}

// worldsOf parts an engine's workers into the sets within which ranks count from 0.
// A worker with no recorded rank gets the one in its file's name.
func worldsOf(engine []trace.Worker) [][]trace.Worker {
	type world struct {
		size  trace.Optional
		stage int
	}
	worldOf := map[int32]world{}
	ranked := slices.Clone(engine)
	for i, w := range engine {
		worldOf[w.ID] = world{size: w.WorldSize}
		number, kind := layout.RankByName(w)
		if kind != "" {
			ranked[i].Rank = trace.Some(int64(number))
		}
		if kind == "tp" { // SGLang's numbers run on across the data-parallel ranks of attention, so only stages part them.
			worldOf[w.ID] = world{stage: layout.Stage(w)}
			ranked[i].WorldSize = trace.Optional{}
		}
	}
	return stats.GroupBy(ranked, func(w trace.Worker) world { return worldOf[w.ID] })
}

// missingRanksOf names the ranks of which a trace has no events, or returns "".
func missingRanksOf(reader *trace.Reader) string {
	hasEvents := map[int32]bool{}
	for _, extent := range reader.Extents() {
		hasEvents[extent.Worker] = true
	}
	var missing []string
	for _, engine := range layout.Engines(ranksOf(reader)) {
		for _, world := range worldsOf(engine) {
			if c := takeCensus(world, hasEvents); c.missing > 0 && c.missing < c.size {
				missing = append(missing, c.String())
			}
		}
	}
	return format.List(missing)
}

// takeCensus counts nothing as missing if a worker has no rank. A rank counts as
// missing if it has no matched collectives, as when its file was cut short.
func takeCensus(workers []trace.Worker, matched map[int32]bool) (c census) {
	if slices.ContainsFunc(workers, func(w trace.Worker) bool { return matched[w.ID] && !w.Rank.Known() }) {
		return c
	}
	copies := map[int64]int{}
	replicas := 1 // Replicas with no labels are taken together, and each rank then comes once for each.
	for _, w := range workers {
		c.sizeRecorded = c.sizeRecorded || w.WorldSize.Known()
		c.size = max(c.size, w.WorldSize.Or(0), w.Rank.Or(0)+1)
		if matched[w.ID] {
			copies[w.Rank.Or(0)]++
		}
	}
	for _, count := range copies {
		if c.sizeRecorded {
			replicas = max(replicas, count)
		}
	}
	c.missing = c.size
	for rank, count := range copies {
		if rank >= 0 && count >= replicas {
			c.missing--
		}
	}
	for rank := int64(0); rank < c.size && len(c.named) < maxNamedRanks; rank++ {
		if copies[rank] < replicas {
			c.named = append(c.named, fmt.Sprint(rank))
		}
	}
	return c
}

// String names the missing ranks, as in "ranks 2 and 5".
func (c census) String() string {
	names := c.named
	if more := c.missing - int64(len(names)); more > 0 {
		names = append(slices.Clip(names), format.Count(more)+" more")
	}
	if c.missing == 1 {
		return "rank " + names[0]
	}
	return "ranks " + format.List(names)
}

// markIncompleteGroups finds the groups of one engine that may lack members, and returns what each lacks.
func markIncompleteGroups(
	engine []trace.Worker,
	groups []*CollectiveGroup,
	lostWorker bool,
) map[*CollectiveGroup]string {
	groups = slices.DeleteFunc(slices.Clone(groups), func(g *CollectiveGroup) bool { return g.Matched == 0 })
	matched := map[int32]bool{}
	for _, g := range groups {
		for _, id := range g.Workers {
			matched[id] = true
		}
	}
	censusOf := map[int32]census{}
	for _, world := range worldsOf(engine) {
		c := takeCensus(world, matched)
		for _, w := range world {
			censusOf[w.ID] = c
		}
	}
	lacks := map[*CollectiveGroup]string{}
	for _, g := range groups {
		lack := lackOf(g, censusOf[g.Workers[0]], lostWorker)
		if lack != "" {
			g.MarkIncomplete()
			lacks[g] = lack
		}
	}
	return lacks
}

// lackOf says what a group may lack, as a clause, or returns "".
func lackOf(g *CollectiveGroup, c census, lostWorker bool) string {
	size := g.RecordedSize()
	switch {
	case size > 0 && size <= len(g.Workers), c.sizeRecorded && c.size <= int64(len(g.Workers)):
		return ""
	case c.missing > 0 && !c.sizeRecorded:
		return fmt.Sprintf("the trace lacks the collectives of %s", c)
	case c.missing > 0:
		return fmt.Sprintf("the trace has %d of %d ranks, and lacks the collectives of %s", c.size-c.missing, c.size, c)
	case size > 0:
		return fmt.Sprintf("the trace has %d of the group's %d ranks", len(g.Workers), size)
	case lostWorker && !c.sizeRecorded:
		return "a file or a worker was left out of the trace, and may be a rank of the group"
	}
	return ""
}

func mayLackWorkers(reader *trace.Reader) bool {
	return slices.ContainsFunc(reader.Warnings(), func(w trace.Warning) bool {
		return slices.Contains(lostWorkerWarnings, w.ID)
	})
}

// mayLackLastStage reports whether the world size leaves room for a stage after the last one in the trace.
func (s *study) mayLackLastStage(p layout.Pipeline) bool {
	last := p.Stages[len(p.Stages)-1][0]
	if !last.WorldSize.Known() || !last.Rank.Known() || len(p.Stages) < 2 {
		return s.lostWorker
	}
	first := p.Stages[0][0]
	ranksPerStage := (last.Rank.Or(0) - first.Rank.Or(0)) / int64(layout.Stage(last)-layout.Stage(first))
	if ranksPerStage <= 0 {
		return s.lostWorker
	}
	nextStage := (last.Rank.Or(0)/ranksPerStage + 1) * ranksPerStage
	// The ranks that follow may be another data-parallel replica's.
	followed := slices.ContainsFunc(s.workers, func(w *studied) bool {
		isPeer := w.worker.Role == last.Role && w.worker.WorldSize == last.WorldSize
		return isPeer && w.worker.Rank.Or(-1) >= nextStage && layout.Stage(w.worker) <= layout.Stage(last)
	})
	return nextStage < last.WorldSize.Or(0) && !followed
}

// missingRankFindings keeps little waiting from being taken for balance, when the straggler may not be in the trace.
func (s *study) missingRankFindings() []finding.Finding {
	found := finding.Finding{
		ID: "missing-ranks", Severity: finding.Info,
		Advice: "Give every rank's file, or attach to them all.",
	}
	told := map[string]bool{}
	for _, g := range s.groups {
		lack := s.lacks[g]
		if lack == "" || told[lack] {
			continue
		}
		told[lack] = true
		member := s.byID[g.Workers[0]]
		evidence := finding.Evidence{Worker: new(int64(member.Worker))}
		if len(found.Evidence) == 0 {
			found.Summary = "The straggler may not be in the trace: " + lack + "."
			evidence.Text = fmt.Sprintf(
				"In the group of %s, waiting for a missing rank counts as transfer.",
				member.Label,
			)
		} else {
			evidence.Text = fmt.Sprintf("Also, for the group of %s, %s.", member.Label, lack)
		}
		found.Evidence = append(found.Evidence, evidence)
	}
	if len(found.Evidence) == 0 {
		return nil
	}
	return []finding.Finding{found}
}

// Culprit names the worker that a group waits for most, and says so if the group is incomplete.
// It is "" if no worker can be named.
func (r *Report) Culprit(g *CollectiveGroup) string {
	// On shared cores some rank is always the latest, so only one that is steadily late is named.
	if !g.SlowestWorker.Known() || r.HostOnly && !g.SlowestIsSteadilyLate() {
		return ""
	}
	label := r.labels[int32(g.SlowestWorker.Or(0))]
	if g.Incomplete {
		return fmt.Sprintf("%s, of the %d in the trace", label, len(g.Workers))
	}
	return label
}
