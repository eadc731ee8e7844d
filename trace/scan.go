package trace

import (
	"cmp"
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/kernelight/kernelight/trace/internal/arrowfile"
)

// Query chooses events. Its zero value reads the kind, times and worker of all.
type Query struct {
	Columns Columns
	Kinds   []Kind  // nil for all
	Workers []int32 // nil for all
	// From and To keep the events that overlap [From, To). An event with no
	// duration overlaps it if it starts inside.
	From, To Optional
}

func (q Query) overlaps(start, end int64) bool {
	from := q.From.Or(math.MinInt64)
	return (!q.To.Known() || start < q.To.Or(0)) && (end > from || start >= from)
}

func (q Query) wants(kind Kind) bool {
	return kind.known() && (q.Kinds == nil || slices.Contains(q.Kinds, kind))
}

func (q Query) wantsWorker(id int32) bool { return q.Workers == nil || slices.Contains(q.Workers, id) }

func (q Query) mayChoose(p part, shift int64) bool {
	start, end := p.Start+shift, p.End+shift
	// The part may end with an event of no duration.
	return q.wantsWorker(p.Worker) && (q.overlaps(start, end) || q.overlaps(end, end)) &&
		slices.ContainsFunc(p.Kinds, func(name string) bool { return q.wants(kindNamed(name)) })
}

// located is a part, and where to find it.
type located struct {
	segment *segment
	index   int
	horizon int64
}

// Scan calls visit with each batch of the chosen events, and stops at its first
// error. A batch holds one worker's events in no set order, and is valid only
// during the call. Damaged segments are passed over; see Warnings.
func (r *Reader) Scan(ctx context.Context, query Query, visit func(*Batch) error) error {
	var wanted [math.MaxUint8 + 1]bool
	for kind := range wanted {
		wanted[kind] = query.wants(Kind(kind))
	}
	for _, f := range r.filters {
		query.Columns |= f.columns
	}
	source := partSource{folder: r.folder}
	defer source.close()
	var batch Batch
	var rows []int32
	for _, at := range r.plan(query) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if at.segment.verify(r.folder) != nil {
			continue
		}
		if err := source.read(&batch, at, query.Columns); err != nil {
			at.segment.condemn(err)
			continue
		}
		if shift := r.shifts[at.segment.Parts[at.index].Worker]; shift != 0 {
			for row := range batch.Start {
				batch.Start[row] += shift
			}
		}
		whole := r.admitsAllOf(at.segment.Parts[at.index])
		rows = batch.selectRows(rows, func(row int) bool {
			return wanted[batch.Kind[row]] && query.overlaps(batch.Start[row], batch.Start[row]+batch.Duration[row]) &&
				(whole || r.admitsRow(&batch, row))
		})
		if len(rows) == 0 {
			continue
		}
		batch.keepRows(rows)
		batch.Horizon = at.horizon
		if err := visit(&batch); err != nil {
			return err
		}
	}
	return nil
}

// plan lists the parts that may hold the chosen events, earliest first.
func (r *Reader) plan(query Query) (plan []located) {
	for _, s := range r.segments {
		for index, p := range s.Parts {
			if shift := r.shifts[p.Worker]; query.mayChoose(p, shift) && r.admitsPart(p) {
				plan = append(plan, located{s, index, p.Start + shift})
			}
		}
	}
	slices.SortStableFunc(plan, func(a, b located) int { return cmp.Compare(a.horizon, b.horizon) })
	return plan
}

// partSource keeps the last segment open, since its other parts tend to follow.
type partSource struct {
	folder  string
	segment *segment
	file    *os.File
	arrow   arrowfile.File
}

func (p *partSource) read(into *Batch, at located, wanted Columns) error {
	if p.segment != at.segment {
		if err := p.open(at.segment); err != nil {
			return err
		}
	}
	if err := p.arrow.Select(at.index); err != nil {
		return err
	}
	return into.decode(&p.arrow, wanted)
}

func (p *partSource) open(s *segment) (err error) {
	p.close()
	p.file, err = os.Open(filepath.Join(p.folder, s.name))
	if err != nil {
		return err
	}
	info, err := p.file.Stat()
	if err == nil {
		err = p.arrow.Open(p.file, info.Size())
	}
	if err == nil {
		p.segment = s
	}
	return err
}

func (p *partSource) close() {
	if p.file != nil {
		_ = p.file.Close() // it was only read
	}
	p.file, p.segment = nil, nil
}
