package importer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// recording is the workers of files whose times overlap.
type recording struct {
	workers     []*trace.Worker
	first, last int64
	// bySeat finds the workers of a run by their ranks, and by their devices.
	bySeat map[string]*trace.Worker
}

// recordingsOf leaves out Kernelight's own traces, whose labels stand, and kernels that were measured apart from any run.
func recordingsOf(targets []*intake.Target, workers []trace.Worker) (joined []recording) {
	byInput := map[int32][]*trace.Worker{}
	for i, w := range workers {
		if len(targets) > 0 && !w.Untimed {
			byInput[w.ID%targets[0].IDStride] = append(byInput[w.ID%targets[0].IDStride], &workers[i])
		}
	}
	for _, t := range slices.SortedStableFunc(slices.Values(targets), func(a, b *intake.Target) int { return cmp.Compare(a.First, b.First) }) {
		switch own, last := byInput[t.FirstID], len(joined)-1; {
		case t.Events == 0 || own == nil:
		case last >= 0 && t.First <= joined[last].last:
			joined[last].workers, joined[last].last = append(
				joined[last].workers,
				own...), max(
				joined[last].last,
				t.Last,
			)
		default:
			joined = append(joined, recording{workers: own, first: t.First, last: t.Last})
		}
	}
	return joined
}

// partRuns begins a new run wherever a gap in time cannot be put down to the hosts' clocks.
// It describes the other gaps.
func partRuns(recordings []recording) (runs []recording, gaps []string) {
	const usualSkew = time.Minute
	for _, next := range recordings {
		if len(runs) == 0 || runs[len(runs)-1].excludes(next) {
			runs = append(runs, recording{first: next.first, last: next.first, bySeat: map[string]*trace.Worker{}})
		}
		run := &runs[len(runs)-1]
		if gap := time.Duration(next.first - run.last); gap > usualSkew {
			gaps = append(gaps, fmt.Sprintf("%s begins %s after %s ends",
				next.workers[0].File, gap.Round(time.Second), run.workers[len(run.workers)-1].File))
		}
		run.workers, run.last = append(run.workers, next.workers...), next.last
		for _, w := range next.workers {
			for _, seat := range seatsOf(w) {
				run.bySeat[seat] = w
			}
		}
	}
	return runs, gaps
}

func seatsOf(w *trace.Worker) []string {
	return []string{fmt.Sprintln("rank", w.Rank, w.Ranks), fmt.Sprintln("device", w.Host, w.Device, w.Rank.Known())}
}

// excludes compares each later worker with those that have its rank or its device, and with a sample of the others.
func (r recording) excludes(later recording) bool {
	const sampleSize = 64
	for _, b := range later.workers {
		for _, seat := range seatsOf(b) {
			if a := r.bySeat[seat]; a != nil && ofTwoRuns(a, b) {
				return true
			}
		}
		sample := r.workers[:min(sampleSize, len(r.workers))]
		if slices.ContainsFunc(sample, func(a *trace.Worker) bool { return ofTwoRuns(a, b) }) {
			return true
		}
	}
	return false
}

// ofTwoRuns judges two workers whose times do not overlap.
func ofTwoRuns(a, b *trace.Worker) bool {
	profiler := func(w *trace.Worker) string { name, _, _ := strings.Cut(w.Format, "-"); return name }
	isRank := func(w *trace.Worker) bool { return w.Rank.Known() || w.Ranks != nil }
	switch {
	case profiler(a) != profiler(b), a.WorldSize.Known() && b.WorldSize.Known() && a.WorldSize != b.WorldSize:
		return true
	case a.Host != "" && b.Host != "" && a.Host != b.Host && a.Rank != b.Rank:
		return false
	case isRank(a) && isRank(b):
		return a.Rank == b.Rank && maps.Equal(a.Ranks, b.Ranks)
	case isRank(a) && b.DeviceType == "", isRank(b) && a.DeviceType == "": // an engine's frontend
		return false
	}
	return a.Host != "" && a.Host == b.Host || a.Device == b.Device || !a.Device.Known() || !b.Device.Known()
}

// placeWorkers labels what only shows when the inputs are seen together.
func (j *job) placeWorkers(w *trace.Writer) {
	var targets []*intake.Target
	for _, in := range j.sources {
		if !in.isTrace {
			targets = append(targets, in.target)
		}
	}
	runs, gaps := partRuns(recordingsOf(targets, w.Workers()))
	var described []string
	for i, run := range runs {
		for _, format := range formats {
			if format.Place != nil {
				format.Place(run.workers)
			}
		}
		name := fmt.Sprint("run ", i+1)
		for _, worker := range run.workers {
			if len(runs) > 1 {
				worker.Replica = strings.TrimSpace(name + " " + worker.Replica)
			}
			w.SetWorker(*worker)
		}
		described = append(described, name+" is "+run.files())
	}
	if len(runs) > 1 {
		w.Warn(trace.Warning{
			ID: "several-runs",
			Message: fmt.Sprintf("the inputs are %d runs, recorded at different times: %s",
				len(runs), someOf(described, "; ")),
			Advice: "They are kept apart as replicas, but totals add them up. " +
				"Give one run at a time, or compare two with `kernelight diff`.",
		})
	}
	if len(gaps) == 0 {
		return
	}
	warning := trace.Warning{
		ID: "clock-gap", Message: someOf(gaps, "; ") + "; they count as ranks of one run whose clocks differ",
		Advice: "If they are two runs, give them one at a time.",
	}
	if runs[0].first < intake.EpochFloor { // Clocks that count from each host's boot always differ.
		warning.ID = trace.SkippedInput
	}
	w.Warn(warning)
}

func (r recording) files() string {
	var files []string
	for _, w := range r.workers {
		files = append(files, w.File)
	}
	return someOf(slices.Compact(files), ", ")
}

func someOf(texts []string, separator string) string {
	const most = 4
	if len(texts) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(texts[:most-1], separator), len(texts)-most+1)
	}
	return strings.Join(texts, separator)
}
