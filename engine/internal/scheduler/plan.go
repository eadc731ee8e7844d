package scheduler

import (
	"log/slog"
	"slices"
	"time"

	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/internal/format"
)

// planStep chooses the next step's work: first one token for each decoding request, and then chunks of prompts
// up to the token budget. It returns an empty batch while every pipeline stage is busy.
func (s *Scheduler) planStep() (next batch) {
	if len(s.batches) == s.limits.Stages {
		return next
	}
	if s.reserveNextBlocks() {
		s.admit()
	}
	// The requests are divided among the steps in flight, so that every pipeline stage has work.
	maxSequences := (len(s.running) + s.limits.Stages - 1) / s.limits.Stages
	budget := s.limits.MaxStepTokens
	for _, wantDecode := range []bool{true, false} {
		for _, seq := range s.running {
			if budget == 0 || len(next.plan) == maxSequences {
				return next
			}
			uncomputed := len(seq.tokens) - seq.computed
			isDecode := uncomputed == 1
			if seq.inFlight || seq.needsBlock() || isDecode != wantDecode {
				continue
			}
			chunk := seq.nextChunk(min(uncomputed, budget))
			budget -= len(chunk.Tokens)
			next.plan = append(next.plan, chunk)
			next.sequences = append(next.sequences, seq)
		}
	}
	return next
}

// nextChunk marks the sequence as in flight, and returns the work for its next size tokens.
func (seq *sequence) nextChunk(size int) model.Chunk {
	seq.inFlight = true
	if seq.started.IsZero() {
		seq.started = time.Now()
	}
	inLocalPrefill := seq.generated() == 0 && seq.PrefillTime == 0
	chunk := model.Chunk{
		Blocks:      seq.blocks,
		Position:    seq.computed,
		Tokens:      seq.tokens[seq.computed:][:size],
		Prefill:     size > 1 || inLocalPrefill,
		Sample:      seq.computed+size == len(seq.tokens),
		MayEnd:      seq.MayEnd && seq.generated() >= minTurnTokens,
		Temperature: float32(seq.Temperature),
		Seed:        seq.Seed,
	}
	if cachedTokens := seq.cachedBlocks * model.BlockSize; cachedTokens < seq.computed {
		chunk.RemoteKV = seq.RemoteKV
		chunk.FetchFrom = cachedTokens
	}
	return chunk
}

// reserveNextBlocks gives each running request a block for its next token. When the KV cache is full it preempts
// the newest requests. It reports whether there was room for all without preempting.
func (s *Scheduler) reserveNextBlocks() bool {
	hadRoom := true
	for i := 0; i < len(s.running); i++ {
		seq := s.running[i]
		// Preemption shortens s.running, and may remove seq itself.
		for i < len(s.running) && seq.needsBlock() {
			if fresh, ok := s.pool.allocate(nil, 1); ok {
				seq.blocks = append(seq.blocks, fresh...)
				continue
			}
			hadRoom = false
			if s.running[len(s.running)-1].inFlight {
				return false
			}
			s.preemptNewest()
		}
	}
	return hadRoom
}

// preemptNewest frees the newest running request's blocks, and puts it at the front of the queue.
// Whatever has left the prefix cache by the time that it runs again is recomputed.
func (s *Scheduler) preemptNewest() {
	seq := s.running[len(s.running)-1]
	s.running = s.running[:len(s.running)-1]
	s.totals.Preemptions++
	slog.Warn("KV cache is full; request preempted",
		"id", seq.ID,
		"tokens", len(seq.tokens),
		"kv_usage", format.PrecisePercent(s.pool.usage()),
		"preemptions", s.totals.Preemptions)
	s.pool.release(seq.blocks)
	seq.blocks = nil
	seq.preemptions++
	s.waiting = slices.Insert(s.waiting, 0, seq)
	s.queued.Add(1)
}

// admit starts waiting requests in order of arrival, for as long as their tokens fit in the KV cache.
func (s *Scheduler) admit() {
	for len(s.waiting) > 0 && len(s.running) < s.limits.MaxRunning {
		seq := s.waiting[0]
		// The last token is always computed, because its logits are needed.
		shared, hash := s.pool.matchPrefix(seq.tokens[:len(seq.tokens)-1])
		blocks, ok := s.pool.allocate(shared, model.BlocksFor(len(seq.tokens))-len(shared))
		if !ok {
			return
		}
		seq.blocks = blocks
		seq.cachedBlocks = len(shared)
		seq.prefix = hash
		seq.computed = len(shared) * model.BlockSize
		if seq.preemptions == 0 {
			seq.CachedTokens = seq.computed
			s.totals.PromptTokens += int64(len(seq.Prompt))
			s.totals.CachedTokens += int64(seq.CachedTokens)
		}
		if seq.RemoteKV != nil {
			seq.computed = len(seq.tokens) - 1
		}
		s.waiting = s.waiting[1:]
		s.running = append(s.running, seq)
		s.queued.Add(-1)
	}
}
