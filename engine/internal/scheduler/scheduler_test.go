package scheduler

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// checksumModel keeps tokens where a real one keeps KV, and samples a checksum of
// all that it reads back. So any wrong block changes its answer.
type checksumModel struct {
	cache   map[int32]*[model.BlockSize]byte
	results chan []int32
	plans   []string
	after   func(step int) error
}

func nextToken(context []byte) byte { return byte(crc32.ChecksumIEEE(context)) }

// Results lags behind the steps, as a pipeline's later stages do.
func (m *checksumModel) Results() <-chan []int32 {
	if cap(m.results) == 1 {
		return m.results
	}
	later := make(chan []int32)
	go func() {
		for tokens := range m.results {
			later <- tokens
		}
	}()
	return later
}

func (m *checksumModel) StartStep(plan model.Plan) error {
	var chunks []string
	tokens := make([]int32, len(plan))
	for i, chunk := range plan {
		chunks = append(chunks, fmt.Sprintf("%d+%d", chunk.Position, len(chunk.Tokens)))
		var read []byte
		for position := range chunk.Position + len(chunk.Tokens) {
			block := chunk.Blocks[position/model.BlockSize]
			if m.cache[block] == nil {
				m.cache[block] = new([model.BlockSize]byte)
			}
			if position >= chunk.Position {
				m.cache[block][position%model.BlockSize] = byte(chunk.Tokens[position-chunk.Position])
			}
			read = append(read, m.cache[block][position%model.BlockSize])
		}
		tokens[i] = int32(nextToken(read))
	}
	m.plans = append(m.plans, strings.Join(chunks, " "))
	m.results <- tokens
	return m.after(len(m.plans))
}

func newScheduler(limits Limits) (*Scheduler, *checksumModel) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m := &checksumModel{
		cache:   map[int32]*[model.BlockSize]byte{},
		results: make(chan []int32, limits.Stages),
		after:   func(int) error { return nil },
	}
	return New(limits, m, new(recorder.Recorder)), m
}

func submit(ctx context.Context, t *testing.T, s *Scheduler, request Request) *Output {
	t.Helper()
	output, err := s.Submit(ctx, request)
	testenv.Must(t, err)
	return output
}

func run(t *testing.T, s *Scheduler) {
	done := make(chan error)
	go func() { done <- s.Run(t.Context()) }()
	t.Cleanup(func() { testenv.Must(t, <-done) })
}

func textOf(output *Output) (text []byte) {
	for token := range output.Tokens {
		text = append(text, token)
	}
	return text
}

var ampleLimits = Limits{MaxRunning: 16, MaxStepTokens: 128, CacheBlocks: 100, Stages: 1}

func TestRequestsJoinAndLeaveARunningBatch(t *testing.T) {
	s, m := newScheduler(ampleLimits)
	impatient, leave := context.WithCancel(t.Context())
	defer leave()
	first := submit(t.Context(), t, s, Request{Prompt: make([]int32, 10), MaxTokens: 3})
	errEnough := errors.New("enough")
	m.after = func(step int) error {
		switch step {
		case 1:
			submit(impatient, t, s, Request{Prompt: slices.Repeat([]int32{1}, 200), MaxTokens: 100})
		case 3:
			submit(t.Context(), t, s, Request{Prompt: make([]int32, 5), MaxTokens: 100})
		case 4:
			leave()
		case 5:
			return errEnough
		}
		return nil
	}
	if err := s.Run(t.Context()); !errors.Is(err, errEnough) {
		t.Fatal(err)
	}
	want := []string{"0+10", "10+1 0+127", "11+1 127+73", "200+1 0+5", "5+1"}
	if !slices.Equal(m.plans, want) {
		t.Errorf("got plans %q, want %q", m.plans, want)
	}
	if got := len(first.Tokens); got != 3 {
		t.Errorf("the first request got %d tokens, want 3", got)
	}
}

