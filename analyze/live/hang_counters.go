package live

import (
	"fmt"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// counterHangDetector detects a hung engine whose kernels are not being recorded. Such an engine has running requests,
// but neither its token counts nor its KV cache usage change.
type counterHangDetector struct {
	limit time.Duration
	// lastChanges is keyed by the worker that holds an engine's counters.
	lastChanges map[int32]*progressChange
}

// engineProgress holds the counters that change while an engine works. During a long prefill only kvUsage does.
type engineProgress struct{ promptTokens, outputTokens, kvUsage float64 }

// progressChange is the latest change of an engine's progress counters.
type progressChange struct {
	progress engineProgress
	at       time.Time
	reported bool
}

// engineState is what an engine's latest counter samples say.
type engineState struct {
	progress        engineProgress
	running         float64
	hasOutputTokens bool
	hasKVUsage      bool
}

// engineStates groups the samples that came from engines' /metrics by the worker that holds them.
func engineStates(samples []Sample) map[int32]engineState {
	states := map[int32]engineState{}
	for _, sample := range samples {
		if sample.Source.Engine == "" {
			continue
		}
		state := states[sample.Worker]
		switch sample.Measure {
		case counter.Running:
			state.running = sample.Value
		case counter.PromptTokens:
			state.progress.promptTokens = sample.Value
		case counter.OutputTokens:
			state.progress.outputTokens = sample.Value
			state.hasOutputTokens = true
		case counter.KVUsage:
			state.progress.kvUsage = sample.Value
			state.hasKVUsage = true
		}
		states[sample.Worker] = state
	}
	return states
}

// check returns an alert for each of the workers' engines whose counters have now been unchanged for the limit.
func (d *counterHangDetector) check(now time.Time, workers Workers, samples []Sample) (alerts []Alert) {
	lastChanges := map[int32]*progressChange{}
	for id, state := range engineStates(samples) {
		worker, isWatched := workers[id]
		// Some engines count tokens only when a request ends. Without KV usage, a long request would look like a hang.
		showsProgress := state.hasOutputTokens && state.hasKVUsage
		if !isWatched || state.running == 0 || !showsProgress {
			continue
		}
		change := d.lastChanges[id]
		if change == nil || change.progress != state.progress {
			change = &progressChange{progress: state.progress, at: now}
		}
		lastChanges[id] = change
		limit := d.limit
		if worker.Engine != "vllm" { // Only vLLM is known to update its gauges after each step.
			limit = max(limit, SGLangCounterLag)
		}
		if now.Sub(change.at) >= limit && !change.reported {
			change.reported = true
			alerts = append(alerts, change.alert(now, worker, state.running))
		}
	}
	d.lastChanges = lastChanges
	return alerts
}

// alert reports that the counters which a worker holds have not changed since this change.
func (c *progressChange) alert(now time.Time, worker trace.ActiveWorker, running float64) Alert {
	name := strings.TrimSpace("The engine " + worker.Replica)
	hang := finding.Finding{
		ID:       StepsStoppedID,
		Severity: finding.Error,
		Summary: fmt.Sprintf("%s has counted no token for %.0f s, with %.0f request(s) running.",
			name, now.Sub(c.at).Seconds(), running),
		Evidence: []finding.Evidence{{
			Text:    "Its counters last changed here.",
			Worker:  new(int64(worker.ID)),
			StartNS: new(c.at.UnixNano()),
		}},
		Advice: "`py-spy dump` on each rank shows where it is stuck. An engine also pauses while it exports a profile.",
	}
	return Alert{Finding: hang, Subject: fmt.Sprint(name, worker.ID), At: c.at}
}
