package importer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// A directory may hold the profiles of several runs, whose collectives must not be matched with each other. But files
// whose times do not overlap may also be of one run, on hosts whose clocks differ. This file tells the two apart.

// maxUsualClockSkew is the largest gap between the ranks of one run that is not worth a warning.
const maxUsualClockSkew = time.Minute

// timeGroup is the workers of inputs whose times overlap.
type timeGroup struct {
	workers    []*trace.Worker
	start, end int64
}

// run is the workers that were recorded together. It is made of one or more timeGroups.
type run struct {
	timeGroup
	// workerByKey finds a worker by its ranks or by its device. lookupKeys returns the keys.
	workerByKey map[string]*trace.Worker
}

// labelRuns splits the workers into runs, lets the formats infer ranks within each, and makes each run a replica
// if there are several.
func (t *importTask) labelRuns(w *trace.Writer) {
	runs, gaps := splitIntoRuns(t.groupByTime(w.Workers()))
	var descriptions []string
	for i, r := range runs {
		for _, format := range formats {
			if format.InferRanks != nil {
				format.InferRanks(r.workers)
			}
		}
		name := fmt.Sprint("run ", i+1)
		for _, worker := range r.workers {
			if len(runs) > 1 {
				worker.Replica = strings.TrimSpace(name + " " + worker.Replica)
			}
			w.SetWorker(*worker)
		}
		descriptions = append(descriptions, name+" is "+r.listFiles())
	}
	if len(runs) > 1 {
		t.warn(w, trace.Warning{
			ID: severalRuns,
			Message: fmt.Sprintf("the inputs are %d runs, recorded at different times: %s",
				len(runs), listSome(descriptions, "; ")),
			Advice: "They are kept apart as replicas, but totals add them up. " +
				"Give one run at a time, or compare two with `kernelight diff`.",
		})
	}
	if len(gaps) > 0 {
		id := clockGap
		if runs[0].start < importkit.EpochFloor { // Clocks that count from each host's boot always differ.
			id = trace.SkippedInput
		}
		t.warn(w, trace.Warning{
			ID:      id,
			Message: listSome(gaps, "; ") + "; they count as ranks of one run whose clocks differ",
			Advice:  "If they are two runs, give them one at a time.",
		})
	}
}

// groupByTime groups the workers of sources whose times overlap, and returns the groups in time order. It leaves out
// Kernelight's own traces, which keep their labels, and untimed workers, which were measured apart from any run.
func (t *importTask) groupByTime(workers []trace.Worker) []timeGroup {
	workersOfSource := map[*input][]*trace.Worker{}
	for i, worker := range workers {
		if in := t.sourceOf(worker.ID); !worker.Untimed && !in.isTrace {
			workersOfSource[in] = append(workersOfSource[in], &workers[i])
		}
	}
	byStart := func(a, b *input) int { return cmp.Compare(a.target.Start, b.target.Start) }
	var groups []timeGroup
	for _, in := range slices.SortedStableFunc(slices.Values(t.sources), byStart) {
		own := workersOfSource[in]
		if in.target.Events == 0 || own == nil {
			continue
		}
		if len(groups) == 0 || in.target.Start > groups[len(groups)-1].end {
			groups = append(groups, timeGroup{start: in.target.Start, end: in.target.End})
		}
		group := &groups[len(groups)-1]
		group.workers = append(group.workers, own...)
		group.end = max(group.end, in.target.End)
	}
	return groups
}

// splitIntoRuns starts a new run at each gap between groups that the hosts' clocks cannot explain. It also returns
// a description of each unusually long gap that it has put down to the clocks.
func splitIntoRuns(groups []timeGroup) (runs []*run, gaps []string) {
	var current *run
	for _, group := range groups {
		if current == nil || current.conflictsWith(group) {
			current = &run{timeGroup: timeGroup{start: group.start}, workerByKey: map[string]*trace.Worker{}}
			runs = append(runs, current)
		} else if gap := time.Duration(group.start - current.end); gap > maxUsualClockSkew {
			earlier, later := current.workers[len(current.workers)-1], group.workers[0]
			gap = gap.Round(time.Second)
			gaps = append(gaps, fmt.Sprintf("%s begins %s after %s ends", later.File, gap, earlier.File))
		}
		current.add(group)
	}
	return runs, gaps
}

// add appends a later group to the run.
func (r *run) add(group timeGroup) {
	r.workers = append(r.workers, group.workers...)
	r.end = group.end
	for _, worker := range group.workers {
		for _, key := range lookupKeys(worker) {
			r.workerByKey[key] = worker
		}
	}
}

// lookupKeys returns one key for a worker's ranks and one for its device.
func lookupKeys(w *trace.Worker) []string {
	return []string{fmt.Sprintln("rank", w.Rank, w.Ranks), fmt.Sprintln("device", w.Host, w.Device, w.Rank.Known())}
}

// conflictsWith reports whether a later group must belong to another run. To bound the work, each of its workers is
// compared only with those that have its ranks or its device, and with a sample of the others.
func (r *run) conflictsWith(later timeGroup) bool {
	const sampleSize = 64
	sample := r.workers[:min(sampleSize, len(r.workers))]
	for _, worker := range later.workers {
		conflicts := func(earlier *trace.Worker) bool { return earlier != nil && areOfDifferentRuns(earlier, worker) }
		for _, key := range lookupKeys(worker) {
			if conflicts(r.workerByKey[key]) {
				return true
			}
		}
		if slices.ContainsFunc(sample, conflicts) {
			return true
		}
	}
	return false
}

// areOfDifferentRuns reports whether two workers whose times do not overlap were recorded in different runs, as
// opposed to one run with different clocks.
func areOfDifferentRuns(a, b *trace.Worker) bool {
	worldSizesDiffer := a.WorldSize.Known() && b.WorldSize.Known() && a.WorldSize != b.WorldSize
	hostsDiffer := a.Host != "" && b.Host != "" && a.Host != b.Host
	switch {
	case profilerOf(a) != profilerOf(b), worldSizesDiffer:
		return true
	case hostsDiffer && a.Rank != b.Rank:
		return false
	case hasAnyRank(a) && hasAnyRank(b):
		return a.Rank == b.Rank && maps.Equal(a.Ranks, b.Ranks)
	case hasAnyRank(a) && b.DeviceType == "", hasAnyRank(b) && a.DeviceType == "":
		return false // The one with no device is an engine's frontend.
	}
	shareHost := a.Host != "" && a.Host == b.Host
	devicesDiffer := a.Device.Known() && b.Device.Known() && a.Device != b.Device
	return shareHost || !devicesDiffer
}

// profilerOf returns the first word of a worker's format, such as "nsys".
func profilerOf(w *trace.Worker) string {
	profiler, _, _ := strings.Cut(w.Format, "-")
	return profiler
}

func hasAnyRank(w *trace.Worker) bool { return w.Rank.Known() || w.Ranks != nil }

// listFiles names the first few of the run's files, for a message.
func (r *run) listFiles() string {
	var files []string
	for _, worker := range r.workers {
		files = append(files, worker.File)
	}
	return listSome(slices.Compact(files), ", ")
}