func TestNoLimitChangesAnAnswerOrLeaksABlock(t *testing.T) {
	var preemptions, cached int64
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(5, seed))
			s, _ := newScheduler(Limits{
				MaxRunning:    1 + random.IntN(8),
				MaxStepTokens: 1 + random.IntN(60),
				CacheBlocks:   9 + random.IntN(12),
				Stages:        1 + random.IntN(4),
				NoPrefixReuse: seed%5 == 0,
			})
			wanted := map[*Output][]byte{}
			for range 20 {
				text := []byte(strings.Repeat("shared", random.IntN(12)) + fmt.Sprint(random.IntN(3)))
				request := Request{MaxTokens: 1 + random.IntN(70)}
				for _, b := range text {
					request.Prompt = append(request.Prompt, int32(b))
				}
				for range request.MaxTokens {
					text = append(text, nextToken(text))
				}
				ctx, leave := context.WithCancel(t.Context())
				t.Cleanup(leave)
				if random.IntN(5) == 0 {
					time.AfterFunc(time.Duration(random.IntN(2000))*time.Microsecond, leave)
				}
				wanted[submit(ctx, t, s, request)] = text[len(request.Prompt):]
			}
			run(t, s)
			for output, want := range wanted {
				got := textOf(output)
				if output.Outcome == Cancelled {
					want = want[:len(got)]
				}
				if !slices.Equal(got, want) {
					t.Fatalf("%s with %d cached: got %v, want %v", output.Outcome, output.CachedTokens, got, want)
				}
				if s.limits.NoPrefixReuse && output.CachedTokens > 0 {
					t.Fatalf("got %d cached tokens with prefix reuse off, want 0", output.CachedTokens)
				}
			}
			stats := waitUntilIdle(t, s)
			preemptions += stats.Preemptions
			cached += stats.CachedTokens
		})
	}
	if preemptions < 100 || cached < 1000 {
		t.Errorf("only %d preemptions and %d cached tokens were tried", preemptions, cached)
	}
}

func waitUntilIdle(t *testing.T, s *Scheduler) Stats {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		stats := s.Stats()
		if stats.Running == 0 && stats.Waiting == 0 && stats.CacheUsage == 0 {
			return stats
		}
		if time.Now().After(deadline) {
			t.Fatalf("never idle: %+v", stats)
		}
	}
}

func TestAnAbandonedRequestRunsOnOnlyIfCancellingIsOff(t *testing.T) {
	gone, leave := context.WithCancel(t.Context())
	leave()
	for keep, want := range map[bool]string{false: "0 cancelled", true: "30 length"} {
		limits := ampleLimits
		limits.KeepAbandoned = keep
		s, _ := newScheduler(limits)
		run(t, s)
		output := submit(gone, t, s, Request{Prompt: []int32{1}, MaxTokens: 30})
		if got := fmt.Sprint(len(textOf(output)), " ", output.Outcome); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestHeldBlocksStayUntilTheLeaseEndsAndOthersTimeOutMeanwhile(t *testing.T) {
	s, _ := newScheduler(Limits{MaxRunning: 2, MaxStepTokens: 128, CacheBlocks: 4, Stages: 1})
	run(t, s)
	lease, end := context.WithCancel(t.Context())
	defer end()
	held := submit(lease, t, s, Request{Prompt: make([]int32, 40), MaxTokens: 1, HoldKV: true})
	textOf(held)
	other := Request{
		Prompt:    slices.Repeat([]int32{1}, 40),
		MaxTokens: 1,
		Deadline:  time.Now().Add(20 * time.Millisecond),
	}
	late := submit(t.Context(), t, s, other)
	if got := textOf(late); len(got) != 0 {
		t.Errorf("got tokens %v while the blocks were held, want none", got)
	}
	if late.Outcome != TimedOut {
		t.Errorf("got outcome %s while the blocks were held, want %s", late.Outcome, TimedOut)
	}
	if len(held.Blocks) != 3 {
		t.Errorf("got %d held blocks, want 3", len(held.Blocks))
	}
	end()
	other.Deadline = time.Time{}
	if got := textOf(submit(t.Context(), t, s, other)); len(got) != 1 {
		t.Errorf("got tokens %v after the lease ended, want one", got)
	}
}

// slowModel takes the same time for every step.
type slowModel struct {
	stepTime time.Duration
	results  chan []int32
}

func (m slowModel) Results() <-chan []int32 { return m.results }

func (m slowModel) StartStep(plan model.Plan) error {
	time.Sleep(m.stepTime)
	m.results <- make([]int32, len(plan))
	return nil
}

func TestOnlyAStepThatItselfTakesTooLongIsCalledStuck(t *testing.T) {
	const timeout = 2 * time.Second
	defer slog.SetDefault(slog.Default())
	for stepTime, want := range map[time.Duration]int{900 * time.Millisecond: 0, 5 * time.Second: 1} {
		var log strings.Builder
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
		synctest.Test(t, func(t *testing.T) {
			limits := ampleLimits
			limits.StuckAfter = timeout
			s := New(limits, slowModel{stepTime, make(chan []int32, 1)}, new(recorder.Recorder))
			run(t, s)
			request := Request{Prompt: make([]int32, 10), MaxTokens: 100, Deadline: time.Now().Add(timeout)}
			textOf(submit(t.Context(), t, s, request))
		})
		if got := strings.Count(log.String(), "may be stuck"); got != want {
			t.Errorf("steps of %v gave %d warnings, want %d:\n%s", stepTime, got, want, &log)
		}
	}
}
