package counters

import (
	"cmp"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// Engine is one engine's load. docs/counters.md defines its fields.
type Engine struct {
	Worker  int32   `json:"worker"`
	Host    *string `json:"host"`
	Role    *string `json:"role"`
	Replica *string `json:"replica"`
	Address *string `json:"address"`

	KVUsage       *float64       `json:"kv_usage"`
	PeakKVUsage   *float64       `json:"peak_kv_usage"`
	Running       *float64       `json:"running"`
	PeakRunning   trace.Optional `json:"peak_running"`
	Queued        *float64       `json:"queued"`
	PeakQueued    trace.Optional `json:"peak_queued"`
	Preemptions   trace.Optional `json:"preemptions"`
	CacheHitShare *float64       `json:"cache_hit_share"`

	usage series
}

// measureEngines takes each measure from the recorder or from /metrics, whichever has more of it.
func measureEngines(subjects []*subject) []*Engine {
	return stats.Map(
		stats.GroupBy(subjects, func(s *subject) int32 { return s.worker.ID }),
		func(views []*subject) *Engine {
			w := views[0].worker
			if w.Role == trace.HostRole {
				w.Role = ""
			}
			all, address := map[counter.Measure]series{}, ""
			for _, view := range views {
				w.Role, address = cmp.Or(w.Role, view.Role), cmp.Or(view.Engine, address)
				for measure, s := range view.series {
					if len(s) > len(all[measure]) {
						all[measure] = s
					}
				}
			}
			e := &Engine{
				Worker:      w.ID,
				Host:        known(w.Host),
				Role:        known(w.Role),
				Replica:     known(w.Replica),
				Address:     known(address),
				usage:       all[counter.KVUsage],
				KVUsage:     all[counter.KVUsage].figure(series.mean),
				PeakKVUsage: all[counter.KVUsage].figure(series.peak),
				Running: all[counter.Running].figure(
					series.mean,
				),
				PeakRunning: count(all[counter.Running].figure(series.peak)),
				Queued:      all[counter.Queued].figure(series.mean),
				PeakQueued:  count(all[counter.Queued].figure(series.peak)),
			}
			if s := all[counter.Preemptions]; len(s) > 1 {
				e.Preemptions = trace.Some(whole(s.growth()))
			}
			if s := all[counter.CachedTokens]; len(s) > 1 {
				e.CacheHitShare = stats.KnownShare(s.growth(), all[counter.PromptTokens].growth())
			}
			return e
		},
	)
}

const nearlyFull = 0.95

// IsSaturated reports whether the KV cache, and not compute, limits its load.
func (e *Engine) IsSaturated() bool {
	if len(e.usage) == 0 {
		return false
	}
	// A cache can fill and preempt between two samples.
	preempts := e.Preemptions.Or(0) > 0 && *e.PeakKVUsage >= 0.7
	return *e.KVUsage >= 0.85 || preempts ||
		e.PeakQueued.Or(0) > 0 && e.usage.share(func(p point) bool { return p.value >= nearlyFull }) >= 0.2
}

// Fullest says when the cache was at or near its peak. It needs a KVUsage.
func (e *Engine) Fullest() Span {
	return e.usage.when(func(p point) bool { return p.value >= min(*e.PeakKVUsage, nearlyFull) })
}
