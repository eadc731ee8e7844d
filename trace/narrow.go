package trace

import "slices"

// Extent is a stretch of one worker's events that is stored together.
type Extent struct {
	Worker     int32
	Start, End int64
	Events     int
	OnDevice   bool // they are all device work, or else none is
	// HasOperators is set if some are a framework's operators on the host.
	HasOperators bool
}

// Extents says where a trace's events lie, without reading any. They overlap, and come in no set order.
func (r *Reader) Extents() (extents []Extent) {
	for _, s := range r.segments {
		for _, p := range s.Parts {
			if shift := r.shifts[p.Worker]; r.admitsPart(p) && len(p.Kinds) > 0 {
				extents = append(extents, Extent{
					Worker: p.Worker,
					Start:  p.Start + shift,
					End:    p.End + shift,
					Events: p.Rows,
					OnDevice: kindNamed(
						p.Kinds[0],
					).OnDevice(),
					HasOperators: slices.Contains(p.Kinds, Operator.String()),
				})
			}
		}
	}
	return extents
}

// Narrow returns a reader of just the workers and events that any of the queries
// chooses. It serves as long as r does. Its Len and Extents may overstate.
func (r *Reader) Narrow(queries ...Query) *Reader {
	narrow := &Reader{
		folder:   r.folder,
		manifest: r.manifest,
		shifts:   r.shifts,
		limits:   append(slices.Clip(r.limits), queries),
		filters:  r.filters,
	}
	narrow.manifest.Workers = slices.DeleteFunc(r.Workers(), func(w Worker) bool {
		return !slices.ContainsFunc(queries, func(q Query) bool { return q.wantsWorker(w.ID) })
	})
	for _, s := range r.segments {
		if s.damage() != nil || slices.ContainsFunc(s.Parts, narrow.admitsPart) {
			narrow.segments = append(narrow.segments, s)
		}
	}
	return narrow
}

type filter struct {
	columns Columns
	keep    func(b *Batch, row int) bool
}

// Where is Narrow for the events that keep chooses. It sees at least the given
// columns, and may be called concurrently.
func (r *Reader) Where(columns Columns, keep func(b *Batch, row int) bool) *Reader {
	narrow := r.Narrow(Query{})
	narrow.filters = append(slices.Clip(r.filters), filter{columns, keep})
	return narrow
}

func (r *Reader) admits(chooses func(*Query) bool) bool {
limits:
	for _, queries := range r.limits {
		for i := range queries {
			if chooses(&queries[i]) {
				continue limits
			}
		}
		return false
	}
	return true
}

func (r *Reader) admitsPart(p part) bool {
	return r.admits(func(q *Query) bool { return q.mayChoose(p, r.shifts[p.Worker]) })
}

// admitsAllOf spares most of a narrow reader's parts a check of each row.
func (r *Reader) admitsAllOf(p part) bool {
	start, end := p.Start+r.shifts[p.Worker], p.End+r.shifts[p.Worker]
	return r.filters == nil && r.admits(func(q *Query) bool {
		return q.Kinds == nil && q.wantsWorker(p.Worker) && q.overlaps(start, start) && q.overlaps(end, end)
	})
}

func (r *Reader) admitsRow(b *Batch, row int) bool {
	for _, f := range r.filters {
		if !f.keep(b, row) {
			return false
		}
	}
	return r.admits(func(q *Query) bool {
		return q.overlaps(b.Start[row], b.Start[row]+b.Duration[row]) && q.wants(b.Kind[row]) &&
			q.wantsWorker(b.Worker[row])
	})
}
