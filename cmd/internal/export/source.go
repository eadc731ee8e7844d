package export

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/exporter"
)

// wholeTraceOutline returns the steps of the whole trace, which it finds on first use.
func (e *traceExport) wholeTraceOutline(ctx context.Context) (_ *inspect.Outline, err error) {
	if e.outline == nil {
		e.outline, err = inspect.BuildOutline(ctx, e.reader)
	}
	return e.outline, err
}

// selectedSource returns the selected events, with the steps that the whole trace shows.
// It fails if no step has the selected phase.
func (e *traceExport) selectedSource(ctx context.Context) (exporter.Source, error) {
	outline, err := e.wholeTraceOutline(ctx)
	if err != nil {
		return exporter.Source{}, err
	}
	selected, err := outline.Select(ctx, e.selection)
	if err != nil {
		return exporter.Source{}, err
	}
	source := exporter.Source{
		Reader:   selected,
		Name:     e.Name,
		OriginNS: trace.Some(e.originNS),
		Workers:  map[int32]exporter.Worker{},
		StepOf:   outline.StepOf,
	}
	labels := inspect.WorkerLabels(e.reader)
	phases := map[string]bool{}
	for _, w := range selected.Workers() {
		worker := exporter.Worker{
			Label:    labels[w.ID],
			ShiftNS:  outline.ClockShift(w.ID),
			CutSteps: outline.CutSteps(w, e.selection),
		}
		for _, step := range outline.Steps(w.ID) {
			phases[step.Phase] = true
			worker.Steps = append(worker.Steps, exporter.Step{StepSpan: step, Omitted: !e.selectsStep(w.ID, step)})
		}
		source.Workers[w.ID] = worker
	}
	delete(phases, "")
	return source, checkPhaseExists(e.selection.Phase, phases)
}

// checkPhaseExists returns an error, with the choices, if a phase is given that is not among a trace's phases.
func checkPhaseExists(phase string, phases map[string]bool) error {
	switch {
	case phase == "" || phases[phase]:
		return nil
	case len(phases) == 0:
		return fmt.Errorf("no step has the phase %q, nor any other: the trace does not show its steps' phases", phase)
	}
	return fmt.Errorf("no step has the phase %q; choose %s", phase, joinWithOr(slices.Sorted(maps.Keys(phases))))
}

// selectsStep reports whether a worker's step is of a selected worker and phase, and overlaps the selected time.
func (e *traceExport) selectsStep(worker int32, step trace.StepSpan) bool {
	s := e.selection
	hasWorker := s.Workers == nil || slices.Contains(s.Workers, worker)
	hasPhase := s.Phase == "" || s.Phase == step.Phase
	overlaps := step.EndNS > s.From.Or(math.MinInt64) && step.StartNS < s.To.Or(math.MaxInt64)
	return hasWorker && hasPhase && overlaps
}
