package layout

import (
	"slices"

	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// assignStagesFromPaths sets the pipeline, tensor and data parallel ranks of workers whose files a person named,
// such as stage0.json. It changes nothing unless the paths give several stages and no worker has such ranks already.
func assignStagesFromPaths(workers []trace.Worker) []trace.Worker {
	stages := ranksInPaths(workers, "pp")
	hasRanks := slices.ContainsFunc(workers, func(w trace.Worker) bool { return len(w.Ranks) > 0 })
	if stages == nil || slices.Max(stages) == 0 || hasRanks {
		return workers
	}
	for i := range workers {
		workers[i].Ranks = map[string]int{}
	}
	for _, dimension := range []string{"pp", "tp", "dp"} {
		for i, rank := range ranksInPaths(workers, dimension) {
			if rank >= 0 {
				workers[i].Ranks[dimension] = rank
			}
		}
	}
	return workers
}

// ranksInPaths returns each worker's rank in one dimension according to its path, or -1 if the path gives none.
// It returns nil unless some rank is 0, because in a name such as tp8_pp2.json the numbers are sizes.
func ranksInPaths(workers []trace.Worker, dimension string) []int {
	numbers := stats.Map(workers, func(w trace.Worker) int {
		if number, ok := engines.ParallelRankInPath(w.File, dimension); ok {
			return number
		}
		return -1
	})
	if !slices.Contains(numbers, 0) {
		return nil
	}
	return numbers
}

// impliedRank returns the rank that a worker has according to its file's name, if the trace records no global rank.
// The kind is "rank" for a global rank, "tp" for a rank within one stage of one replica, and "" if there is none.
func impliedRank(w trace.Worker) (number int, kind string) {
	if w.Rank.Known() {
		return 0, ""
	}
	if tp, hasTP := w.Ranks["tp"]; hasTP {
		return tp, "tp"
	}
	if rank, ok := engines.GlobalRankInPath(w.File); ok {
		return rank, "rank"
	}
	return 0, ""
}
