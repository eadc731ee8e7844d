package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// scripted notes each plan as slot:position+tokens, and runs a hook after it.
type scripted struct {
	plans []string
	after func(step int) error
}

func (s *scripted) Lead(plan model.Plan, sample func(int, []float32)) error {
	var chunks []string
	for i, chunk := range plan {
		chunks = append(chunks, fmt.Sprintf("%d:%d+%d", chunk.Slot, chunk.Position, len(chunk.Tokens)))
		if chunk.Sample {
			sample(i, make([]float32, model.Vocabulary))
		}
	}
	s.plans = append(s.plans, strings.Join(chunks, " "))
	return s.after(len(s.plans))
}

func TestRequestsJoinAndLeaveARunningBatch(t *testing.T) {
	m := &scripted{}
	s := New(m, new(recorder.Recorder))
	submit := func(ctx context.Context, promptTokens, maxTokens int) <-chan byte {
		tokens, err := s.Submit(ctx, Request{Prompt: make([]int32, promptTokens), MaxTokens: maxTokens})
		testenv.Must(t, err)
		return tokens
	}
	impatient, leave := context.WithCancel(t.Context())
	defer leave()
	first := submit(t.Context(), 10, 3)
	errEnough := errors.New("enough")
	m.after = func(step int) error {
		switch step {
		case 1:
			submit(impatient, 200, 100)
		case 3:
			submit(t.Context(), 5, 100)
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
	if want := []string{"0:0+10", "0:10+1 1:0+127", "0:11+1 1:127+73", "1:200+1 0:0+5", "0:5+1"}; !slices.Equal(m.plans, want) || len(first) != 3 {
		t.Errorf("plans = %q, want %q; the first request got %d tokens", m.plans, want, len(first))
	}
}
