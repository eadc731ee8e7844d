// Package scheduler batches requests continuously: each step decodes a token
// for every running request, and fills the rest of its budget with prompts. It
// pages the KV cache, reuses prefixes, and preempts when the cache is full.
package scheduler

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/mesh"
	"github.com/kernelight/kernelight/engine/internal/model"
)

const (
	// maxQueued is the number of waiting requests beyond which new ones are refused.
	maxQueued = 1024
	// deadlineCheckInterval is how often deadlines are checked while no step can run.
	deadlineCheckInterval = 50 * time.Millisecond
	// minTurnTokens is the shortest chat answer. Without it, random weights would end some answers at once.
	minTurnTokens = 16
)

// ErrQueueFull is returned by Submit when too many requests are waiting.
var ErrQueueFull = errors.New("too many requests are waiting")

// Limits bounds the size of a batch and of the KV cache.
type Limits struct {
	MaxRunning, MaxStepTokens, CacheBlocks int
	Stages                                 int // This many steps can be in flight at once.
	NoPrefixReuse                          bool
	KeepAbandoned                          bool
	// StuckAfter is how long a step may run before the log warns of it. If it is 0, the log never does.
	StuckAfter time.Duration
}

// Model runs steps, and yields their tokens in the same order.
type Model interface {
	StartStep(model.Plan) error
	Results() <-chan []int32
}

// Scheduler decides which requests run in each step of a model.
type Scheduler struct {
	limits Limits
	model  Model
	pool   *blockPool
	*monitor

	arrivals     chan *sequence
	released     chan []int32 // It carries blocks whose lease has ended.
	queued       atomic.Int64 // It counts the sequences in arrivals and in waiting.
	waiting      []*sequence
	running      []*sequence // The oldest is first.
	batches      []batch     // These steps are in flight, and the oldest is first.
	requestCount atomic.Int64
}

// batch is the work of one step. plan[i] is the chunk of sequences[i].
type batch struct {
	plan      model.Plan
	sequences []*sequence
	// stuckWarning is stopped when the step ends. It is nil if there is no limit.
	stuckWarning *time.Timer
}

// New returns a scheduler that works once Run is called.
func New(limits Limits, m Model, r *recorder.Recorder) *Scheduler {
	return &Scheduler{
		limits: limits, model: m, pool: newBlockPool(limits.CacheBlocks), monitor: newMonitor(r),
		arrivals: make(chan *sequence, maxQueued), released: make(chan []int32),
	}
}

// MaxContext returns how many tokens a request may have, prompt and answer together.
func (s *Scheduler) MaxContext() int {
	return min(model.MaxContext, s.limits.CacheBlocks*model.BlockSize)
}

// Submit queues a request that fits MaxContext. ctx ends when its client has gone.
func (s *Scheduler) Submit(ctx context.Context, request Request) (*Output, error) {
	if s.queued.Add(1) > maxQueued {
		s.queued.Add(-1)
		return nil, ErrQueueFull
	}
	output := &Output{Tokens: make(chan byte, request.MaxTokens)}
	s.arrivals <- &sequence{Request: request, Output: output, ctx: ctx, tokens: slices.Clone(request.Prompt)}
	return output, nil
}

// RecordPrefillEnd logs and counts a request that ended in the prefill engine, and so is never submitted.
func (s *Scheduler) RecordPrefillEnd(request Request, outcome Outcome, logDetails ...any) {
	seq := &sequence{Request: request, Output: &Output{Outcome: outcome}, number: s.requestCount.Add(1)}
	s.reportFinished(seq, logDetails...)
}

