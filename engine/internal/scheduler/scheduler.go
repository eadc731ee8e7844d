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
	maxQueued = 1024
	// A turn is at least this long, since random weights would end some at once.
	minTurnTokens = 16
)

// ErrQueueFull is returned by Submit when too many requests are waiting.
var ErrQueueFull = errors.New("too many requests are waiting")

// Limits shape the batches.
type Limits struct {
	Running, StepTokens, CacheBlocks int
	Stages                           int // and so, steps under way at once
	NoPrefixReuse                    bool
	KeepAbandoned                    bool
}

// Model runs steps, and yields their tokens in the same order.
type Model interface {
	Lead(model.Plan) error
	Results() <-chan []int32
}

// Scheduler feeds a model.
type Scheduler struct {
	limits Limits
	model  Model
	pool   *pool
	*monitor

	arrivals chan *sequence
	released chan []int32 // blocks that were held
	queued   atomic.Int64 // in arrivals or waiting
	waiting  []*sequence
	running  []*sequence // oldest first
	batches  []batch     // under way, oldest first
	arrived  atomic.Int64
}

type batch struct {
	plan    model.Plan
	members []*sequence
}

// New returns a scheduler that works once Run is called.
func New(limits Limits, m Model, r *recorder.Recorder) *Scheduler {
	return &Scheduler{
		limits: limits, model: m, pool: newPool(limits.CacheBlocks), monitor: newMonitor(r),
		arrivals: make(chan *sequence, maxQueued), released: make(chan []int32),
	}
}

// MaxContext returns how many tokens a request may have, prompt and answer together.
func (s *Scheduler) MaxContext() int {
	return min(model.MaxContext, s.limits.CacheBlocks*model.BlockSize)
}

// Submit queues a request that fits MaxContext. ctx ends when its client has gone.
func (s *Scheduler) Submit(ctx context.Context, request Request) (*Answer, error) {
	if s.queued.Add(1) > maxQueued {
		s.queued.Add(-1)
		return nil, ErrQueueFull
	}
	answer := &Answer{Tokens: make(chan byte, request.MaxTokens)}
	s.arrivals <- &sequence{Request: request, Answer: answer, ctx: ctx, tokens: slices.Clone(request.Prompt)}
	return answer, nil
}

// Dismiss logs and counts a request that ended while a prefill engine had it, and so is never submitted.
func (s *Scheduler) Dismiss(request Request, outcome Outcome, details ...any) {
	s.report(&sequence{Request: request, Answer: &Answer{Outcome: outcome}, number: s.arrived.Add(1)}, details...)
}

// Run steps the model until it fails or ctx ends.
func (s *Scheduler) Run(ctx context.Context) error {
	results := s.model.Results()
	ticker := time.NewTicker(50 * time.Millisecond) // for deadlines, while nothing can run
	defer ticker.Stop()
	for ctx.Err() == nil {
		for len(s.arrivals) > 0 {
			s.enqueue(<-s.arrivals)
		}
		s.dropExpired()
		next := s.plan()
		s.publish(len(s.running), s.pool.usage())
		if len(next.plan) > 0 {
			s.batches = append(s.batches, next)
			if err := s.model.Lead(next.plan); err != nil {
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
			s.complete(tokens)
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

func (s *Scheduler) enqueue(seq *sequence) {
	seq.number = s.arrived.Add(1)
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
		case seq.overdue(now): // first, since a client that has been told so leaves
			s.finish(seq, TimedOut)
		case gone && !s.limits.KeepAbandoned:
			s.finish(seq, Cancelled)
		case gone && !seq.abandoned:
			seq.abandoned = true
			slog.Warn(
				"client disconnected; the request goes on, as cancelling is off",
				"id",
				seq.ID,
				"output_tokens",
				seq.generated(),
			)
		}
		return seq.Outcome != ""
	}
	s.running = slices.DeleteFunc(s.running, expired)
	before := len(s.waiting)
	s.waiting = slices.DeleteFunc(s.waiting, expired)
	s.queued.Add(int64(len(s.waiting) - before))
}

// complete takes the oldest batch's tokens.
func (s *Scheduler) complete(tokens []int32) {
	done := s.batches[0]
	s.batches = s.batches[1:]
	for i, seq := range done.members {
		chunk := done.plan[i]
		seq.inFlight, seq.computed, seq.Source = false, chunk.Position+len(chunk.Tokens), nil
		if chunk.Sample && tokens[i] == model.Poisoned {
			s.finish(seq, TransferFailed)
			continue
		}
		for ; !s.limits.NoPrefixReuse && (seq.remembered+1)*model.BlockSize <= seq.computed; seq.remembered++ {
			seq.prefix = seq.prefix.then(seq.tokens[seq.remembered*model.BlockSize:][:model.BlockSize])
			s.pool.remember(seq.blocks[seq.remembered], seq.prefix)
		}
		if chunk.Sample {
			s.emit(seq, tokens[i])
		}
	}
	s.running = slices.DeleteFunc(s.running, func(seq *sequence) bool { return seq.Outcome != "" })
	s.sample(len(s.running), s.queued.Load(), s.pool.usage())
}

func (s *Scheduler) emit(seq *sequence, token int32) {
	if seq.overdue(time.Now()) { // its client may have been told so during the step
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

func (s *Scheduler) finish(seq *sequence, outcome Outcome) {
	seq.Outcome = outcome
	if seq.Hold && outcome == Length {
		seq.Blocks = seq.blocks[:model.BlocksFor(len(seq.Prompt))]
		context.AfterFunc(seq.ctx, func() { s.released <- seq.blocks })
	} else {
		s.pool.release(seq.blocks)
	}
	s.report(seq)
	close(seq.Tokens)
}

// Stats may be called at any time.
func (s *Scheduler) Stats() Stats {
	stats := *s.published.Load()
	stats.Waiting, stats.Finished = s.queued.Load(), map[Outcome]int64{}
	for outcome, count := range s.finished {
		stats.Finished[outcome] = count.Load()
	}
	return stats
}
