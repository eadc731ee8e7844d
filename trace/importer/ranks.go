package importer

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// checkRanks warns of ranks that are there twice, that have no events, or that seem to be missing.
func (j *job) checkRanks(w *trace.Writer) {
	j.warnOfRepeatedRanks(w)
	ranks := slices.DeleteFunc(w.Workers(), func(worker trace.Worker) bool {
		in := j.sourceOf(worker.ID)
		return !worker.Rank.Known() || in.isTrace || in.isExport // Our own were checked when they were made.
	})
	j.warnOfEmptyRanks(w, ranks)
	warnOfGaps(w, ranks)
}

// warnOfRepeatedRanks takes two processes with one rank to be two replicas. Otherwise their events may overlap.
func (j *job) warnOfRepeatedRanks(w *trace.Writer) {
	var replicas, repeats []string
	first := map[string]trace.Worker{}
	for _, worker := range w.Workers() {
		name := "rank " + worker.Rank.String()
		if !worker.Rank.Known() {
			if !worker.PID.Known() || !j.sourceOf(worker.ID).isExport { // Two exports may be of ranges that overlap.
				continue
			}
			name = "process " + worker.PID.String()
		}
		key := fmt.Sprintln(worker.Host, worker.Role, worker.Replica, name, worker.Ranks, worker.Device)
		other, repeated := first[key]
		if !repeated {
			first[key] = worker
			continue
		}
		in, otherIn := j.sourceOf(worker.ID), j.sourceOf(other.ID)
		text := fmt.Sprintf("%s and %s are both %s", otherIn.Name, in.Name, name)
		switch {
		case in == otherIn:
		case worker.PID.Known() && other.PID.Known() && worker.PID != other.PID:
			replicas = append(replicas, text)
		default:
			repeats = append(repeats, text)
		}
	}
	if len(replicas) > 0 {
		j.Note("note: " + someOf(replicas, "; ") + "; they are different processes, and count as different workers")
	}
	if len(repeats) > 0 {
		w.Warn(trace.Warning{
			ID:      "repeated-rank",
			Message: someOf(repeats, "; ") + "; their events differ, so they count as different workers",
			Advice: "If they are two replicas, the totals are right. " +
				"If they are two profiles of one process, give only one.",
		})
	}
}

func (j *job) warnOfEmptyRanks(w *trace.Writer, ranks []trace.Worker) {
	isEmpty := func(worker trace.Worker) bool { return j.sourceOf(worker.ID).target.Events == 0 }
	var files []string
	for _, worker := range ranks {
		if isEmpty(worker) {
			files = append(files, fmt.Sprintf("%s (rank %s)", j.sourceOf(worker.ID).Path, worker.Rank))
		}
	}
	if len(files) > 0 && len(files) < len(ranks) {
		w.Warn(trace.Warning{
			ID:      "unreadable-input",
			Message: "there are no events in " + someOf(files, ", ") + ", though other ranks have some",
			Advice:  "Unless that rank was idle, the totals lack it and another may be blamed for it. Record it again.",
		})
	}
}

// warnOfGaps speaks for formats that give no world size. People also choose to profile only some ranks.
func warnOfGaps(w *trace.Writer, ranks []trace.Worker) {
	byReplica := map[string][]int64{}
	for _, worker := range ranks {
		if !worker.WorldSize.Known() {
			byReplica[worker.Replica] = append(byReplica[worker.Replica], worker.Rank.Or(0))
		}
	}
	var gaps []string
	for _, replica := range slices.Sorted(maps.Keys(byReplica)) {
		present := slices.Sorted(slices.Values(byReplica[replica]))
		for i := 1; i < len(present); i++ {
			first, last := present[i-1]+1, present[i]-1
			if first == last {
				gaps = append(gaps, fmt.Sprint(first))
			} else if first < last {
				gaps = append(gaps, fmt.Sprintf("%d to %d", first, last))
			}
		}
	}
	if len(gaps) > 0 {
		w.Warn(trace.Warning{
			ID:      trace.SkippedInput,
			Message: "no input holds rank " + someOf(gaps, ", ") + ", between those that were read",
			Advice:  "Add the files of all ranks to find a straggler.",
		})
	}
}
