package scheduler

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector/recorder"
)

const statsInterval = time.Second

// Stats are the scheduler's gauges, and its totals since it started.
type Stats struct {
	Running, Waiting int64
	CacheUsage       float64 // from 0 to 1; blocks kept only for reuse count as free

	PromptTokens, CachedTokens, GeneratedTokens, Preemptions int64
	Finished                                                 map[Outcome]int64
}

// monitor tells the log, the recorder and /metrics what the scheduler does.
type monitor struct {
	recorder *recorder.Recorder
	labels   struct{ request, running, queued, usage, preemptions recorder.Label }

	finished  map[Outcome]*atomic.Int64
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
	counter := func(name string) recorder.Label { return r.Label(recorder.Counter, name) }
	m.labels.request = r.Label(recorder.Request, "completion")
	m.labels.running, m.labels.queued = counter("requests_running"), counter("requests_queued")
	m.labels.usage, m.labels.preemptions = counter("kv_cache_usage"), counter("preemptions_total")
	m.published.Store(new(m.totals))
	return m
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func (m *monitor) publish(running int, usage float64) {
	m.totals.Running, m.totals.CacheUsage = int64(running), usage
	m.published.Store(new(m.totals))
	elapsed := time.Since(m.loggedAt)
	if elapsed < statsInterval {
		return
	}
	if now := m.totals; running > 0 || now.GeneratedTokens > m.logged.GeneratedTokens {
		perSecond := func(tokens int64) int64 { return int64(float64(tokens) / elapsed.Seconds()) }
		slog.Info(
			"stats",
			"running",
			running,
			"waiting",
			now.Waiting,
			"kv_usage",
			percent(usage),
			"preemptions",
			now.Preemptions,
			"prompt_tokens_per_s",
			perSecond(now.PromptTokens-m.logged.PromptTokens),
			"output_tokens_per_s",
			perSecond(now.GeneratedTokens-m.logged.GeneratedTokens),
		)
	}
	m.logged, m.loggedAt = m.totals, time.Now()
}

func (m *monitor) sample(running int, queued int64, usage float64) {
	m.totals.Waiting = queued
	m.recorder.Sample(m.labels.running, float64(running))
	m.recorder.Sample(m.labels.queued, float64(queued))
	m.recorder.Sample(m.labels.usage, usage)
	m.recorder.Sample(m.labels.preemptions, float64(m.totals.Preemptions))
}

// report tells of a request that has ended, with any more details for the log. Any goroutine may call it.
func (m *monitor) report(seq *sequence, details ...any) {
	m.finished[seq.Outcome].Add(1)
	elapsed := time.Since(seq.Arrived)
	queued := elapsed - seq.PrefillTime
	if !seq.started.IsZero() {
		queued = seq.started.Sub(seq.Arrived) - seq.PrefillTime
	}
	level, message := slog.LevelInfo, "request finished"
	switch seq.Outcome {
	case Cancelled:
		message = "client disconnected; request cancelled"
	case TimedOut:
		level, message = slog.LevelError, "request timed out in the prefill engine"
		if seq.overdue(time.Now()) {
			message = fmt.Sprintf("request timed out: e2eTimeout of %v passed", seq.Deadline.Sub(seq.Arrived))
		}
	case PrefillFailed:
		level, message = slog.LevelError, "request failed"
	case TransferFailed:
		level, message = slog.LevelError, "request failed: its KV transfer failed"
	}
	slog.Log(
		context.Background(),
		level,
		message,
		append([]any{
			"id",
			seq.ID,
			"prompt_tokens",
			len(seq.Prompt),
			"cached_tokens",
			seq.CachedTokens,
			"output_tokens",
			seq.generated(),
			"queued",
			queued.Round(time.Millisecond),
			"elapsed",
			elapsed.Round(time.Millisecond),
			"abandoned",
			seq.abandoned,
		}, details...)...)

	if !m.recorder.Recording() {
		return
	}
	attributes := fmt.Appendf(
		nil,
		`{"id":%q,"outcome":%q,"prompt_tokens":%d,"cached_tokens":%d,"output_tokens":%d,"preemptions":%d,"abandoned":%v,"queue_ns":%d`,
		seq.ID,
		seq.Outcome,
		len(seq.Prompt),
		seq.CachedTokens,
		seq.generated(),
		seq.preemptions,
		seq.abandoned,
		queued,
	)
	if seq.generated() > 0 {
		attributes = fmt.Appendf(attributes, `,"first_token_ns":%d`, seq.firstToken.Sub(seq.Arrived))
	}
	if seq.PrefillTime > 0 {
		attributes = fmt.Appendf(attributes, `,"remote_prefill_ns":%d`, seq.PrefillTime)
	}
	m.recorder.Record(
		m.labels.request,
		seq.Arrived,
		elapsed,
		recorder.Details{Sequence: seq.number, Attributes: append(attributes, '}')},
	)
}
