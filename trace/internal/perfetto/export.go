package perfetto

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/outlet"
)

type writer struct {
	list
	source  outlet.Source
	lastTID int64
	flows   int64
}

// Write writes every worker as a process, on one timeline.
func Write(ctx context.Context, to io.Writer, s outlet.Source) error {
	if err := s.Reader.Verify(ctx); err != nil { // so that the header has all warnings
		return err
	}
	h := newHeader(s)
	encoded, err := json.Marshal(h)
	if err != nil {
		return err
	}
	w := &writer{
		list: list{
			out:    bufio.NewWriterSize(to, 1<<20),
			quoted: outlet.Cached(quoted),
			object: outlet.Cached(object),
		},
		source:  s,
		lastTID: int64(len(h.Workers)),
	}
	fmt.Fprintf(w.out, "{%q:%s,\n\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", headerKey, encoded)

	var holders []int32
	byHolder := map[int32]map[int32]*process{}
	for i, worker := range h.Workers {
		holder := outlet.Holder(worker.Worker)
		if byHolder[holder] == nil {
			byHolder[holder], holders = map[int32]*process{}, append(holders, holder)
		}
		byHolder[holder][worker.ID] = w.newProcess(i+1, worker.Worker, worker.ShiftNS-h.OriginNS)
	}
	var order [][]int32
	for _, holder := range holders {
		order = append(order, slices.Sorted(maps.Keys(byHolder[holder])))
	}
	scanner := outlet.NewScanner(s.Reader, order, nil)
	for i, holder := range holders {
		scan := func(visit func(*trace.Batch) error) error { return scanner.Scan(ctx, i, visit) }
		if err := w.writeEvents(ctx, byHolder[holder], scan); err != nil {
			return err
		}
	}
	fmt.Fprint(w.out, "\n]}\n")
	return w.out.Flush()
}

func newHeader(s outlet.Source) header {
	h := header{Version: version, OriginNS: math.MaxInt64, Workers: []placed{}, Warnings: s.Reader.Warnings()}
	for _, w := range outlet.Workers(s) {
		h.Workers = append(h.Workers, placed{w, s.Workers[w.ID].ShiftNS})
		for _, step := range s.Workers[w.ID].Steps {
			if !step.Omitted {
				h.OriginNS = min(h.OriginNS, step.StartNS+s.Workers[w.ID].ShiftNS)
			}
		}
	}
	for _, extent := range s.Reader.Extents() {
		h.OriginNS = min(h.OriginNS, extent.Start+s.Workers[extent.Worker].ShiftNS)
	}
	if h.OriginNS == math.MaxInt64 {
		h.OriginNS = 0
	}
	return h
}

// process is one worker as Perfetto shows it.
type process struct {
	*list
	pid     int
	shift   int64
	lastTID *int64 // no two lanes in the file have the same
	lanes   map[track]*lanes
	series  map[seriesKey]*series
	taken   map[string]bool // counters' track names
}

func (w *writer) newProcess(pid int, worker trace.Worker, shift int64) *process {
	p := &process{
		list: &w.list, pid: pid, shift: shift, lastTID: &w.lastTID,
		lanes: map[track]*lanes{}, series: map[seriesKey]*series{}, taken: map[string]bool{},
	}
	label := outlet.Label(w.source, worker.ID)
	if worker.Untimed {
		label += " (kernels measured one by one)"
	}
	p.begin('M', "", "process_name", pid).args().text("name", label).end("}}")
	p.begin('M', "", "process_sort_index", pid).args().integer("sort_index", trace.Some(int64(pid))).end("}}")

	steps := slices.DeleteFunc(
		slices.Clone(w.source.Workers[worker.ID].Steps),
		func(s outlet.Step) bool { return s.Omitted },
	)
	slices.SortStableFunc(steps, func(a, b outlet.Step) int { return cmp.Compare(a.StartNS, b.StartNS) })
	for _, step := range steps {
		name := cmp.Or(step.Phase, "step")
		if !step.MarkNS.Known() {
			name += " (inferred)"
		}
		p.beginSlice(track{class: stepClass}, derived, name, step.StartNS, step.EndNS-step.StartNS)
		p.integer("requests", step.Requests).integer("tokens", step.Tokens).end("}}")
	}
	return p
}

// beginSlice writes up to the slice's arguments, and returns its lane's tid.
func (p *process) beginSlice(t track, category, name string, start, duration int64) trace.Optional {
	if p.lanes[t] == nil {
		p.lanes[t] = &lanes{}
	}
	taken := p.lanes[t].take(start, start+duration, t.nests())
	if at := taken.number; taken.tid == 0 {
		*p.lastTID++
		taken.tid = *p.lastTID
		tid, order := trace.Some(*p.lastTID), int64(t.class)*1e8+max(t.number.Or(0), 0)%1e6*100+int64(min(at, 99))
		p.begin('M', "", "thread_name", p.pid).integer("tid", tid).args().text("name", t.name(at)).end("}}")
		p.begin(
			'M',
			"",
			"thread_sort_index",
			p.pid,
		).integer(
			"tid",
			tid,
		).args().integer(
			"sort_index",
			trace.Some(order),
		).end(
			"}}",
		)
	}
	tid := trace.Some(taken.tid)
	p.begin('X', category, name, p.pid).integer("tid", tid).time("ts", start+p.shift).time("dur", duration).args()
	return tid
}

// writeEvents writes those of the workers of one real process, which share their launches.
func (w *writer) writeEvents(ctx context.Context, processes map[int32]*process, scan scanFunc) error {
	var waiting launches
	return inOrder(ctx, scan, func(e *trace.Event) error {
		p := processes[e.Worker]
		if e.Kind == trace.Counter {
			p.writeSample(e)
			return w.err
		}
		here := anchor{p.pid, p.beginSlice(trackOf(e), e.Kind.String(), e.Name, e.Start, e.Duration), e.Start + p.shift}
		p.integer(
			"device",
			e.Device,
		).integer(
			"stream",
			e.Stream,
		).integer(
			"thread",
			e.Thread,
		).integer(
			"correlation",
			e.Correlation,
		).
			integer(
				"operator",
				e.Operator,
			).integer(
			"bytes",
			e.Bytes,
		).integer(
			"sequence",
			e.Sequence,
		).attributes(
			e.Attributes,
		).text(
			"stack",
			e.Stack,
		).end(
			"}}",
		)
		if e.Kind == trace.Launch && e.Correlation.Known() {
			waiting.add(e.Correlation, here)
		} else if e.Kind.OnDevice() && !e.Thread.Known() {
			if launch, found := waiting.take(e.Correlation); found {
				w.writeFlow(launch, here)
			}
		}
		return w.err
	})
}
