package timeline

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

// HostWorker returns the worker that holds this one's host events.
func HostWorker(w trace.Worker) int32 { return int32(w.SharesProcessWith.Or(int64(w.ID))) }

func (t *Timeline) loadHost(ctx context.Context, reader *trace.Reader) error {
	query := trace.Query{
		Workers: []int32{HostWorker(t.Worker)}, Kinds: []trace.Kind{trace.Launch, trace.Step},
		Columns: trace.ColumnName | trace.ColumnCorrelation | trace.ColumnThread | trace.ColumnAttributes,
	}
	err := reader.Scan(ctx, query, func(b *trace.Batch) error {
		kindOf, markOf, nameOf := memo(
			&b.Name,
			KindOfCall,
		), memo(
			&b.Attributes,
			parseMark,
		), memo(
			&b.Name,
			strings.Clone,
		)
		for row, kind := range b.Kind {
			start, end := b.Start[row], b.Start[row]+b.Duration[row]
			if kind == trace.Launch {
				t.Calls = append(t.Calls, Call{start, end, b.Correlation[row], b.Thread[row], kindOf(row)})
				continue
			}
			mark := markOf(row)
			mark.Start, mark.End, mark.Name = start, end, nameOf(row)
			t.Marks = append(t.Marks, mark)
		}
		return nil
	})
	slices.SortFunc(t.Calls, func(a, b Call) int {
		if a.Start != b.Start {
			return cmp.Compare(a.Start, b.Start)
		}
		return cmp.Compare(b.End, a.End)
	})
	slices.SortFunc(
		t.Marks,
		func(a, b Mark) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End)) },
	)
	return err
}

// KindOfCall reads the name of a call into CUDA, HIP or a runtime modelled on them.
func KindOfCall(name string) CallKind {
	switch {
	case strings.Contains(name, "GraphLaunch"):
		return GraphCall
	case strings.Contains(name, "Synchronize"):
		return SyncCall
	case strings.Contains(name, "Memcpy"):
		return CopyCall
	}
	return PlainCall
}

func parseMark(attributes string) Mark {
	var fields struct {
		Phase    string         `json:"phase"`
		Requests trace.Optional `json:"requests"`
		Tokens   trace.Optional `json:"tokens"`
	}
	_ = json.Unmarshal([]byte(attributes), &fields) // a step need not have any
	return Mark{Phase: fields.Phase, Requests: fields.Requests, Tokens: fields.Tokens}
}

// joinLaunches gives each event the first call with its correlation.
func (t *Timeline) joinLaunches() {
	least, most := int64(math.MaxInt64), int64(math.MinInt64)
	for _, call := range t.Calls {
		if call.Correlation.Known() {
			least, most = min(least, call.Correlation.Or(0)), max(most, call.Correlation.Or(0))
		}
	}
	if least > most {
		return
	}
	// Correlations are mostly a counter, for which a table is several times as quick as a map.
	table, sparse := make([]int32, min(uint64(most-least), uint64(16*len(t.Calls)))+1), map[int64]int32{}
	for i, call := range slices.Backward(t.Calls) {
		switch slot := uint64(call.Correlation.Or(0) - least); {
		case !call.Correlation.Known():
		case slot < uint64(len(table)):
			table[slot] = int32(i) + 1
		default:
			sparse[call.Correlation.Or(0)] = int32(i) + 1
		}
	}
	for i := range t.Events {
		e := &t.Events[i]
		switch slot := uint64(e.Correlation.Or(0) - least); {
		case !e.Correlation.Known() || e.OnThread:
		case slot < uint64(len(table)):
			e.Launch = table[slot] - 1
		default:
			e.Launch = sparse[e.Correlation.Or(0)] - 1
		}
	}
}
