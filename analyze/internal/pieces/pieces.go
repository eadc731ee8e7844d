// Package pieces reads a long trace in consecutive ranges of time, so that memory does not grow with its length.
//
// A worker's timeline is held whole while it is analyzed. Each piece is therefore read by itself, with a margin on
// both sides in which the steps and collectives that cross its edges are seen whole. A piece counts only the events
// that start inside it.
package pieces

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// EventsPerPiece is about how many of one worker's events a piece has. Tests lower it.
var EventsPerPiece = 1_000_000

// marginShare is the size of a margin, as a share of a piece's.
const marginShare = 0.04

// Piece is one range of time in a trace.
type Piece struct {
	// Reader has the piece's events, those of its margins, and the launches of its first work.
	Reader *trace.Reader

	isFirst, isLast bool
	// These times are on the reference worker's clock. The first piece has no start, and the last has no end.
	start, end             int64
	marginStart, marginEnd int64
	// firstWorkEnd is a time just inside the piece. The launches of the work up to it are read too.
	firstWorkEnd int64
	// clockOffsets says how far each worker's clock is ahead of the reference worker's.
	clockOffsets map[int32]int64
	// maxOpenTimelines is how many workers Visit reads at once.
	maxOpenTimelines int
}

// Map cuts a trace into pieces, calls analyze on each, and returns the results in order of time.
// A short trace is a single piece. Several calls may run at once.
func Map[T any](
	ctx context.Context, reader *trace.Reader, analyze func(context.Context, Piece) (T, error),
) ([]T, error) {
	if err := analyzer.CheckTrace(ctx, reader); err != nil {
		return nil, err
	}
	all := cut(reader)
	maxOpenTimelines := analyzer.MaxOpenTimelines(reader, len(all))
	perPiece := min(maxOpenTimelines, max(len(layout.Ranks(reader)), 1))
	piecesAtOnce := maxOpenTimelines / perPiece
	return parallel.MapAtMost(ctx, piecesAtOnce, all, func(ctx context.Context, p Piece) (result T, err error) {
		p.maxOpenTimelines = perPiece
		p.Reader, err = p.narrow(ctx, reader)
		if err != nil {
			return result, err
		}
		return analyze(ctx, p)
	})
}

// Owned returns the start times of the events that the piece counts, on the worker's own clock.
func (p Piece) Owned(worker int32) steps.Interval {
	owned := steps.Interval{From: math.MinInt64, To: math.MaxInt64}
	if !p.isFirst {
		owned.From = p.start + p.clockOffsets[worker]
	}
	if !p.isLast {
		owned.To = p.end + p.clockOffsets[worker]
	}
	return owned
}

// Visit calls visit with each worker's timeline and steps in the piece, several at once. The timeline is released
// when visit returns. It then matches the collectives, and returns the workers and their groups.
func (p Piece) Visit(
	ctx context.Context,
	visit func(*analyzer.Worker, *timeline.Timeline, steps.List) error,
) ([]*analyzer.Worker, []*collectives.Group, error) {
	run, err := analyzer.NewRun(ctx, p.Reader, analyzer.Options{MaxOpenTimelines: p.maxOpenTimelines})
	if err != nil {
		return nil, nil, err
	}
	seriesByWorker := make([][]*collectives.Series, len(run.Workers))
	err = run.VisitTimelines(ctx, func(pass *analyzer.Pass) error {
		w, t := pass.Worker, pass.Timeline
		var workerSteps steps.List
		if !w.Untimed {
			workerSteps = steps.Find(t)
			pointToPoint := collectives.FindPointToPoint(t, workerSteps, w.InPipeline)
			seriesByWorker[w.Index] = collectives.ExtractSeries(t, workerSteps, pointToPoint)
		}
		return visit(w, t, workerSteps)
	})
	if err != nil {
		return nil, nil, err
	}
	groupsByEngine, err := collectives.MatchEachEngine(ctx, run, seriesByWorker)
	return run.Workers, slices.Concat(groupsByEngine...), err
}

