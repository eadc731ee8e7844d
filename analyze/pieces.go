package analyze

import (
	"cmp"
	"context"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// A worker's timeline is held whole while it is studied. So that an export's memory does not grow with it, a long
// trace is studied in pieces of time. Each piece is read with a margin on both sides, in which steps and collectives
// that cross its edges are seen whole, and it counts only the events that start inside it.

// pieceEvents is about how many of one worker's events a piece has. Tests lower it.
var pieceEvents = 1_000_000

// marginShare is a margin's size, as a share of a piece's.
const marginShare = 0.04

// piece is a stretch of time, on each worker's own clock.
type piece struct {
	number, of       int
	from, to         int64
	early, late, mid int64 // the margins' outer ends, and a time just inside the piece
	offsets          map[int32]int64
}

func (p piece) owned(worker int32) (owned steps.Interval) {
	owned.From, owned.To = math.MinInt64, math.MaxInt64
	if p.number > 0 {
		owned.From = p.from + p.offsets[worker]
	}
	if p.number < p.of-1 {
		owned.To = p.to + p.offsets[worker]
	}
	return owned
}

// narrow returns the piece with its margins, and with the launches of its first work.
func (p piece) narrow(ctx context.Context, reader *trace.Reader) (*trace.Reader, error) {
	if p.of == 1 {
		return reader, nil
	}
	var queries []trace.Query
	for _, ids := range processes(reader.Workers()) {
		query, offset := trace.Query{Workers: ids}, p.offsets[ids[0]]
		if p.number > 0 {
			launched, err := firstLaunch(ctx, reader, ids, p.from+offset, p.mid+offset)
			if err != nil {
				return nil, err
			}
			query.From = trace.Some(min(p.early+offset, launched))
		}
		if p.number < p.of-1 {
			query.To = trace.Some(p.late + offset)
		}
		queries = append(queries, query)
	}
	return reader.Narrow(queries...), nil
}

// inPieces returns what study makes of each piece, in order. It tells study how many workers to read at once.
func inPieces[T any](
	ctx context.Context,
	reader *trace.Reader,
	study func(context.Context, *trace.Reader, piece, int) (T, error),
) ([]T, error) {
	if err := checkTrace(ctx, reader); err != nil {
		return nil, err
	}
	loads := loadsOf(reader)
	pieces := cut(reader, loads)
	room := roomFor(loads, len(pieces))
	workers := min(room, max(len(ranksOf(reader)), 1))
	return parallel.MapAtMost(ctx, room/workers, pieces, func(ctx context.Context, p piece) (result T, err error) {
		part, err := p.narrow(ctx, reader)
		if err != nil {
			return result, err
		}
		return study(ctx, part, p, workers)
	})
}

// workload is how many events a worker has.
type workload struct{ device, host int }

func loadsOf(reader *trace.Reader) map[int32]workload {
	loads := map[int32]workload{}
	for _, extent := range reader.Extents() {
		load := loads[extent.Worker]
		if extent.OnDevice {
			load.device += extent.Events
		} else {
			load.host += extent.Events
		}
		loads[extent.Worker] = load
	}
	return loads
}

// roomFor returns how many timelines to hold at once: one for each core, if the program's memory limit allows.
func roomFor(loads map[int32]workload, pieces int) int {
	const perDeviceEvent, perHostEvent, forScanning = 130, 30, 48 << 20 // bytes, as measured
	var largest int64
	for _, load := range loads {
		largest = max(largest, int64(perDeviceEvent*load.device+perHostEvent*load.host)/int64(pieces))
	}
	return int(max(min(int64(parallel.Usual()), debug.SetMemoryLimit(-1)/(largest+forScanning)), 1))
}

// cut divides a trace into pieces of about as many events each.
func cut(reader *trace.Reader, loads map[int32]workload) (pieces []piece) {
	var longest int32
	most := 0
	for _, w := range reader.Workers() {
		if events := loads[w.ID].device + loads[w.ID].host; events > most && w.Role != trace.HostRole {
			longest, most = timeline.HostWorker(w), events
		}
	}
	count := (most + pieceEvents/2) / pieceEvents
	if count < 2 {
		return []piece{{of: 1}}
	}
	extents := reader.Extents()
	offsets := clockOffsets(reader.Workers(), extents, longest)
	for i, e := range extents {
		extents[i].Start, extents[i].End = e.Start-offsets[e.Worker], e.End-offsets[e.Worker]
	}
	at := func(pieces float64) int64 { return timeOfShare(extents, pieces/float64(count)) }
	for i := range count {
		n := float64(i)
		pieces = append(
			pieces,
			piece{
				i,
				count,
				at(n),
				at(n + 1),
				at(n - marginShare),
				at(n + 1 + marginShare),
				at(n+marginShare) + 1,
				offsets,
			},
		)
	}
	return pieces
}

// clockOffsets takes a process that both begins and ends over a second after another to be on another clock.
func clockOffsets(workers []trace.Worker, extents []trace.Extent, reference int32) map[int32]int64 {
	holders, spans, offsets := map[int32]int32{}, map[int32]trace.Extent{}, map[int32]int64{}
	for _, w := range workers {
		holders[w.ID] = timeline.HostWorker(w)
	}
	for _, e := range extents {
		span := cmp.Or(spans[holders[e.Worker]], e)
		span.Start, span.End = min(span.Start, e.Start), max(span.End, e.End)
		spans[holders[e.Worker]] = span
	}
	for id, holder := range holders {
		begins, ends := spans[holder].Start-spans[reference].Start, spans[holder].End-spans[reference].End
		if min(begins, ends) > int64(time.Second) || max(begins, ends) < -int64(time.Second) {
			offsets[id] = begins + (ends-begins)/2
		}
	}
	return offsets
}

// timeOfShare returns when a share of the events have begun, taking each extent's to be evenly spread.
func timeOfShare(extents []trace.Extent, share float64) int64 {
	low := slices.MinFunc(extents, func(a, b trace.Extent) int { return cmp.Compare(a.Start, b.Start) }).Start
	high := slices.MaxFunc(extents, func(a, b trace.Extent) int { return cmp.Compare(a.End, b.End) }).End
	for low < high {
		middle, excess := low+(high-low)/2, 0.0
		for _, e := range extents {
			excess += float64(e.Events) * (min(max(float64(middle-e.Start)/float64(e.End-e.Start+1), 0), 1) - share)
		}
		if excess < 0 {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}