// Run steps the model until it fails or ctx ends.
func (s *Scheduler) Run(ctx context.Context) error {
	results := s.model.Results()
	ticker := time.NewTicker(deadlineCheckInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		for len(s.arrivals) > 0 {
			s.enqueue(<-s.arrivals)
		}
		s.dropExpired()
		next := s.planStep()
		s.publish(len(s.running), s.pool.usage())
		if len(next.plan) > 0 {
			next.stuckWarning = s.scheduleStuckWarning()
			s.batches = append(s.batches, next)
			if err := s.model.StartStep(next.plan); err != nil {
				return err
			}
			if len(s.batches) < s.limits.Stages && len(results) == 0 {
				continue
			}
		}
		select {
		case tokens, alive := <-results:
			if !alive {
				return mesh.ErrPeerGone
			}
			s.completeStep(tokens)
		case seq := <-s.arrivals:
			s.enqueue(seq)
		case blocks := <-s.released:
			s.pool.release(blocks)
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return nil
}

// scheduleStuckWarning returns a timer that warns of a step after StuckAfter, or nil if there is no such limit.
// Run cannot check the time itself, because a stuck rank blocks it in StartStep.
func (s *Scheduler) scheduleStuckWarning() *time.Timer {
	if s.limits.StuckAfter == 0 {
		return nil
	}
	return time.AfterFunc(s.limits.StuckAfter, func() {
		slog.Warn("a step has not finished; a rank may be stuck", "elapsed", s.limits.StuckAfter)
	})
}

func (s *Scheduler) enqueue(seq *sequence) {
	seq.number = s.requestCount.Add(1)
	s.waiting = append(s.waiting, seq)
}

// dropExpired ends the requests that are out of time, or whose client has left.
func (s *Scheduler) dropExpired() {
	now := time.Now()
	expired := func(seq *sequence) bool {
		gone := seq.ctx.Err() != nil
		switch {
		case seq.inFlight:
			return false
		case seq.overdue(now): // This comes first, because a client disconnects after a timeout.
			s.finish(seq, TimedOut)
		case gone && !s.limits.KeepAbandoned:
			s.finish(seq, Cancelled)
		case gone && !seq.abandoned:
			seq.abandoned = true
			slog.Warn("client disconnected; the request goes on, as cancelling is off",
				"id", seq.ID, "output_tokens", seq.generated())
		}
		return seq.Outcome != ""
	}
	s.running = slices.DeleteFunc(s.running, expired)
	before := len(s.waiting)
	s.waiting = slices.DeleteFunc(s.waiting, expired)
	s.queued.Add(int64(len(s.waiting) - before))
}

// completeStep takes the sampled tokens of the oldest step in flight, and advances its sequences.
func (s *Scheduler) completeStep(tokens []int32) {
	done := s.batches[0]
	s.batches = s.batches[1:]
	if done.stuckWarning != nil {
		done.stuckWarning.Stop()
	}
	for i, seq := range done.sequences {
		chunk := done.plan[i]
		seq.inFlight = false
		seq.computed = chunk.Position + len(chunk.Tokens)
		seq.RemoteKV = nil
		if chunk.Sample && tokens[i] == model.MissingKVToken {
			s.finish(seq, TransferFailed)
			continue
		}
		if !s.limits.NoPrefixReuse {
			s.cacheFullBlocks(seq)
		}
		if chunk.Sample {
			s.emitToken(seq, tokens[i])
		}
	}
	s.running = slices.DeleteFunc(s.running, func(seq *sequence) bool { return seq.Outcome != "" })
	s.sampleCounters(len(s.running), s.queued.Load(), s.pool.usage())
}

// cacheFullBlocks adds the blocks that the sequence has newly filled to the prefix cache.
func (s *Scheduler) cacheFullBlocks(seq *sequence) {
	for seq.cachedBlocks < seq.computed/model.BlockSize {
		blockTokens := seq.tokens[seq.cachedBlocks*model.BlockSize:][:model.BlockSize]
		seq.prefix = seq.prefix.extend(blockTokens)
		s.pool.addToPrefixCache(seq.blocks[seq.cachedBlocks], seq.prefix)
		seq.cachedBlocks++
	}
}

// emitToken sends a sampled token to the sequence's client, and finishes the sequence if that was its last.
func (s *Scheduler) emitToken(seq *sequence, token int32) {
	if seq.overdue(time.Now()) { // The handler may have reported the timeout during the step.
		s.finish(seq, TimedOut)
		return
	}
	if token == model.BeginToken {
		s.finish(seq, Stop)
		return
	}
	if seq.generated() == 0 {
		seq.firstToken = time.Now()
	}
	s.totals.GeneratedTokens++
	seq.tokens = append(seq.tokens, token)
	seq.Tokens <- byte(token)
	if seq.generated() == seq.MaxTokens {
		s.finish(seq, Length)
	}
}

// finish ends a sequence and frees its blocks, or holds them for a decode engine if the request asked for that.
func (s *Scheduler) finish(seq *sequence, outcome Outcome) {
	seq.Outcome = outcome
	if seq.HoldKV && outcome == Length {
		seq.Blocks = seq.blocks[:model.BlocksFor(len(seq.Prompt))]
		context.AfterFunc(seq.ctx, func() { s.released <- seq.blocks })
	} else {
		s.pool.release(seq.blocks)
	}
	s.reportFinished(seq)
	close(seq.Tokens)
}

// Stats returns the current statistics. Any goroutine may call it.
func (s *Scheduler) Stats() Stats {
	stats := *s.published.Load()
	stats.Waiting = s.queued.Load()
	stats.Finished = map[Outcome]int64{}
	for outcome, count := range s.finished {
		stats.Finished[outcome] = count.Load()
	}
	return stats
}
