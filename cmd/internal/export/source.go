package export

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/exporter"
)

// wholeOutline finds the steps of the whole trace, once.
func (j *job) wholeOutline(ctx context.Context) (_ *inspect.Outline, err error) {
	if j.outline == nil {
		j.outline, err = inspect.BuildOutline(ctx, j.reader)
	}
	return j.outline, err
}

// source returns the chosen events, with the steps that the whole trace shows.
func (j *job) source(ctx context.Context) (s exporter.Source, err error) {
	outline, err := j.wholeOutline(ctx)
	if err != nil {
		return s, err
	}
	s = exporter.Source{
		Name:     j.Name,
		OriginNS: trace.Some(j.origin),
		Workers:  map[int32]exporter.Worker{},
		StepOf:   outline.StepOf,
		FamilyOf: func(kind trace.Kind, name string) string { return kernelclass.FamilyOf(kind.String(), name).String() },
	}
	s.Reader, err = outline.Select(ctx, j.only)
	if err != nil {
		return s, err
	}
	labels, phases := inspect.WorkerLabels(j.reader), map[string]bool{}
	for _, w := range s.Reader.Workers() {
		found := exporter.Worker{
			Label:    labels[w.ID],
			ShiftNS:  outline.ClockShift(w.ID),
			CutSteps: outline.CutSteps(w, j.only),
		}
		for _, step := range outline.Steps(w.ID) {
			phases[step.Phase] = true
			found.Steps = append(found.Steps, exporter.Step{
				StartNS:  step.StartNS,
				EndNS:    step.EndNS,
				MarkNS:   step.MarkNS,
				Phase:    step.Phase,
				Requests: step.Requests,
				Tokens:   step.Tokens,
				Partial:  step.Partial,
				Omitted:  !j.chooses(w.ID, step),
			})
		}
		s.Workers[w.ID] = found
	}
	delete(phases, "")
	switch {
	case j.only.Phase == "" || phases[j.only.Phase]:
		return s, nil
	case len(phases) == 0:
		return s, fmt.Errorf(
			"no step has the phase %q, nor any other: the trace does not show its steps' phases",
			j.only.Phase,
		)
	}
	return s, fmt.Errorf("no step has the phase %q; choose %s", j.only.Phase, oneOf(slices.Sorted(maps.Keys(phases))))
}

func (j *job) chooses(worker int32, step trace.StepSpan) bool {
	return (j.only.Workers == nil || slices.Contains(j.only.Workers, worker)) && (j.only.Phase == "" || j.only.Phase == step.Phase) &&
		step.EndNS > j.only.From.Or(math.MinInt64) &&
		step.StartNS < j.only.To.Or(math.MaxInt64)
}
