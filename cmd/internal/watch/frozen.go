package watch

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// frozenCounters notices a stalled engine whose kernels are not being recorded: it has
// running requests, and neither its token counts nor its KV cache change.
type frozenCounters struct {
	limit   time.Duration
	engines map[int32]*standstill // by the worker that holds the counters
}

// engineProgress is the counters that move while an engine works. The cache's use does in a long prefill.
type engineProgress struct{ promptTokens, outputTokens, kvUsage float64 }

type standstill struct {
	progress engineProgress
	since    time.Time
	raised   bool
}

type engineReadings struct {
	progress     engineProgress
	running      float64
	countsTokens bool
	showsKVUsage bool
}

// withoutRecordedEngines leaves out the engines of which some kernels have been recorded by the schedule, and so are judged by those.
func withoutRecordedEngines(workers, scheduled map[int32]member) map[int32]member {
	recorded := map[engineKey]bool{}
	for _, m := range scheduled {
		if !m.worked.IsZero() {
			recorded[engineKey{m.Role, m.Replica}] = true
		}
	}
	rest := map[int32]member{}
	for id, m := range workers {
		holdsForRecorded := m.Role == trace.HostRole && len(recorded) > 0 // as with --metrics-url
		if !recorded[engineKey{m.Role, m.Replica}] && !holdsForRecorded {
			rest[id] = m
		}
	}
	return rest
}

func readingsByEngine(readings []reading) map[int32]*engineReadings {
	engines := map[int32]*engineReadings{}
	for _, r := range readings {
		if r.source.Engine == "" {
			continue
		}
		e := cmp.Or(engines[r.worker], &engineReadings{})
		engines[r.worker] = e
		switch r.measure {
		case counter.Running:
			e.running = r.value
		case counter.PromptTokens:
			e.progress.promptTokens = r.value
		case counter.OutputTokens:
			e.progress.outputTokens, e.countsTokens = r.value, true
		case counter.KVUsage:
			e.progress.kvUsage, e.showsKVUsage = r.value, true
		}
	}
	return engines
}

func (f *frozenCounters) check(workers map[int32]member, readings []reading, now time.Time) (alarms []alarm) {
	standing := map[int32]*standstill{}
	for id, e := range readingsByEngine(readings) {
		holder, watched := workers[id]
		// Some engines count tokens only when a request ends, so without the cache's use a long request looks frozen.
		if !watched || e.running == 0 || !e.countsTokens || !e.showsKVUsage {
			continue
		}
		still := f.engines[id]
		if still == nil || still.progress != e.progress {
			still = &standstill{progress: e.progress, since: now}
		}
		standing[id] = still
		limit := f.limit
		if holder.Engine != "vllm" { // Only vLLM's gauges are known to follow each step.
			limit = max(limit, staleInSGLang)
		}
		if now.Sub(still.since) >= limit && !still.raised {
			still.raised = true
			alarms = append(alarms, still.alarm(holder, e.running, now))
		}
	}
	f.engines = standing
	return alarms
}

func (s *standstill) alarm(holder member, running float64, now time.Time) alarm {
	name := strings.TrimSpace("The engine " + holder.Replica)
	found := finding.Finding{
		ID:       "steps-stopped",
		Severity: finding.Error,
		Summary: fmt.Sprintf(
			"%s has counted no token for %.0f s, with %.0f request(s) running.",
			name,
			now.Sub(s.since).Seconds(),
			running,
		),
		Evidence: []finding.Evidence{{
			Text: "Its counters last changed here.", Worker: new(int64(holder.ID)), StartNS: new(s.since.UnixNano()),
		}},
		Advice: "`py-spy dump` on each rank shows where it is. An engine also stands still while it exports a profile.",
	}
	return alarm{Finding: found, reason: byStall, at: s.since, subject: fmt.Sprint(name, holder.ID)}
}
