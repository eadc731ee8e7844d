package inspect

import (
	"context"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/analyze/internal/pieces"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// Outline is what an export needs to know beyond a trace's events: their steps, and how far the workers' clocks differ.
// Its size grows only with the number of steps.
type Outline struct {
	reader      *trace.Reader
	indexes     map[int32]*steps.Index
	clockShifts map[int32]int64
}

// BuildOutline finds a trace's steps in the same way as a report does.
func BuildOutline(ctx context.Context, reader *trace.Reader) (*Outline, error) {
	ofPieces, err := pieces.Map(ctx, reader, outlinePiece)
	if err != nil {
		return nil, err
	}
	whole := ofPieces[0]
	whole.reader = reader
	for id, index := range whole.indexes {
		for _, later := range ofPieces[1:] {
			index.Append(later.indexes[id])
		}
		index.Finish()
	}
	return whole, nil
}

// outlinePiece returns the outline of one piece of a trace, with indexes that are not yet finished.
func outlinePiece(ctx context.Context, piece pieces.Piece) (*Outline, error) {
	indexes := map[int32]*steps.Index{}
	for _, w := range piece.Reader.Workers() {
		indexes[w.ID] = &steps.Index{}
	}
	_, groups, err := piece.Visit(ctx, func(w *analyzer.Worker, t *timeline.Timeline, workerSteps steps.List) error {
		indexes[w.ID].AddTimeline(t, workerSteps, piece.Owned(w.ID))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &Outline{indexes: indexes, clockShifts: collectives.ClockShifts(groups, piece.Reader.Workers())}, nil
}

// Steps returns a worker's steps in order. The caller must not change them.
func (o *Outline) Steps(worker int32) []trace.StepSpan { return o.indexes[worker].Steps }

// CutSteps returns the steps of a worker that the selection's time range cuts, with those that were cut already.
// A stored copy of the selection records them, so that none is later taken for a whole step.
func (o *Outline) CutSteps(w trace.Worker, only analyze.Selection) []trace.CutStep {
	cuts := slices.Clone(w.CutSteps)
	for _, step := range o.Steps(w.ID) {
		sticksOut := step.StartNS < only.From.Or(math.MinInt64) || step.EndNS > only.To.Or(math.MaxInt64)
		if sticksOut && !step.Partial && only.Overlaps(step.StartNS, step.EndNS) {
			cuts = append(cuts, trace.CutStep{StartNS: step.StartNS, EndNS: step.EndNS, Phase: step.Phase})
		}
	}
	return cuts
}

// StepOf returns the index, among its worker's Steps, of the step that an event belongs to, or -1.
// The batch must have the correlation, thread and stream columns.
func (o *Outline) StepOf(b *trace.Batch, row int) int {
	return int(o.indexes[b.Worker[row]].StepOf(b, row))
}

// ClockShift returns what to add to a worker's times so that its collectives end when its peers' do.
// It is 0 unless their clocks clearly disagree.
func (o *Outline) ClockShift(worker int32) int64 { return o.clockShifts[worker] }

// Select narrows the trace to the device work that a flame graph of the selection counts, and the host events that led
// to it. Requests and counters have no phase, and a host's counters stay if any of its workers does.
func (o *Outline) Select(ctx context.Context, only analyze.Selection) (selected *trace.Reader, err error) {
	selected = o.reader
	if only.From.Known() {
		selected, err = Excerpt(ctx, selected, only.From.Or(0), only.To.Or(math.MaxInt64))
		if err != nil {
			return nil, err
		}
	} else if only.To.Known() {
		selected = selected.Narrow(trace.Query{To: only.To})
	}
	if only.Workers != nil {
		selected = selected.Narrow(queriesForWorkers(o.reader.Workers(), only)...)
	}
	if only.Phase != "" {
		selected = selected.Where(steps.IndexColumns, o.phaseFilter(only))
	}
	return selected, nil
}

// queriesForWorkers returns queries for all events of the selected workers and of their hosts' pseudo-workers,
// and for the host events of the processes that launch their work.
func queriesForWorkers(workers []trace.Worker, only analyze.Selection) []trace.Query {
	allEvents := trace.Query{Workers: slices.Clone(only.Workers)}
	hostEvents := trace.Query{
		Workers: []int32{}, Kinds: append([]trace.Kind{trace.Request, trace.Overhead}, stackKinds...),
	}
	selectedHosts := map[string]bool{}
	for _, w := range workers {
		if only.HasWorker(w.ID) {
			selectedHosts[w.Host] = true
			hostEvents.Workers = append(hostEvents.Workers, timeline.HostWorker(w))
		}
	}
	for _, w := range workers {
		if w.Role == trace.HostRole && selectedHosts[w.Host] {
			allEvents.Workers = append(allEvents.Workers, w.ID)
		}
	}
	return []trace.Query{allEvents, hostEvents}
}

// phaseFilter returns a function that reports whether an event belongs to a step of the selected phase.
func (o *Outline) phaseFilter(only analyze.Selection) func(*trace.Batch, int) bool {
	indexesByProcess := map[int32][]*steps.Index{} // One process may launch the steps of several devices.
	for _, w := range o.reader.Workers() {
		if only.HasWorker(w.ID) {
			process := timeline.HostWorker(w)
			indexesByProcess[process] = append(indexesByProcess[process], o.indexes[w.ID])
		}
	}
	return func(b *trace.Batch, row int) bool {
		kind, worker := b.Kind[row], b.Worker[row]
		switch {
		case kind == trace.Request || kind == trace.Counter:
			return true
		case kind.OnDevice() || kind == trace.Sync:
			return o.indexes[worker].InPhase(b, row, only.Phase)
		}
		return slices.ContainsFunc(indexesByProcess[worker], func(x *steps.Index) bool {
			return x.InPhase(b, row, only.Phase)
		})
	}
}
