package lanes

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// Measures is the device work within a range. An event that crosses an edge counts with its part inside.
type Measures struct {
	Count    int64
	Bytes    int64 // of the copies that record a size
	BusyNS   map[int32]int64
	FamilyNS [FamilyCount]int64
	Kernels  []Total // most time first
}

// Total sums the events of one short name.
type Total struct {
	Label
	Count, NS int64
}

// Measure streams through [from, to), one worker at a time.
func Measure(ctx context.Context, reader *trace.Reader, namer *Namer, from, to int64) (*Measures, error) {
	m, labels := &Measures{BusyNS: map[int32]int64{}}, newLabeller(namer)
	var totals []Total
	for _, worker := range reader.Workers() {
		var busy int64
		reached := from
		q := queue{
			release: func(e queued) { busy, reached = busy+max(e.end-max(e.start, reached), 0), max(reached, e.end) },
		}
		query := trace.Query{
			Workers: []int32{
				worker.ID,
			},
			Kinds:   Stream.Kinds(),
			Columns: trace.ColumnName | trace.ColumnBytes,
			From:    trace.Some(from),
			To:      trace.Some(to),
		}
		err := reader.Scan(ctx, query, func(b *trace.Batch) error {
			q.advance(b.Horizon, false)
			labels.nextBatch()
			for row, start := range b.Start {
				e := queued{start: start, end: min(start+b.Duration[row], to), label: labels.of(b, row)}
				for len(totals) <= int(e.label) {
					totals = append(totals, Total{Label: labels.all[len(totals)]})
				}
				totals[e.label].Count++
				totals[e.label].NS += e.end - max(start, from)
				q.add(e)
				if b.Kind[row] == trace.Memcpy {
					m.Bytes += b.Bytes[row].Or(0)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		q.advance(math.MaxInt64, true)
		if busy > 0 {
			m.BusyNS[worker.ID] = busy
		}
	}
	m.sum(totals)
	return m, nil
}

func (m *Measures) sum(totals []Total) {
	byShort := map[string]Total{}
	for _, t := range totals {
		if t.Count > 0 {
			m.Count, m.FamilyNS[t.Class] = m.Count+t.Count, m.FamilyNS[t.Class]+t.NS
			byShort[t.Short] = Total{t.Label, byShort[t.Short].Count + t.Count, byShort[t.Short].NS + t.NS}
		}
	}
	m.Kernels = slices.SortedFunc(
		maps.Values(byShort),
		func(a, b Total) int { return cmp.Or(cmp.Compare(b.NS, a.NS), cmp.Compare(a.Short, b.Short)) },
	)
}
