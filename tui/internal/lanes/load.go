package lanes

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// mostRows bounds a lane. What overlaps more deeply joins the last row's runs.
const mostRows = 256

// Order says which sheet to load.
type Order struct {
	Worker   int32
	From, To int64
	Budget   int // of spans
	// Coarsest, if not 0, bounds the grain, even if that takes more spans.
	Coarsest int64
	// Progress, if set, is told of each number of events read, and may ask for the sheet so far.
	Progress func(events int, soFar func() *Sheet)
}

// Load reads a sheet, in memory that follows its budget and not its events.
func Load(ctx context.Context, reader *trace.Reader, namer *Namer, order Order) (*Sheet, error) {
	b := &builder{Order: order, labels: newLabeller(namer), lanes: map[Key]*laneBuilder{}}
	b.device.queue.release = b.placeOnDevice
	query := trace.Query{
		Workers: []int32{order.Worker}, Kinds: eventKinds, From: trace.Some(order.From), To: trace.Some(order.To),
		Columns: trace.ColumnName | trace.ColumnStream | trace.ColumnThread,
	}
	if err := reader.Scan(ctx, query, b.add); err != nil {
		return nil, err
	}
	b.advance(math.MaxInt64, true)
	b.flattenUntil(math.MaxInt64)
	sheet := b.sheet(order.To)
	return sheet, sheet.loadCounters(ctx, reader, order.Worker)
}

type builder struct {
	Order
	labels  *labeller
	lanes   map[Key]*laneBuilder
	streams []*laneBuilder
	device  flattener

	grain, first, last int64
	spans              int
}

type laneBuilder struct {
	queue  queue // streams share the device's instead
	stream int32
	rows   []*rowBuilder
}

func (b *builder) add(batch *trace.Batch) error {
	b.advance(batch.Horizon, false)
	b.labels.nextBatch()
	var key Key
	var lane *laneBuilder
	for row, kind := range batch.Kind {
		if next := KeyOf(kind, batch.Stream[row], batch.Thread[row]); next != key {
			key, lane = next, b.lane(next)
		}
		e := queued{
			batch.Start[row],
			batch.Start[row] + max(batch.Duration[row], 1),
			b.labels.of(batch, row),
			lane.stream,
		}
		if key.Sort == Stream {
			b.device.queue.add(e)
		} else {
			lane.queue.add(e)
		}
	}
	if b.Progress != nil {
		b.Progress(batch.Len(), func() *Sheet { return b.sheet(batch.Horizon) })
	}
	return nil
}

func (b *builder) lane(key Key) *laneBuilder {
	lane := b.lanes[key]
	if lane == nil {
		lane = &laneBuilder{stream: int32(len(b.streams))}
		lane.queue.release = func(e queued) { b.place(lane, e) }
		b.lanes[key] = lane
		if key.Sort == Stream {
			b.streams = append(b.streams, lane)
		}
	}
	return lane
}

func (b *builder) advance(horizon int64, last bool) {
	b.device.queue.advance(horizon, last)
	for _, lane := range b.lanes {
		lane.queue.advance(horizon, last)
	}
}

func (b *builder) placeOnDevice(e queued) {
	b.place(b.streams[e.stream], e)
	b.flattenUntil(e.start)
	b.device.push(e)
}

// place puts an event in the first row that has room, which for nested events is their depth.
func (b *builder) place(lane *laneBuilder, e queued) {
	row := 0
	for row < len(lane.rows) && row < mostRows-1 && lane.rows[row].end > e.start {
		row++
	}
	if row == len(lane.rows) {
		lane.rows = append(lane.rows, &rowBuilder{})
	}
	b.put(lane.rows[row], e)
}

func (b *builder) put(row *rowBuilder, e queued) {
	if !row.add(Span{Start: e.start, End: e.end, Label: e.label, Class: b.labels.all[e.label].Class}, b.grain) {
		return
	}
	if b.spans == 0 {
		b.first, b.last = e.start, e.start
	}
	b.first, b.last = min(b.first, e.start), max(b.last, e.start)
	b.spans++
	if b.spans > b.Budget {
		b.coarsen()
	}
}

