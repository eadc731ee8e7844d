package scheduler

import (
	"log/slog"
	"slices"
	"time"

	"github.com/kernelight/kernelight/engine/internal/model"
)

// plan returns the next step's work, which is none while the pipeline is full.
func (s *Scheduler) plan() (next batch) {
	if len(s.batches) == s.limits.Stages {
		return next
	}
	if s.growCaches() {
		s.admit()
	}
	// Each step under way takes its share of the requests, so that every stage has work.
	share, budget := (len(s.running)+s.limits.Stages-1)/s.limits.Stages, s.limits.StepTokens
	for _, decoding := range []bool{true, false} {
		for _, seq := range s.running {
			unread := len(seq.tokens) - seq.computed
			if seq.inFlight || decoding != (unread == 1) || len(seq.blocks) < model.BlocksFor(len(seq.tokens)) ||
				budget == 0 ||
				len(next.plan) == share {
				continue
			}
			chunk := seq.chunk(min(unread, budget))
			budget -= len(chunk.Tokens)
			next.plan, next.members = append(next.plan, chunk), append(next.members, seq)
		}
	}
	return next
}

func (seq *sequence) chunk(size int) model.Chunk {
	seq.inFlight = true
	if seq.started.IsZero() {
		seq.started = time.Now()
	}
	chunk := model.Chunk{
		Blocks: seq.blocks, Position: seq.computed, Tokens: seq.tokens[seq.computed:][:size],
		Prefill: size > 1 || seq.generated() == 0 && seq.PrefillTime == 0, Sample: seq.computed+size == len(seq.tokens),
		MayEnd: seq.MayEnd && seq.generated() >= minTurnTokens, Temperature: float32(seq.Temperature), Seed: seq.Seed,
	}
	if known := seq.remembered * model.BlockSize; known < seq.computed {
		chunk.Source, chunk.Fetch = seq.Source, known
	}
	return chunk
}

// growCaches gives each running request a block for its next token, at the cost
// of the newest ones. It reports whether there was room for all.
func (s *Scheduler) growCaches() (roomy bool) {
	roomy = true
	for i := 0; i < len(s.running); i++ {
		for seq := s.running[i]; i < len(s.running) && len(seq.blocks) < model.BlocksFor(len(seq.tokens)); {
			if fresh, ok := s.pool.claim(nil, 1); ok {
				seq.blocks = append(seq.blocks, fresh...)
				continue
			}
			roomy = false
			if s.running[len(s.running)-1].inFlight {
				return false
			}
			s.preemptNewest()
		}
	}
	return roomy
}

// preemptNewest sends a request back to wait. What has left the cache by its turn is computed again.
func (s *Scheduler) preemptNewest() {
	seq := s.running[len(s.running)-1]
	s.running = s.running[:len(s.running)-1]
	s.totals.Preemptions++
	slog.Warn(
		"KV cache is full; request preempted",
		"id",
		seq.ID,
		"tokens",
		len(seq.tokens),
		"kv_usage",
		percent(s.pool.usage()),
		"preemptions",
		s.totals.Preemptions,
	)
	s.pool.release(seq.blocks)
	seq.blocks = nil
	seq.preemptions++
	s.waiting = slices.Insert(s.waiting, 0, seq)
	s.queued.Add(1)
}

// admit takes waiting requests in order, while each one's tokens fit.
func (s *Scheduler) admit() {
	for len(s.waiting) > 0 && len(s.running) < s.limits.Running {
		seq := s.waiting[0]
		shared, last := s.pool.match(seq.tokens[:len(seq.tokens)-1]) // the last token is computed for its logits
		blocks, ok := s.pool.claim(shared, model.BlocksFor(len(seq.tokens))-len(shared))
		if !ok {
			return
		}
		seq.blocks, seq.remembered, seq.prefix, seq.computed = blocks, len(shared), last, len(shared)*model.BlockSize
		if seq.preemptions == 0 {
			seq.CachedTokens = seq.computed
			s.totals.PromptTokens += int64(len(seq.Prompt))
			s.totals.CachedTokens += int64(seq.CachedTokens)
		}
		if seq.Source != nil {
			seq.computed = len(seq.tokens) - 1
		}
		s.waiting, s.running = s.waiting[1:], append(s.running, seq)
		s.queued.Add(-1)
	}
}
