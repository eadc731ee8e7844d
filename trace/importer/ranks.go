package importer

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// checkRanks warns of ranks that appear twice, that have no events, or that seem to be missing.
func (t *importTask) checkRanks(w *trace.Writer) {
	t.warnOfRepeatedRanks(w)
	// Kernelight's own traces were checked when they were made.
	ranked := slices.DeleteFunc(w.Workers(), func(worker trace.Worker) bool {
		return !worker.Rank.Known() || t.sourceOf(worker.ID).isFromKernelight()
	})
	t.warnOfEmptyRanks(w, ranked)
	t.warnOfMissingRanks(w, ranked)
}

// warnOfRepeatedRanks warns if two inputs hold the same rank, since their events may overlap. If their pids differ
// they are taken to be two replicas, which gets only a note.
func (t *importTask) warnOfRepeatedRanks(w *trace.Writer) {
	var replicas, repeats []string
	firstByKey := map[string]trace.Worker{}
	for _, worker := range w.Workers() {
		in := t.sourceOf(worker.ID)
		var name string
		switch {
		case worker.Rank.Known():
			name = "rank " + worker.Rank.String()
		case worker.PID.Known() && in.isExport: // Two exports of one trace may cover ranges of time that overlap.
			name = "process " + worker.PID.String()
		default:
			continue
		}
		key := fmt.Sprintln(worker.Host, worker.Role, worker.Replica, name, worker.Ranks, worker.Device)
		first, isRepeated := firstByKey[key]
		if !isRepeated {
			firstByKey[key] = worker
			continue
		}
		firstInput := t.sourceOf(first.ID)
		description := fmt.Sprintf("%s and %s are both %s", firstInput.Name, in.Name, name)
		switch {
		case in == firstInput:
		case worker.PID.Known() && first.PID.Known() && worker.PID != first.PID:
			replicas = append(replicas, description)
		default:
			repeats = append(repeats, description)
		}
	}
	if len(replicas) > 0 {
		t.note("note: " + listSome(replicas, "; ") + "; they are different processes, and count as different workers")
	}
	if len(repeats) > 0 {
		t.warn(w, trace.Warning{
			ID:      repeatedRank,
			Message: listSome(repeats, "; ") + "; their events differ, so they count as different workers",
			Advice: "If they are two replicas, the totals are right. " +
				"If they are two profiles of one process, give only one.",
		})
	}
}

// warnOfEmptyRanks warns if the files of some ranks have no events, while those of others do.
func (t *importTask) warnOfEmptyRanks(w *trace.Writer, ranked []trace.Worker) {
	var empty []string
	for _, worker := range ranked {
		if in := t.sourceOf(worker.ID); in.target.Events == 0 {
			empty = append(empty, fmt.Sprintf("%s (rank %s)", in.Path, worker.Rank))
		}
	}
	if len(empty) > 0 && len(empty) < len(ranked) {
		t.warn(w, trace.Warning{
			ID:      unreadableInput,
			Message: "there are no events in " + listSome(empty, ", ") + ", though other ranks have some",
			Advice:  "Unless that rank was idle, the totals lack it and another may be blamed for it. Record it again.",
		})
	}
}

// warnOfMissingRanks reports the gaps between the ranks of formats that give no world size. The warning is a harmless
// one, because people also choose to profile only some ranks.
func (t *importTask) warnOfMissingRanks(w *trace.Writer, ranked []trace.Worker) {
	ranksByReplica := map[string][]int64{}
	for _, worker := range ranked {
		if !worker.WorldSize.Known() {
			ranksByReplica[worker.Replica] = append(ranksByReplica[worker.Replica], worker.Rank.Or(0))
		}
	}
	var gaps []string
	for _, replica := range slices.Sorted(maps.Keys(ranksByReplica)) {
		present := ranksByReplica[replica]
		slices.Sort(present)
		for i := 1; i < len(present); i++ {
			firstMissing, lastMissing := present[i-1]+1, present[i]-1
			if firstMissing == lastMissing {
				gaps = append(gaps, fmt.Sprint(firstMissing))
			} else if firstMissing < lastMissing {
				gaps = append(gaps, fmt.Sprintf("%d to %d", firstMissing, lastMissing))
			}
		}
	}
	if len(gaps) > 0 {
		t.warn(w, trace.Warning{
			ID:      trace.SkippedInput,
			Message: "no input holds rank " + listSome(gaps, ", ") + ", between those that were read",
			Advice:  "Add the files of all ranks to find a straggler.",
		})
	}
}