// narrow returns a reader of the piece with its margins, and with the launches of its first work.
func (p Piece) narrow(ctx context.Context, reader *trace.Reader) (*trace.Reader, error) {
	if p.isFirst && p.isLast {
		return reader, nil
	}
	var queries []trace.Query
	for _, process := range layout.Processes(reader.Workers()) {
		query := trace.Query{Workers: process}
		offset := p.clockOffsets[process[0]]
		if !p.isFirst {
			launchedAt, err := FirstLaunch(ctx, reader, process, p.start+offset, p.firstWorkEnd+offset)
			if err != nil {
				return nil, err
			}
			query.From = trace.Some(min(p.marginStart+offset, launchedAt))
		}
		if !p.isLast {
			query.To = trace.Some(p.marginEnd + offset)
		}
		queries = append(queries, query)
	}
	return reader.Narrow(queries...), nil
}

// cut divides a trace into pieces that have about equally many events.
func cut(reader *trace.Reader) (all []Piece) {
	extents := reader.Extents()
	reference, events := largestWorker(reader.Workers(), extents)
	count := (events + EventsPerPiece/2) / EventsPerPiece
	if count < 2 {
		return []Piece{{isFirst: true, isLast: true}}
	}
	offsets := clockOffsets(reader.Workers(), extents, timeline.HostWorker(reference))
	for i, e := range extents {
		extents[i].Start -= offsets[e.Worker]
		extents[i].End -= offsets[e.Worker]
	}
	timeAfter := func(pieces float64) int64 { return timeOfShare(extents, pieces/float64(count)) }
	for i := range count {
		before := float64(i)
		all = append(all, Piece{
			isFirst:      i == 0,
			isLast:       i == count-1,
			start:        timeAfter(before),
			end:          timeAfter(before + 1),
			marginStart:  timeAfter(before - marginShare),
			marginEnd:    timeAfter(before + 1 + marginShare),
			firstWorkEnd: timeAfter(before+marginShare) + 1,
			clockOffsets: offsets,
		})
	}
	return all
}

// largestWorker returns the worker with the most events, and their number. It ignores the hosts' pseudo-workers.
func largestWorker(workers []trace.Worker, extents []trace.Extent) (largest trace.Worker, events int) {
	counts := map[int32]int{}
	for _, extent := range extents {
		counts[extent.Worker] += extent.Events
	}
	for _, w := range workers {
		if counts[w.ID] > events && w.Role != trace.HostRole {
			largest = w
			events = counts[w.ID]
		}
	}
	return largest, events
}

// clockOffsets estimates how far each worker's clock is ahead of the reference process's. A process is taken to have
// another clock only if it both begins and ends more than a second later, or both more than a second earlier.
func clockOffsets(workers []trace.Worker, extents []trace.Extent, reference int32) map[int32]int64 {
	const minOffset = int64(time.Second)
	processOf := map[int32]int32{}
	for _, w := range workers {
		processOf[w.ID] = timeline.HostWorker(w)
	}
	spans := map[int32]trace.Extent{}
	for _, e := range extents {
		span := cmp.Or(spans[processOf[e.Worker]], e)
		span.Start = min(span.Start, e.Start)
		span.End = max(span.End, e.End)
		spans[processOf[e.Worker]] = span
	}
	offsets := map[int32]int64{}
	for id, process := range processOf {
		atStart := spans[process].Start - spans[reference].Start
		atEnd := spans[process].End - spans[reference].End
		if min(atStart, atEnd) > minOffset || max(atStart, atEnd) < -minOffset {
			offsets[id] = atStart + (atEnd-atStart)/2
		}
	}
	return offsets
}

// timeOfShare finds by bisection the time by which a share of all events have begun.
// It assumes that each extent's events are spread evenly over it.
func timeOfShare(extents []trace.Extent, share float64) int64 {
	low := slices.MinFunc(extents, func(a, b trace.Extent) int { return cmp.Compare(a.Start, b.Start) }).Start
	high := slices.MaxFunc(extents, func(a, b trace.Extent) int { return cmp.Compare(a.End, b.End) }).End
	for low < high {
		middle := low + (high-low)/2
		var excessEvents float64
		for _, e := range extents {
			begunShare := min(max(float64(middle-e.Start)/float64(e.End-e.Start+1), 0), 1)
			excessEvents += float64(e.Events) * (begunShare - share)
		}
		if excessEvents < 0 {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}
