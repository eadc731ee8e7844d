package lanes

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/timeorder"
	"github.com/kernelight/kernelight/trace"
)

// maxRows bounds the rows of a lane. Events that overlap more deeply are merged into the last row.
const maxRows = 256

// LoadOptions says which layout to load.
type LoadOptions struct {
	Worker   int32
	From, To int64
	// MaxSpans is the number of spans beyond which short events are merged.
	MaxSpans int
	// MaxResolution, if it is not 0, bounds the layout's resolution, even if that takes more than MaxSpans.
	MaxResolution int64
	// Progress, if set, is called with the number of events in each batch. It may call soFar for a layout of what has
	// been read.
	Progress func(events int, soFar func() *Layout)
}

// Load reads one worker's events and counters, and lays them out. Its memory depends on MaxSpans, and not on the number
// of events.
func Load(ctx context.Context, reader *trace.Reader, cache *LabelCache, options LoadOptions) (*Layout, error) {
	b := &layoutBuilder{LoadOptions: options, labels: newLabelTable(cache), lanes: map[Key]*laneBuilder{}}
	b.device.queue = newEventQueue(b.addDeviceEvent)
	query := trace.Query{
		Workers: []int32{options.Worker},
		Kinds:   eventKinds,
		Columns: trace.ColumnName | trace.ColumnStream | trace.ColumnThread,
		From:    trace.Some(options.From),
		To:      trace.Some(options.To),
	}
	if err := reader.Scan(ctx, query, b.addBatch); err != nil {
		return nil, err
	}
	b.forEachQueue((*eventQueue).Finish)
	b.flattenUntil(math.MaxInt64)
	layout := b.layout(options.To)
	return layout, layout.loadCounters(ctx, reader, options.Worker)
}

// pendingEvent is an event that waits for its turn in time order.
type pendingEvent struct {
	start, end int64
	label      int32
	// stream is an index into layoutBuilder.streams. Only device events use it.
	stream int32
}

// eventQueue puts the events of a scan in time order.
type eventQueue = timeorder.Queue[pendingEvent]

// newEventQueue returns a queue that visits events by start, and an enclosing event before those inside it.
func newEventQueue(visit func(pendingEvent)) *eventQueue {
	compare := func(a, b pendingEvent) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Or(cmp.Compare(b.end, a.end), cmp.Compare(a.label, b.label))
	}
	return timeorder.New(func(e pendingEvent) int64 { return e.start }, compare, visit)
}

// layoutBuilder builds a Layout from the batches of a scan.
type layoutBuilder struct {
	LoadOptions
	labels  *labelTable
	lanes   map[Key]*laneBuilder
	streams []*laneBuilder
	device  deviceRowBuilder

	resolution int64
	// firstStart and lastStart are the earliest and the latest start of any span so far.
	firstStart, lastStart int64
	spanCount             int
}

// laneBuilder builds the rows of one lane.
type laneBuilder struct {
	// queue puts the lane's events in order. It is nil for a stream, because all streams share the device's queue.
	queue  *eventQueue
	stream int32
	rows   []*rowBuilder
}

// addBatch lays out the queued events that the batch's horizon has passed, and then queues the batch's own.
func (b *layoutBuilder) addBatch(batch *trace.Batch) error {
	b.forEachQueue(func(queue *eventQueue) { queue.Advance(batch.Horizon) })
	b.labels.nextBatch()
	var key Key
	var lane *laneBuilder
	for row, kind := range batch.Kind {
		if next := KeyOf(kind, batch.Stream[row], batch.Thread[row]); next != key {
			key = next
			lane = b.laneFor(key)
		}
		event := pendingEvent{
			start:  batch.Start[row],
			end:    batch.Start[row] + max(batch.Duration[row], 1),
			label:  b.labels.idForRow(batch, row),
			stream: lane.stream,
		}
		if key.Type == Stream {
			b.device.queue.Add(event)
		} else {
			lane.queue.Add(event)
		}
	}
	if b.Progress != nil {
		b.Progress(batch.Len(), func() *Layout { return b.layout(batch.Horizon) })
	}
	return nil
}

// laneFor returns the builder of a lane, which it creates if there is none yet.
func (b *layoutBuilder) laneFor(key Key) *laneBuilder {
	lane := b.lanes[key]
	if lane != nil {
		return lane
	}
	lane = &laneBuilder{stream: int32(len(b.streams))}
	b.lanes[key] = lane
	if key.Type == Stream {
		b.streams = append(b.streams, lane)
	} else {
		lane.queue = newEventQueue(func(e pendingEvent) { b.addToLane(lane, e) })
	}
	return lane
}

// forEachQueue calls visit with the device's queue, and with that of each lane that has one.
func (b *layoutBuilder) forEachQueue(visit func(*eventQueue)) {
	visit(b.device.queue)
	for _, lane := range b.lanes {
		if lane.queue != nil {
			visit(lane.queue)
		}
	}
}

// addDeviceEvent adds the next device event to its stream's lane, and to the row of the whole device.
func (b *layoutBuilder) addDeviceEvent(e pendingEvent) {
	b.addToLane(b.streams[e.stream], e)
	b.flattenUntil(e.start)
	b.device.push(e)
}

// addToLane puts an event in the lane's first row that has room. For nested events, that row is their depth.
func (b *layoutBuilder) addToLane(lane *laneBuilder, e pendingEvent) {
	row := 0
	for row < len(lane.rows) && row < maxRows-1 && lane.rows[row].end > e.start {
		row++
	}
	if row == len(lane.rows) {
		lane.rows = append(lane.rows, &rowBuilder{})
	}
	b.addToRow(lane.rows[row], e)
}