// coarsen frees a third of the budget, so that it is seldom needed.
func (b *builder) coarsen() {
	length, coarsest := b.last-max(b.first, b.From), cmp.Or(b.Coarsest, math.MaxInt64)
	for b.spans > b.Budget*2/3 {
		if b.grain > length || b.grain == coarsest { // there are more rows than the budget allows for
			b.Budget = 2 * b.spans
			return
		}
		b.grain = min(max(b.grain+b.grain/2, length/int64(b.spans), 2), coarsest)
		b.spans = b.device.row.coarsen(b.grain)
		for _, lane := range b.lanes {
			for _, row := range lane.rows {
				b.spans += row.coarsen(b.grain)
			}
		}
	}
}

// flattener holds the device's events that are under way, the latest on top. Each ends before the one below it.
type flattener struct {
	queue queue
	row   rowBuilder
	open  []queued
	now   int64
}

func (f *flattener) push(e queued) {
	for len(f.open) > 0 && f.open[len(f.open)-1].end <= e.end {
		f.open = f.open[:len(f.open)-1]
	}
	f.open, f.now = append(f.open, e), e.start
}

func (b *builder) flattenUntil(moment int64) {
	for f := &b.device; len(f.open) > 0 && f.now < moment; {
		top := f.open[len(f.open)-1]
		if top.end <= moment {
			f.open = f.open[:len(f.open)-1]
		}
		top.start, top.end = f.now, min(top.end, moment)
		f.now = top.end
		b.put(&f.row, top)
	}
}

func (b *builder) sheet(to int64) *Sheet {
	sheet := &Sheet{From: b.From, To: to, Grain: b.grain, Lanes: map[Key][]*Row{}, Labels: slices.Clip(b.labels.all)}
	for key, lane := range b.lanes {
		for _, row := range lane.rows {
			sheet.Lanes[key] = append(sheet.Lanes[key], row.finish())
		}
	}
	for key, id := range b.labels.ids {
		if key.kind.OnDevice() {
			sheet.Families[b.labels.all[id].Class] = true
		}
	}
	if len(b.streams) > 0 {
		sheet.Device = b.device.row.finish()
	}
	return sheet
}

// rowBuilder keeps the times of its last span apart, while that is a growing run.
type rowBuilder struct {
	spans   []Span
	end     int64
	times   byClass
	growing bool
}

// add reports whether the span stays one of its own.
func (r *rowBuilder) add(s Span, grain int64) bool {
	if n := len(r.spans); n > 0 && (s.Start < r.end || s.End-r.spans[n-1].Start <= grain) {
		if last := &r.spans[n-1]; !r.growing {
			r.times, r.growing = byClass{}, true
			r.times[last.Class] = last.busy()
		}
		r.times[s.Class] += s.busy()
		r.end = max(r.end, s.End)
		return false
	}
	r.closeRun()
	r.spans, r.end = append(r.spans, s), s.End
	return true
}

func (r *rowBuilder) closeRun() {
	if r.growing {
		last := &r.spans[len(r.spans)-1]
		busy, class := r.times.sum()
		idle := max(1-float64(busy)/float64(r.end-last.Start), 0)
		*last, r.growing = Span{
			Start: last.Start,
			End:   r.end,
			idle:  uint16(idle*wholly + 0.5),
			Class: class,
			IsRun: true,
		}, false
	}
}

func (r *rowBuilder) coarsen(grain int64) int {
	r.closeRun()
	old := r.spans
	r.spans = r.spans[:0]
	for _, s := range old {
		r.add(s, grain)
	}
	return len(r.spans)
}

func (r *rowBuilder) finish() *Row {
	r.closeRun()
	return NewRow(slices.Clone(r.spans)) // without the room that it grew into
}
