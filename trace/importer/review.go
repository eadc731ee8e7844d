package importer

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// expectsReview spares inputs a second reading. A pipe cannot have one, and a mix of formats or two names with one stem
// most likely hold duplicates.
func (j *job) expectsReview() bool {
	stems := map[string]bool{}
	for _, in := range j.sources {
		mixed := fmt.Sprintf("%T", in.Source) != fmt.Sprintf("%T", j.sources[0].Source)
		if in.IsPipe() || mixed || stems[stemOf(in.Path)] {
			return true
		}
		stems[stemOf(in.Path)] = true
	}
	return false
}

// review copies a trace that holds all that was read, without its duplicate workers and its events with false times.
func (j *job) review(ctx context.Context, staged *trace.Reader, w *trace.Writer) error {
	originals, err := j.findDuplicates(ctx, staged)
	if err != nil {
		return err
	}
	j.markExportPauses(staged.Workers())
	newIDs := j.keepWorkers(staged.Workers(), originals, w)
	leftOut := map[*input]*leftOutEvents{}
	var filtered trace.Batch
	err = staged.Scan(ctx, trace.Query{Columns: trace.AllColumns}, func(batch *trace.Batch) error {
		id, kept := newIDs[batch.Worker[0]]
		if !kept {
			return nil
		}
		in := j.sourceOf(id)
		if in.times != nil || in.end.Known() {
			leftOut[in] = cmp.Or(leftOut[in], &leftOutEvents{})
			leftOut[in].filter(batch, in, &filtered)
			batch = &filtered
		}
		for row := range batch.Worker {
			batch.Worker[row] = id
		}
		return in.target.Write(batch)
	})
	if err != nil {
		return err
	}
	if damage := staged.Warnings(); len(damage) > 0 {
		return fmt.Errorf("cannot read the temporary trace back: %s", damage[0].Message)
	}
	for in, events := range leftOut {
		events.warn(in.target)
	}
	return j.finish(ctx, w)
}

// keepWorkers sets the workers that are no duplicates, and drops the sources that have no others. It returns the
// workers' new ids, which are those that they would have had without the dropped sources.
func (j *job) keepWorkers(workers []trace.Worker, originals map[int32]int32, w *trace.Writer) map[int32]int32 {
	own := map[*input][]trace.Worker{}
	for _, worker := range workers {
		in := j.sourceOf(worker.ID)
		if original, isDuplicate := originals[worker.ID]; isDuplicate {
			in.partlyRepeats = j.sourceOf(original).Path
		} else {
			own[in] = append(own[in], worker)
		}
	}
	var sources []*input
	for _, in := range j.sources {
		if own[in] == nil && in.partlyRepeats != "" {
			in.Repeats = in.partlyRepeats
		} else {
			sources = append(sources, in)
		}
	}
	j.sources = sources
	newIDs := map[int32]int32{}
	for i, in := range sources {
		in.target.Restart(w, int32(i), int32(len(sources)))
		for n, worker := range own[in] {
			newIDs[worker.ID] = in.target.WorkerID(n)
		}
	}
	for _, in := range sources {
		for _, worker := range own[in] {
			worker.ID = newIDs[worker.ID]
			if worker.SharesProcessWith.Known() {
				holder := int32(worker.SharesProcessWith.Or(0))
				if original, isDuplicate := originals[holder]; isDuplicate {
					holder = original
				}
				worker.SharesProcessWith = trace.Some(int64(newIDs[holder]))
			}
			w.SetWorker(worker)
		}
	}
	return newIDs
}

func (j *job) warnOfDuplicates(w *trace.Writer) {
	var repeats []string
	for _, in := range j.inputs {
		switch {
		case in.Repeats == in.Path:
			repeats = append(repeats, in.Path+" is given twice")
		case in.Repeats != "":
			repeats = append(repeats, in.Path+" repeats "+in.Repeats)
		case in.partlyRepeats != "":
			repeats = append(repeats, "part of "+in.Path+" repeats "+in.partlyRepeats)
		}
	}
	if len(repeats) > 0 {
		w.Warn(trace.Warning{
			ID: trace.DuplicateInput,
			Message: fmt.Sprintf("%d input(s) repeat events that are counted once: %s",
				len(repeats), someOf(repeats, "; ")),
			Advice: "The totals are right. Remove the copies to import faster.",
		})
	}
}

// leftOutEvents counts the events that one input has lost.
type leftOutEvents struct {
	falseTimes, onDevice int
	example              string
	afterEnd             int
}

func (l *leftOutEvents) filter(batch *trace.Batch, in *input, kept *trace.Batch) {
	kept.Reset()
	for row := range batch.Len() {
		switch e := batch.Event(row); {
		case in.times != nil && !in.times.Keeps(&e):
			l.countFalseTimes(&e)
		case e.Start+e.Duration > in.end.Or(math.MaxInt64):
			l.afterEnd++
		default:
			kept.Append(&e)
		}
	}
}

func (l *leftOutEvents) countFalseTimes(e *trace.Event) {
	if l.falseTimes == 0 {
		l.example = fmt.Sprintf("%.60q", e.Name)
	}
	l.falseTimes++
	if e.Kind.OnDevice() {
		l.onDevice++
	}
}

func (l *leftOutEvents) warn(target *intake.Target) {
	if l.falseTimes > 0 {
		target.Warnf("invalid-times", intake.IncompleteRecords,
			"left out %d event(s), %d of them device work, whose times are 0, far outside the capture "+
				"or impossibly long, such as %s", l.falseTimes, l.onDevice, l.example)
	}
	if l.afterEnd > 0 {
		target.Warnf(trace.SkippedInput, "",
			"left out %d event(s) that this pipeline stage recorded while it waited for the first stage to export",
			l.afterEnd)
	}
}
