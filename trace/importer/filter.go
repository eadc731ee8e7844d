package importer

import (
	"context"
	"fmt"
	"math"
	"reflect"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// shouldStage reports whether to stage the events from the start, so that the inputs need not be read twice. A pipe
// cannot be read twice, and a mix of formats, or two names with one stem, most likely means duplicates.
func (t *importTask) shouldStage() bool {
	stems := map[string]bool{}
	for _, in := range t.sources {
		isOtherFormat := reflect.TypeOf(in.Source) != reflect.TypeOf(t.sources[0].Source)
		stem := stemOf(in.Path)
		if in.IsPipe() || isOtherFormat || stems[stem] {
			return true
		}
		stems[stem] = true
	}
	return t.hasPipedArchive
}

// copyFiltered copies a staged trace to w and completes it. It leaves out duplicate workers, events with false times,
// and events after a pipeline stage's cutoff.
func (t *importTask) copyFiltered(ctx context.Context, staged *trace.Reader, w *trace.Writer) error {
	originalOf, err := t.findDuplicates(ctx, staged)
	if err != nil {
		return err
	}
	t.setPipelineCutoffs(staged.Workers())
	newIDs := t.copyWorkers(staged.Workers(), originalOf, w)

	droppedByInput := map[*input]*droppedEvents{}
	var filtered trace.Batch
	err = staged.Scan(ctx, trace.Query{Columns: trace.AllColumns}, func(batch *trace.Batch) error {
		id, isKept := newIDs[batch.Worker[0]]
		if !isKept {
			return nil
		}
		in := t.sourceOf(id)
		if in.timeFilter != nil || in.cutoff.Known() {
			if droppedByInput[in] == nil {
				droppedByInput[in] = &droppedEvents{}
			}
			droppedByInput[in].filterBatch(in, batch, &filtered)
			batch = &filtered
		}
		setWorkerID(batch, id)
		return in.target.Write(batch)
	})
	if err != nil {
		return err
	}
	if damage := staged.Warnings(); len(damage) > 0 {
		return fmt.Errorf("cannot read the temporary trace back: %s", damage[0].Message)
	}
	for in, dropped := range droppedByInput {
		dropped.warn(in.target)
	}
	return t.finish(ctx, w)
}

// copyWorkers stores in w the workers that are not duplicates, and drops the sources that have no others. It returns
// each kept worker's new id, which is the one that it would have had without the dropped sources.
func (t *importTask) copyWorkers(workers []trace.Worker, originalOf map[int32]int32, w *trace.Writer) map[int32]int32 {
	keptWorkers := t.dropDuplicateSources(workers, originalOf)
	newIDs := map[int32]int32{}
	for i, in := range t.sources {
		in.target.Redirect(w, int32(i), int32(len(t.sources)))
		for n, worker := range keptWorkers[in] {
			newIDs[worker.ID] = in.target.WorkerID(n)
		}
	}
	for _, in := range t.sources {
		for _, worker := range keptWorkers[in] {
			worker.ID = newIDs[worker.ID]
			if worker.SharesProcessWith.Known() {
				sibling := int32(worker.SharesProcessWith.Or(0))
				if original, isDuplicate := originalOf[sibling]; isDuplicate {
					sibling = original
				}
				worker.SharesProcessWith = trace.Some(int64(newIDs[sibling]))
			}
			w.SetWorker(worker)
		}
	}
	return newIDs
}

// dropDuplicateSources removes from t.sources those whose workers are all duplicates. It returns each input's workers
// that are not duplicates.
func (t *importTask) dropDuplicateSources(all []trace.Worker, originalOf map[int32]int32) map[*input][]trace.Worker {
	keptWorkers := map[*input][]trace.Worker{}
	for _, worker := range all {
		in := t.sourceOf(worker.ID)
		if original, isDuplicate := originalOf[worker.ID]; isDuplicate {
			in.partlyDuplicateOf = t.sourceOf(original).Path
		} else {
			keptWorkers[in] = append(keptWorkers[in], worker)
		}
	}
	var keptSources []*input
	for _, in := range t.sources {
		if keptWorkers[in] == nil && in.partlyDuplicateOf != "" {
			in.DuplicateOf = in.partlyDuplicateOf
		} else {
			keptSources = append(keptSources, in)
		}
	}
	t.sources = keptSources
	return keptWorkers
}

// warnOfDuplicates stores one warning that lists the inputs which repeat others, wholly or in part.
func (t *importTask) warnOfDuplicates(w *trace.Writer) {
	var descriptions []string
	for _, in := range t.inputs {
		switch {
		case in.DuplicateOf == in.Path:
			descriptions = append(descriptions, in.Path+" is given twice")
		case in.DuplicateOf != "":
			descriptions = append(descriptions, in.Path+" repeats "+in.DuplicateOf)
		case in.partlyDuplicateOf != "":
			descriptions = append(descriptions, "part of "+in.Path+" repeats "+in.partlyDuplicateOf)
		}
	}
	if len(descriptions) > 0 {
		t.warn(w, trace.Warning{
			ID: trace.DuplicateInput,
			Message: fmt.Sprintf("%d input(s) repeat events that are counted once: %s",
				len(descriptions), listSome(descriptions, "; ")),
			Advice: "The totals are right. Remove the copies to import faster.",
		})
	}
}

// droppedEvents counts the events that the filter has left out of one input.
type droppedEvents struct {
	falseTimes, falseTimesOnDevice int
	firstFalseName                 string // It is quoted for a message.
	afterCutoff                    int
}

// filterBatch replaces the content of kept with those of a batch's events that pass the input's time filter and
// cutoff. It counts the others.
func (d *droppedEvents) filterBatch(in *input, batch, kept *trace.Batch) {
	kept.Reset()
	for row := range batch.Len() {
		e := batch.Event(row)
		switch {
		case in.timeFilter != nil && !in.timeFilter.Keeps(&e):
			d.countFalseTime(&e)
		case e.Start+e.Duration > in.cutoff.Or(math.MaxInt64):
			d.afterCutoff++
		default:
			kept.Append(&e)
		}
	}
}

func (d *droppedEvents) countFalseTime(e *trace.Event) {
	if d.falseTimes == 0 {
		d.firstFalseName = fmt.Sprintf("%.60q", e.Name)
	}
	d.falseTimes++
	if e.Kind.OnDevice() {
		d.falseTimesOnDevice++
	}
}

// warn gives the input's target a warning for each reason that events were left out for.
func (d *droppedEvents) warn(target *importkit.Target) {
	if d.falseTimes > 0 {
		target.Warnf(importkit.InvalidTimes, importkit.AdviceIncompleteRecords,
			"left out %d event(s), %d of them device work, whose times are 0, far outside the capture "+
				"or impossibly long, such as %s", d.falseTimes, d.falseTimesOnDevice, d.firstFalseName)
	}
	if d.afterCutoff > 0 {
		target.Warnf(trace.SkippedInput, "",
			"left out %d event(s) that this pipeline stage recorded while it waited for the first stage to export",
			d.afterCutoff)
	}
}
