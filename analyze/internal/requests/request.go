// Package requests says where the time to requests' first tokens went.
package requests

import (
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/idle"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

type request struct {
	idle.Interval `json:"-"`
	ID            string         `json:"id"`
	FirstToken    trace.Optional `json:"first_token_ns"`
	Queue         trace.Optional `json:"queue_ns"`
	RemotePrefill trace.Optional `json:"remote_prefill_ns"`
	Source        string         `json:"source"`
	Outcome       string         `json:"outcome"`
	OutputTokens  trace.Optional `json:"output_tokens"`
	// DelayedByExport is set on a client's request that waited while the engine exported its profile.
	DelayedByExport bool `json:"delayed_by_export"`

	worker int32
	// unanswered is set if it ended with no token. FirstToken is then how long it waited for one.
	unanswered bool
}

func (r request) failed() bool { return trace.IsFailure(r.Outcome) }

// endedWithNoToken tells a request that got no token from one whose first token was not timed.
func (r request) endedWithNoToken() bool {
	cutShort := r.failed() || r.Outcome == "cancelled" || r.Outcome == "interrupted"
	return cutShort && !r.FirstToken.Known() && r.OutputTokens.Or(0) == 0 && !r.DelayedByExport
}

// Requests is a trace's requests, by the worker that recorded them.
type Requests map[int32][]request

// Read loads them, each worker's in order of arrival.
func Read(ctx context.Context, reader *trace.Reader) (Requests, error) {
	all := Requests{}
	err := reader.Scan(
		ctx,
		trace.Query{Kinds: []trace.Kind{trace.Request}, Columns: trace.ColumnAttributes},
		func(b *trace.Batch) error {
			for row, worker := range b.Worker {
				r := request{
					Interval: idle.Interval{Start: b.Start[row], End: b.Start[row] + b.Duration[row]},
					worker:   worker,
				}
				_ = json.Unmarshal([]byte(b.Attributes.At(row)), &r) // what is absent stays unknown
				if r.endedWithNoToken() {
					r.unanswered = true
					r.FirstToken = trace.Some(b.Duration[row])
				}
				all[worker] = append(all[worker], r)
			}
			return nil
		},
	)
	for _, requests := range all {
		slices.SortFunc(requests, func(a, b request) int { return cmp.Compare(a.Start, b.Start) })
	}
	return all, err
}

// sides holds the same requests as each party recorded them.
type sides struct {
	clients, prefills []request
	// answering is those of the engines that answer clients, or the prefill engines' if only they were recorded.
	answering []request
}

func (all Requests) bySide(workers []trace.Worker) (s sides) {
	for _, w := range workers {
		switch w.Role {
		case trace.ClientRole:
			s.clients = append(s.clients, all[w.ID]...)
		case "prefill":
			s.prefills = append(s.prefills, all[w.ID]...)
		default:
			s.answering = append(s.answering, all[w.ID]...)
		}
	}
	if len(s.answering) == 0 {
		s.answering = s.prefills
	}
	return s
}

// ServingByWorker returns when each worker's engine had requests. A client's requests stand in for a lone engine's.
func (all Requests) ServingByWorker(engines [][]trace.Worker, withClients []trace.Worker) map[int32][]idle.Interval {
	byWorker := map[int32][]idle.Interval{}
	for _, engine := range engines {
		serving := all.serving(engine)
		if serving == nil && len(engines) == 1 {
			serving = all.serving(withClients)
		}
		for _, w := range engine {
			byWorker[w.ID] = serving
		}
	}
	return byWorker
}

// serving returns when any of the workers had a request to work on, or nil if they recorded none.
func (all Requests) serving(workers []trace.Worker) (merged []idle.Interval) {
	var intervals []idle.Interval
	for _, w := range workers {
		for _, r := range all[w.ID] {
			if r.Source == "otlp" { // a span comes only once its request has ended, so their gaps prove nothing
				continue
			}
			intervals = append(intervals, idle.Interval{Start: min(r.Start+r.RemotePrefill.Or(0), r.End), End: r.End})
		}
	}
	slices.SortFunc(intervals, func(a, b idle.Interval) int { return cmp.Compare(a.Start, b.Start) })
	for _, i := range intervals {
		if last := len(merged) - 1; last >= 0 && i.Start <= merged[last].End {
			merged[last].End = max(merged[last].End, i.End)
		} else {
			merged = append(merged, i)
		}
	}
	return merged
}

var kvTransfer = regexp.MustCompile(`(?i)kv.*(rail|transfer|rdma)|mooncake|nixl`)

// Transfers returns when a worker was fetching KV from another engine.
func Transfers(t *timeline.Timeline) (transfers []idle.Interval) {
	fetches := make([]bool, len(t.Names))
	for i, name := range t.Names {
		fetches[i] = name.Kind == trace.Memcpy && kvTransfer.MatchString(name.Text)
	}
	for i := 0; slices.Contains(fetches, true) && i < len(t.Events); i++ {
		if e := &t.Events[i]; fetches[e.Name] {
			transfers = append(transfers, idle.Interval{Start: e.Start, End: e.End})
		}
	}
	return transfers
}
