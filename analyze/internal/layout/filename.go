package layout

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

func rankInPath(words string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(?:.*[^a-z])?(?:` + words + `)[-_=]?(?:rank[-_=]?)?(\d{1,4})(?:\D|$)`)
}

var ranksInPaths = map[string]*regexp.Regexp{
	"pp": rankInPath("pp|stage"),
	"tp": rankInPath("tp"),
	"dp": rankInPath("dp"),
}

// PlaceByPaths gives stages to workers whose files were named by a person, such as stage0.json.
// It takes all the names together, since in tp8_pp2.json the numbers are sizes; those are never 0.
func PlaceByPaths(workers []trace.Worker) []trace.Worker {
	stages := numbersIn(workers, "pp")
	if stages == nil || slices.Max(stages) == 0 ||
		slices.ContainsFunc(workers, func(w trace.Worker) bool { return len(w.Ranks) > 0 }) {
		return workers
	}
	for i := range workers {
		workers[i].Ranks = map[string]int{}
	}
	for kind := range ranksInPaths {
		for i, number := range numbersIn(workers, kind) {
			if number >= 0 {
				workers[i].Ranks[kind] = number
			}
		}
	}
	return workers
}

var rankInFileName = regexp.MustCompile(`(?i)(?:^|[^a-z])rank[-_=]?(\d{1,5})(?:\D|$)`)

// RankByName returns the number that a worker with no recorded rank has by its file's name, and what it counts.
// That is "rank", or "tp" for a rank within one stage of one replica, or "" if the name gives none.
func RankByName(w trace.Worker) (number int, kind string) {
	if w.Rank.Known() {
		return 0, ""
	}
	if tp, known := w.Ranks["tp"]; known {
		return tp, "tp"
	}
	match := rankInFileName.FindStringSubmatch(w.File)
	if match == nil {
		return 0, ""
	}
	number, _ = strconv.Atoi(match[1]) // It has five digits at most.
	return number, "rank"
}

// numbersIn has -1 for a path that gives none. It is nil unless they count from 0.
func numbersIn(workers []trace.Worker, kind string) []int {
	numbers := stats.Map(workers, func(w trace.Worker) int {
		match := ranksInPaths[kind].FindStringSubmatch(w.File)
		if match == nil {
			return -1
		}
		number, _ := strconv.Atoi(match[1]) // four digits at most
		return number
	})
	if !slices.Contains(numbers, 0) {
		return nil
	}
	return numbers
}
