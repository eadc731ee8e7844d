package trace

import "slices"

// Extent summarizes a group of one worker's events that are stored together.
type Extent struct {
	Worker int32
	// Start is the earliest start of the events, and End is their latest end.
	Start, End int64
	Events     int
	// OnDevice is set if all the events are device work. Otherwise none of them is.
	OnDevice bool
	// HasOperators is set if some of the events are a framework's operators on the host.
	HasOperators bool
}

// Extents tells from the trace's index where its events lie, without reading any of them.
// The extents may overlap, and come in no set order.
func (r *Reader) Extents() (extents []Extent) {
	for _, s := range r.segments {
		for _, p := range s.Parts {
			if len(p.Kinds) == 0 || !r.mayIncludePart(p) {
				continue
			}
			shift := r.shifts[p.Worker]
			extents = append(extents, Extent{
				Worker:       p.Worker,
				Start:        p.Start + shift,
				End:          p.End + shift,
				Events:       p.Rows,
				OnDevice:     kindNamed(p.Kinds[0]).OnDevice(),
				HasOperators: slices.Contains(p.Kinds, Operator.String()),
			})
		}
	}
	return extents
}

// Narrow returns a reader of only the workers and events that match at least one of the queries.
// It can be used until r is closed. Its Len and Extents may count events that it leaves out.
func (r *Reader) Narrow(queries ...Query) *Reader {
	narrow := &Reader{
		dir:        r.dir,
		manifest:   r.manifest,
		shifts:     r.shifts,
		narrowings: append(slices.Clip(r.narrowings), queries),
		filters:    r.filters,
	}
	narrow.manifest.Workers = slices.DeleteFunc(r.Workers(), func(w Worker) bool {
		return !slices.ContainsFunc(queries, func(q Query) bool { return q.wantsWorker(w.ID) })
	})
	for _, s := range r.segments {
		if s.damage() != nil || slices.ContainsFunc(s.Parts, narrow.mayIncludePart) {
			narrow.segments = append(narrow.segments, s)
		}
	}
	return narrow
}

// rowFilter is a condition given to Reader.Where, with the columns that it reads.
type rowFilter struct {
	columns Columns
	keep    func(b *Batch, row int) bool
}

// Where returns a reader of only the events for which keep is true. It can be used until r is closed.
// keep sees at least the given columns, and may be called concurrently.
func (r *Reader) Where(columns Columns, keep func(b *Batch, row int) bool) *Reader {
	narrow := r.Narrow(Query{})
	narrow.filters = append(slices.Clip(r.filters), rowFilter{columns, keep})
	return narrow
}

// passesNarrowing reports whether, for each call of Narrow that led to this reader, one of its queries matches.
func (r *Reader) passesNarrowing(matches func(*Query) bool) bool {
nextNarrowing:
	for _, queries := range r.narrowings {
		for i := range queries {
			if matches(&queries[i]) {
				continue nextNarrowing
			}
		}
		return false
	}
	return true
}

// mayIncludePart reports whether a narrowed reader can include any of a part's events, judging by its index.
func (r *Reader) mayIncludePart(p partIndex) bool {
	return r.passesNarrowing(func(q *Query) bool { return q.mayMatchPart(p, r.shifts[p.Worker]) })
}

// includesWholePart reports whether a narrowed reader includes all of a part's events, so that no row needs a check.
func (r *Reader) includesWholePart(p partIndex) bool {
	start := p.Start + r.shifts[p.Worker]
	end := p.End + r.shifts[p.Worker]
	return r.filters == nil && r.passesNarrowing(func(q *Query) bool {
		coversTimes := q.overlaps(start, start) && q.overlaps(end, end)
		return q.Kinds == nil && q.wantsWorker(p.Worker) && coversTimes
	})
}

// includesRow reports whether an event passes all the calls of Where and Narrow that led to this reader.
func (r *Reader) includesRow(b *Batch, row int) bool {
	for _, f := range r.filters {
		if !f.keep(b, row) {
			return false
		}
	}
	return r.passesNarrowing(func(q *Query) bool {
		return q.overlaps(b.Start[row], b.Start[row]+b.Duration[row]) && q.wantsKind(b.Kind[row]) &&
			q.wantsWorker(b.Worker[row])
	})
}
