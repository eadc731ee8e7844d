package scheduler

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/internal/format"
)

// statsInterval is the shortest time between two lines of statistics in the log.
const statsInterval = time.Second

// Stats holds the scheduler's current gauges, and its totals since it started.
type Stats struct {
	Running, Waiting int64
	// CacheUsage runs from 0 to 1. Blocks that are kept only for prefix reuse count as free.
	CacheUsage float64

	PromptTokens, CachedTokens, GeneratedTokens, Preemptions int64
	Finished                                                 map[Outcome]int64
}

// monitor reports what the scheduler does to the log, the recorder and /metrics.
type monitor struct {
	recorder *recorder.Recorder
	labels   struct{ request, running, queued, usage, preemptions recorder.Label }

	finished map[Outcome]*atomic.Int64
	// totals belongs to the scheduler's goroutine. Other goroutines read the copy in published.
	totals    Stats
	published atomic.Pointer[Stats]
	logged    Stats
	loggedAt  time.Time
}

func newMonitor(r *recorder.Recorder) *monitor {
	m := &monitor{recorder: r, finished: map[Outcome]*atomic.Int64{}, loggedAt: time.Now()}
	for _, outcome := range Outcomes {
		m.finished[outcome] = new(atomic.Int64)
	}
	m.labels.request = r.Label(recorder.Request, "completion")
	m.labels.running = r.Label(recorder.Counter, "requests_running")
	m.labels.queued = r.Label(recorder.Counter, "requests_queued")
	m.labels.usage = r.Label(recorder.Counter, "kv_cache_usage")
	m.labels.preemptions = r.Label(recorder.Counter, "preemptions_total")
	m.published.Store(new(m.totals))
	return m
}

// publish makes the current statistics visible to Stats. While the engine is busy it also logs them,
// once every statsInterval.
func (m *monitor) publish(running int, usage float64) {
	m.totals.Running = int64(running)
	m.totals.CacheUsage = usage
	m.published.Store(new(m.totals))
	elapsed := time.Since(m.loggedAt)
	if elapsed < statsInterval {
		return
	}
	if running > 0 || m.totals.GeneratedTokens > m.logged.GeneratedTokens {
		perSecond := func(tokens int64) int64 { return int64(float64(tokens) / elapsed.Seconds()) }
		slog.Info("stats",
			"running", running,
			"waiting", m.totals.Waiting,
			"kv_usage", format.PrecisePercent(usage),
			"preemptions", m.totals.Preemptions,
			"prompt_tokens_per_s", perSecond(m.totals.PromptTokens-m.logged.PromptTokens),
			"output_tokens_per_s", perSecond(m.totals.GeneratedTokens-m.logged.GeneratedTokens))
	}
	m.logged = m.totals
	m.loggedAt = time.Now()
}

// sampleCounters records the scheduler's load in the trace.
func (m *monitor) sampleCounters(running int, queued int64, usage float64) {
	m.totals.Waiting = queued
	m.recorder.Sample(m.labels.running, float64(running))
	m.recorder.Sample(m.labels.queued, float64(queued))
	m.recorder.Sample(m.labels.usage, usage)
	m.recorder.Sample(m.labels.preemptions, float64(m.totals.Preemptions))
}

// reportFinished counts, logs and records a request that has ended. logDetails are further keys and values
// for its log line. Any goroutine may call it.
func (m *monitor) reportFinished(seq *sequence, logDetails ...any) {
	m.finished[seq.Outcome].Add(1)
	elapsed := time.Since(seq.Arrived)
	queued := elapsed - seq.PrefillTime
	if !seq.started.IsZero() {
		queued = seq.started.Sub(seq.Arrived) - seq.PrefillTime
	}
	level, message := describeOutcome(seq)
	fields := []any{
		"id", seq.ID,
		"prompt_tokens", len(seq.Prompt),
		"cached_tokens", seq.CachedTokens,
		"output_tokens", seq.generated(),
		"queued", queued.Round(time.Millisecond),
		"elapsed", elapsed.Round(time.Millisecond),
		"abandoned", seq.abandoned,
	}
	slog.Log(context.Background(), level, message, append(fields, logDetails...)...)

	if m.recorder.Recording() {
		details := recorder.Details{Sequence: seq.number, Attributes: requestAttributes(seq, queued)}
		m.recorder.Record(m.labels.request, seq.Arrived, elapsed, details)
	}
}

// describeOutcome returns the level and the message of the log line for a request that has ended.
func describeOutcome(seq *sequence) (slog.Level, string) {
	switch seq.Outcome {
	case Cancelled:
		return slog.LevelInfo, "client disconnected; request cancelled"
	case TimedOut:
		if !seq.overdue(time.Now()) {
			return slog.LevelError, "request timed out in the prefill engine"
		}
		return slog.LevelError, fmt.Sprintf("request timed out: e2eTimeout of %v passed", seq.Deadline.Sub(seq.Arrived))
	case PrefillFailed:
		return slog.LevelError, "request failed"
	case TransferFailed:
		return slog.LevelError, "request failed: its KV transfer failed"
	}
	return slog.LevelInfo, "request finished"
}

// requestAttributes returns the JSON object that describes a finished request in the trace.
func requestAttributes(seq *sequence, queued time.Duration) []byte {
	text := fmt.Appendf(nil, `{"id":%q,"outcome":%q`, seq.ID, seq.Outcome)
	text = fmt.Appendf(text, `,"prompt_tokens":%d,"cached_tokens":%d`, len(seq.Prompt), seq.CachedTokens)
	text = fmt.Appendf(text, `,"output_tokens":%d,"preemptions":%d`, seq.generated(), seq.preemptions)
	text = fmt.Appendf(text, `,"abandoned":%v,"queue_ns":%d`, seq.abandoned, queued)
	if seq.generated() > 0 {
		text = fmt.Appendf(text, `,"first_token_ns":%d`, seq.firstToken.Sub(seq.Arrived))
	}
	if seq.PrefillTime > 0 {
		text = fmt.Appendf(text, `,"remote_prefill_ns":%d`, seq.PrefillTime)
	}
	return append(text, '}')
}
