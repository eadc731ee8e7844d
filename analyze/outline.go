package analyze

import (
	"context"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// Outline is what an export needs to know beyond a trace's events: their steps, and whether the workers' clocks agree.
type Outline struct {
	reader  *trace.Reader
	indexes map[int32]*steps.Index
	shifts  map[int32]int64
}

// OutlineStep is one forward pass on one worker.
type OutlineStep = steps.Place

// BuildOutline finds steps as Summarize does.
func BuildOutline(ctx context.Context, reader *trace.Reader) (*Outline, error) {
	parts, err := inPieces(ctx, reader, outlineOf)
	if err != nil {
		return nil, err
	}
	o := parts[0]
	o.reader = reader
	for id, index := range o.indexes {
		for _, part := range parts[1:] {
			index.Append(part.indexes[id])
		}
		index.Finish()
	}
	return o, nil
}

func outlineOf(ctx context.Context, reader *trace.Reader, p piece, atOnce int) (*Outline, error) {
	o := &Outline{indexes: map[int32]*steps.Index{}}
	for _, w := range reader.Workers() {
		o.indexes[w.ID] = &steps.Index{}
	}
	s, err := matchTrace(
		ctx,
		reader,
		Options{},
		atOnce,
		func(w *studied, t *timeline.Timeline, found steps.Found, _ []bool) error {
			o.indexes[w.worker.ID].Fill(t, found, p.owned(w.worker.ID))
			return nil
		},
	)
	if err == nil {
		o.shifts = collectives.ClockShifts(s.groups, reader.Workers())
	}
	return o, err
}

// Steps returns a worker's steps in order. The caller must not change them.
func (o *Outline) Steps(worker int32) []OutlineStep { return o.indexes[worker].Places }

// CutSteps returns what a stored copy of the selection must say of a worker's steps, so that none passes for whole.
func (o *Outline) CutSteps(w trace.Worker, only Selection) []trace.CutStep {
	cuts := slices.Clone(w.CutSteps)
	for _, step := range o.Steps(w.ID) {
		crossesEnd := step.StartNS < only.From.Or(math.MinInt64) || step.EndNS > only.To.Or(math.MaxInt64)
		if crossesEnd && !step.Partial && only.hasTimes(step.StartNS, step.EndNS) {
			cuts = append(cuts, trace.CutStep{StartNS: step.StartNS, EndNS: step.EndNS, Phase: step.Phase})
		}
	}
	return cuts
}

// StepOf returns the place among its worker's Steps of the one that an event belongs to,
// or -1. The batch needs its correlation, thread and stream.
func (o *Outline) StepOf(b *trace.Batch, row int) int {
	return int(o.indexes[b.Worker[row]].Of(b, row))
}

// ClockShift returns what to add to a worker's times so that its collectives end when its peers' do.
// It is 0 unless their clocks plainly disagree.
func (o *Outline) ClockShift(worker int32) int64 { return o.shifts[worker] }

// Select narrows the trace to the device work that a flame graph of the selection counts, and the host events
// that led to it. Requests and counters have no phase, and a host's counters stay with its workers.
func (o *Outline) Select(ctx context.Context, only Selection) (part *trace.Reader, err error) {
	part = o.reader
	if only.From.Known() {
		part, err = Excerpt(ctx, part, only.From.Or(0), only.To.Or(math.MaxInt64))
		if err != nil {
			return nil, err
		}
	} else if only.To.Known() {
		part = part.Narrow(trace.Query{To: only.To})
	}
	if only.Workers != nil {
		part = part.Narrow(withTheirHosts(o.reader.Workers(), only)...)
	}
	if only.Phase != "" {
		part = part.Where(steps.Columns, o.inPhase(only))
	}
	return part, nil
}

func withTheirHosts(workers []trace.Worker, only Selection) []trace.Query {
	chosen := slices.DeleteFunc(slices.Clone(workers), func(w trace.Worker) bool { return !only.hasWorker(w.ID) })
	whole := trace.Query{Workers: slices.Clone(only.Workers)}
	hostEvents := trace.Query{
		Workers: []int32{},
		Kinds:   append([]trace.Kind{trace.Request, trace.Overhead}, stackKinds...),
	}
	for _, w := range workers {
		if w.Role == trace.HostRole &&
			slices.ContainsFunc(chosen, func(c trace.Worker) bool { return c.Host == w.Host }) {
			whole.Workers = append(whole.Workers, w.ID)
		}
	}
	for _, w := range chosen {
		hostEvents.Workers = append(hostEvents.Workers, timeline.HostWorker(w))
	}
	return []trace.Query{whole, hostEvents}
}

func (o *Outline) inPhase(only Selection) func(*trace.Batch, int) bool {
	fedBy := map[int32][]*steps.Index{} // one process may launch the steps of several devices
	for _, w := range o.reader.Workers() {
		if only.hasWorker(w.ID) {
			fedBy[timeline.HostWorker(w)] = append(fedBy[timeline.HostWorker(w)], o.indexes[w.ID])
		}
	}
	return func(b *trace.Batch, row int) bool {
		switch kind := b.Kind[row]; {
		case kind == trace.Request || kind == trace.Counter:
			return true
		case kind.OnDevice() || kind == trace.Sync:
			return o.indexes[b.Worker[row]].InPhase(b, row, only.Phase)
		}
		return slices.ContainsFunc(
			fedBy[b.Worker[row]],
			func(x *steps.Index) bool { return x.InPhase(b, row, only.Phase) },
		)
	}
}
