// Package scheduler batches requests continuously: each step decodes a token
// for every running request, and fills the rest of its budget with prompts.
package scheduler

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/model"
)

const (
	maxRunning    = 16
	maxQueued     = 1024
	tokensPerStep = 128
)

// ErrQueueFull is returned by Submit when too many requests are waiting.
var ErrQueueFull = errors.New("too many requests are waiting")

// Request is one completion to generate.
type Request struct {
	Prompt      []int32
	MaxTokens   int
	Temperature float64
	Seed        uint64
}

// Model runs one step.
type Model interface {
	Lead(plan model.Plan, sample func(chunk int, logits []float32)) error
}

// Scheduler feeds a model.
type Scheduler struct {
	model    Model
	recorder *recorder.Recorder
	labels   struct{ request, running, queued recorder.Label }

	queue    chan *sequence
	running  []*sequence // oldest first
	admitted int64
}

type sequence struct {
	Request
	abandoned <-chan struct{}
	output    chan byte // has room for all, so a slow client never stalls a step
	random    *rand.Rand

	id                           int64
	slot, position, generated    int
	last                         int32
	arrived, started, firstToken time.Time
}

// New returns a scheduler that works once Run is called.
func New(m Model, r *recorder.Recorder) *Scheduler {
	s := &Scheduler{model: m, recorder: r, queue: make(chan *sequence, maxQueued)}
	s.labels.request = r.Label(recorder.Request, "completion")
	s.labels.running, s.labels.queued = r.Label(recorder.Counter, "requests_running"), r.Label(recorder.Counter, "requests_queued")
	return s
}

// Submit queues a request, which is dropped when ctx ends. The channel yields
// MaxTokens tokens, unless Run returns first.
func (s *Scheduler) Submit(ctx context.Context, request Request) (<-chan byte, error) {
	seq := &sequence{
		Request: request, abandoned: ctx.Done(), arrived: time.Now(),
		output: make(chan byte, request.MaxTokens), random: rand.New(rand.NewPCG(request.Seed, 0)),
	}
	select {
	case s.queue <- seq:
		return seq.output, nil
	default:
		return nil, ErrQueueFull
	}
}

// Run steps the model until it fails or ctx ends.
func (s *Scheduler) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		if len(s.running) == 0 {
			select {
			case seq := <-s.queue:
				s.admit(seq)
			case <-ctx.Done():
			}
		}
		for len(s.running) < maxRunning && len(s.queue) > 0 {
			s.admit(<-s.queue)
		}
		if err := s.step(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Scheduler) admit(seq *sequence) {
	for slices.ContainsFunc(s.running, func(other *sequence) bool { return other.slot == seq.slot }) {
		seq.slot++
	}
	s.admitted++
	seq.id = s.admitted
	s.running = append(s.running, seq)
}

func (s *Scheduler) step() error {
	s.retire()
	plan, members := s.plan()
	if len(plan) == 0 {
		return nil
	}
	sampled := make([]byte, len(plan))
	err := s.model.Lead(plan, func(chunk int, logits []float32) {
		sampled[chunk] = model.Sample(logits, members[chunk].Temperature, members[chunk].random)
	})
	if err != nil {
		return err
	}
	for i, seq := range members {
		seq.position += len(plan[i].Tokens)
		if plan[i].Sample {
			seq.emit(sampled[i])
		}
	}
	s.retire()
	s.recorder.Sample(s.labels.running, float64(len(s.running)))
	s.recorder.Sample(s.labels.queued, float64(len(s.queue)))
	return nil
}

// plan gives the budget to the oldest first. Prompts finish in that order too,
// so every decoding request comes before any prompt.
func (s *Scheduler) plan() (plan model.Plan, members []*sequence) {
	budget := tokensPerStep
	for _, seq := range s.running {
		if budget == 0 {
			break
		}
		chunk := model.Chunk{Slot: seq.slot, Position: seq.position, Tokens: []int32{seq.last}, Sample: true}
		if unread := len(seq.Prompt) - seq.position; unread > 0 {
			chunk.Tokens, chunk.Prefill, chunk.Sample = seq.Prompt[seq.position:][:min(unread, budget)], true, unread <= budget
		}
		if seq.position == 0 {
			seq.started = time.Now()
		}
		budget -= len(chunk.Tokens)
		plan, members = append(plan, chunk), append(members, seq)
	}
	return plan, members
}

func (seq *sequence) emit(token byte) {
	if seq.generated == 0 {
		seq.firstToken = time.Now()
	}
	seq.generated++
	seq.last = int32(token)
	seq.output <- token
}

// retire frees the slots of requests that have finished, or whose client has left.
func (s *Scheduler) retire() {
	s.running = slices.DeleteFunc(s.running, func(seq *sequence) bool {
		select {
		case <-seq.abandoned:
		default:
			if seq.generated < seq.MaxTokens {
				return false
			}
		}
		s.record(seq)
		return true
	})
}

func (s *Scheduler) record(seq *sequence) {
	if !s.recorder.Recording() {
		return
	}
	attributes := fmt.Appendf(nil, `{"prompt_tokens":%d,"output_tokens":%d`, len(seq.Prompt), seq.generated)
	if seq.generated > 0 {
		attributes = fmt.Appendf(attributes, `,"queue_ns":%d,"first_token_ns":%d`, seq.started.Sub(seq.arrived), seq.firstToken.Sub(seq.arrived))
	}
	s.recorder.Record(s.labels.request, seq.arrived, time.Since(seq.arrived), recorder.Details{Sequence: seq.id, Attributes: append(attributes, '}')})
}
