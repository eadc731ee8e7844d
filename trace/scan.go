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

// Query selects events and columns. Its zero value reads the kind, start, duration and worker of every event.
type Query struct {
	// Columns lists the columns to read besides those four.
	Columns Columns
	// Kinds and Workers keep only the events of the listed kinds and worker IDs. Nil keeps all.
	Kinds   []Kind
	Workers []int32
	// From and To keep only the events that overlap [From, To), in nanoseconds. An event with no duration overlaps
	// the range if it starts inside it.
	From, To Optional
}

// overlaps reports whether an event from start to end overlaps the query's time range.
func (q Query) overlaps(start, end int64) bool {
	from := q.From.Or(math.MinInt64)
	return (!q.To.Known() || start < q.To.Or(0)) && (end > from || start >= from)
}

// wantsKind reports whether the query keeps events of a kind. It never keeps a kind that this release does not know.
func (q Query) wantsKind(kind Kind) bool {
	return kind.isKnown() && (q.Kinds == nil || slices.Contains(q.Kinds, kind))
}

func (q Query) wantsWorker(id int32) bool { return q.Workers == nil || slices.Contains(q.Workers, id) }

// mayMatchPart reports whether a part can hold events that match the query, judging by its index.
// shift is added to the part's times.
func (q Query) mayMatchPart(p partIndex, shift int64) bool {
	start := p.Start + shift
	end := p.End + shift
	overlaps := q.overlaps(start, end) || q.overlaps(end, end) // The part may end with an event of no duration.
	return overlaps && q.wantsWorker(p.Worker) &&
		slices.ContainsFunc(p.Kinds, func(name string) bool { return q.wantsKind(kindNamed(name)) })
}

// partLocation identifies one part of one segment.
type partLocation struct {
	segment *segment
	part    int
	// horizon is the earliest start of the part's events.
	horizon int64
}

// Scan calls visit with each batch of the events that match the query, and stops at the first error that it returns.
// A batch holds one worker's events in no set order, and is valid only during the call. Scan skips damaged segments,
// and Warnings then lists them.
func (r *Reader) Scan(ctx context.Context, query Query, visit func(*Batch) error) error {
	var wanted [math.MaxUint8 + 1]bool
	for kind := range wanted {
		wanted[kind] = query.wantsKind(Kind(kind))
	}
	for _, f := range r.filters {
		query.Columns |= f.columns
	}
	source := partReader{dir: r.dir}
	defer source.close()
	var batch Batch
	var rows []int32
	for _, at := range r.partsFor(query) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if at.segment.verify(r.dir) != nil {
			continue
		}
		if err := source.read(&batch, at, query.Columns); err != nil {
			at.segment.markDamaged(err)
			continue
		}
		part := at.segment.Parts[at.part]
		if shift := r.shifts[part.Worker]; shift != 0 {
			for row := range batch.Start {
				batch.Start[row] += shift
			}
		}
		includesAll := r.includesWholePart(part)
		rows = batch.selectRows(rows, func(row int) bool {
			return wanted[batch.Kind[row]] && query.overlaps(batch.Start[row], batch.Start[row]+batch.Duration[row]) &&
				(includesAll || r.includesRow(&batch, row))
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

// partsFor lists the parts that may hold events which match the query, earliest first.
func (r *Reader) partsFor(query Query) (parts []partLocation) {
	for _, s := range r.segments {
		for index, p := range s.Parts {
			if shift := r.shifts[p.Worker]; query.mayMatchPart(p, shift) && r.mayIncludePart(p) {
				parts = append(parts, partLocation{s, index, p.Start + shift})
			}
		}
	}
	slices.SortStableFunc(parts, func(a, b partLocation) int { return cmp.Compare(a.horizon, b.horizon) })
	return parts
}

// partReader decodes parts into batches. It keeps the last segment open, because its other parts tend to follow.
type partReader struct {
	dir     string
	segment *segment
	file    *os.File
	arrow   arrowfile.File
}

// read replaces a batch with the wanted columns of a part.
func (p *partReader) read(into *Batch, at partLocation, wanted Columns) error {
	if p.segment != at.segment {
		if err := p.open(at.segment); err != nil {
			return err
		}
	}
	if err := p.arrow.Select(at.part); err != nil {
		return err
	}
	return into.decode(&p.arrow, wanted)
}

// open closes the current segment's file, and opens that of s.
func (p *partReader) open(s *segment) (err error) {
	p.close()
	p.file, err = os.Open(filepath.Join(p.dir, s.name))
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

// close closes the current segment's file, if one is open.
func (p *partReader) close() {
	if p.file != nil {
		_ = p.file.Close() // Nothing was written to it.
	}
	p.file = nil
	p.segment = nil
}
