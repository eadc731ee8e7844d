package tui

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// period is the time [from, to).
type period struct{ from, to int64 }

// always is as much time as can be added to and subtracted from without overflow.
var always = period{-1 << 60, 1 << 62}

func (p period) length() int64           { return p.to - p.from }
func (p period) middle() int64           { return p.from + p.length()/2 }
func (p period) holds(moment int64) bool { return p.from <= moment && moment < p.to }

func (p period) within(outer period) period {
	from := min(max(p.from, outer.from), outer.to-1)
	return period{from, max(min(p.to, outer.to), from+1)}
}

func periodOf(e *trace.Event) period { return period{e.Start, e.Start + max(e.Duration, 1)} }

// run is a trace, or a live feed at one moment. Jobs may read all but users and their workers' sheets.
type run struct {
	reader    *trace.Reader // nil until one is open
	period                  // of all its events
	workers   []*worker
	byID      map[int32]*worker
	events    int64
	hasDevice bool
	hostOnly  bool // its operators are analysed in place of device work
	users     int
}

type worker struct {
	trace.Worker
	label   string
	extents []trace.Extent
	events  int64

	// overview is the whole run, and partial the part of it that has been read so far.
	overview *lanes.Sheet
	partial  atomic.Pointer[lanes.Sheet]
	detail   *lanes.Sheet
	ordered  window // of the detail that is there or on its way
	steps    *lanes.Sheet
}

// newRun reads only the trace's index.
func newRun(reader *trace.Reader) *run {
	r := &run{reader: reader, period: period{math.MaxInt64, math.MinInt64}, byID: map[int32]*worker{}, users: 1}
	labels := inspect.WorkerLabels(reader)
	for _, described := range reader.Workers() {
		w := &worker{Worker: described, label: labels[described.ID]}
		r.workers, r.byID[w.ID] = append(r.workers, w), w
	}
	for _, x := range reader.Extents() {
		w := r.byID[x.Worker]
		w.extents, w.events, r.events = append(w.extents, x), w.events+int64(x.Events), r.events+int64(x.Events)
		r.from, r.to, r.hasDevice = min(r.from, x.Start), max(r.to, min(x.End, always.to)+1), r.hasDevice || x.OnDevice
	}
	r.hostOnly = inspect.IsHostOnly(reader)
	r.period = r.within(always)
	if r.events == 0 {
		r.period = period{0, 1}
	}
	slices.SortStableFunc(r.workers, func(a, b *worker) int {
		return cmp.Or(
			compareBools(
				a.Role == trace.ClientRole,
				b.Role == trace.ClientRole,
			),
			compareNames(a.Host, b.Host),
			compareBools(!a.ranks(), !b.ranks()),
			cmp.Compare(a.Role, b.Role),
			compareNames(a.Replica, b.Replica),
			cmp.Compare(a.Rank.Or(-1), b.Rank.Or(-1)),
		)
	})
	return r
}

// compareNames puts n9 before n10.
func compareNames(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// ranks reports whether the worker is one that runs a model.
func (w *worker) ranks() bool { return w.Rank.Known() || w.Device.Known() || w.DeviceType != "" }

func (r *run) release() {
	r.users--
	if r.users == 0 && r.reader != nil {
		_ = r.reader.Close() // at worst a temporary folder stays
	}
}

// eventsIn estimates the events in a period: all workers', and the most of any one.
func (r *run) eventsIn(p period) (total, most int64) {
	for _, w := range r.workers {
		var events float64
		for _, x := range w.extents {
			overlap := min(x.End+1, p.to) - max(x.Start, p.from)
			events += float64(x.Events) * max(float64(overlap), 0) / float64(x.End+1-x.Start)
		}
		total, most = total+int64(events), max(most, int64(events))
	}
	return total, most
}

// allowance is how many events an analysis may take, in all and of one worker.
type allowance struct{ total, ofOne int64 }

// afford returns as much of a period as the allowance permits, around a moment.
func (r *run) afford(p period, around int64, limit allowance) period {
	for part := p; ; {
		if total, most := r.eventsIn(part); total <= limit.total && most <= limit.ofOne || part.length() < 2 {
			return part
		}
		length := part.length() - max(part.length()/5, 1)
		part.from = min(max(around-length/2, p.from), p.to-length)
		part.to = part.from + length
	}
}

func (r *run) hasWork() bool { return r.hasDevice || r.hostOnly }