// addToRow appends an event to a row, and coarsens the layout if it then has too many spans.
func (b *layoutBuilder) addToRow(row *rowBuilder, e pendingEvent) {
	span := Span{Start: e.start, End: e.end, Label: e.label, Class: b.labels.all[e.label].Class}
	if !row.add(span, b.resolution) {
		return
	}
	if b.spanCount == 0 {
		b.firstStart, b.lastStart = e.start, e.start
	}
	b.firstStart = min(b.firstStart, e.start)
	b.lastStart = max(b.lastStart, e.start)
	b.spanCount++
	if b.spanCount > b.MaxSpans {
		b.coarsen()
	}
}

// coarsen raises the resolution and merges spans until a third of MaxSpans is free, so that it is seldom needed.
// If no resolution can do that, it raises MaxSpans.
func (b *layoutBuilder) coarsen() {
	length := b.lastStart - max(b.firstStart, b.From)
	maxResolution := cmp.Or(b.MaxResolution, math.MaxInt64)
	for b.spanCount > b.MaxSpans*2/3 {
		if b.resolution > length || b.resolution == maxResolution {
			b.MaxSpans = 2 * b.spanCount
			return
		}
		b.resolution = min(max(b.resolution+b.resolution/2, length/int64(b.spanCount), 2), maxResolution)
		b.spanCount = b.device.row.coarsen(b.resolution)
		for _, lane := range b.lanes {
			for _, row := range lane.rows {
				b.spanCount += row.coarsen(b.resolution)
			}
		}
	}
}

// deviceRowBuilder flattens the events of all streams into one row, which at each moment shows the one that began last.
type deviceRowBuilder struct {
	queue *eventQueue
	row   rowBuilder
	// running is a stack of the events that have not ended, with the latest on top. Each ends before the one below it.
	running []pendingEvent
	// doneUntil is the time up to which the row has been built.
	doneUntil int64
}

// push puts an event on top of the stack, and drops the running events that it hides until their ends.
func (f *deviceRowBuilder) push(e pendingEvent) {
	for len(f.running) > 0 && f.running[len(f.running)-1].end <= e.end {
		f.running = f.running[:len(f.running)-1]
	}
	f.running = append(f.running, e)
	f.doneUntil = e.start
}

// flattenUntil extends the device's row up to a moment, with the visible pieces of the running events.
func (b *layoutBuilder) flattenUntil(moment int64) {
	for f := &b.device; len(f.running) > 0 && f.doneUntil < moment; {
		top := f.running[len(f.running)-1]
		if top.end <= moment {
			f.running = f.running[:len(f.running)-1]
		}
		top.start = f.doneUntil
		top.end = min(top.end, moment)
		f.doneUntil = top.end
		b.addToRow(&f.row, top)
	}
}

// layout returns what has been built so far, as a layout that ends at the given time.
func (b *layoutBuilder) layout(to int64) *Layout {
	layout := &Layout{
		From:       b.From,
		To:         to,
		Resolution: b.resolution,
		Lanes:      map[Key][]*Row{},
		Labels:     slices.Clip(b.labels.all),
	}
	for key, lane := range b.lanes {
		for _, row := range lane.rows {
			layout.Lanes[key] = append(layout.Lanes[key], row.finish())
		}
	}
	for key, id := range b.labels.ids {
		if key.kind.OnDevice() {
			layout.HasFamily[b.labels.all[id].Class] = true
		}
	}
	if len(b.streams) > 0 {
		layout.Device = b.device.row.finish()
	}
	return layout
}

// rowBuilder builds one row from spans that come in order of their starts.
type rowBuilder struct {
	spans []Span
	end   int64
	// isMerging is set while more spans are being merged into the last one. mergedTimes then holds their busy times.
	isMerging   bool
	mergedTimes timeByClass
}

// add appends a span, or merges it into the last one if they overlap or together fit the resolution.
// It reports whether the row gained a span.
func (r *rowBuilder) add(s Span, resolution int64) bool {
	if n := len(r.spans); n > 0 && (s.Start < r.end || s.End-r.spans[n-1].Start <= resolution) {
		if !r.isMerging {
			last := &r.spans[n-1]
			r.isMerging = true
			r.mergedTimes = timeByClass{}
			r.mergedTimes[last.Class] = last.busyNS()
		}
		r.mergedTimes[s.Class] += s.busyNS()
		r.end = max(r.end, s.End)
		return false
	}
	r.finishMerge()
	r.spans = append(r.spans, s)
	r.end = s.End
	return true
}

// finishMerge turns the last span into a merged one, if others have been merged into it.
func (r *rowBuilder) finishMerge() {
	if !r.isMerging {
		return
	}
	last := &r.spans[len(r.spans)-1]
	busyNS, class := r.mergedTimes.sum()
	idle := max(1-float64(busyNS)/float64(r.end-last.Start), 0)
	*last = Span{Start: last.Start, End: r.end, idleShare: uint16(idle*idleScale + 0.5), Class: class, IsMerged: true}
	r.isMerging = false
}

// coarsen merges the row's spans again at a coarser resolution, and returns how many are left.
func (r *rowBuilder) coarsen(resolution int64) int {
	r.finishMerge()
	old := r.spans
	r.spans = r.spans[:0]
	for _, s := range old {
		r.add(s, resolution)
	}
	return len(r.spans)
}

// finish returns a copy of the row so far, without spare capacity.
func (r *rowBuilder) finish() *Row {
	r.finishMerge()
	return NewRow(slices.Clone(r.spans))
}
