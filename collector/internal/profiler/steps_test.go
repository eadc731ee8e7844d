package profiler

import (
	"fmt"
	"testing"

	"github.com/kernelight/kernelight/internal/engines"
)

func TestTheBusiestReplicasStepsCount(t *testing.T) {
	stepsOf := func(first, second int) map[string]float64 {
		const line = `vllm:iteration_tokens_total_count{engine="%d",model_name="m"} %d` + "\n"
		return engines.StepsByReplica(fmt.Appendf(nil, line+line, 0, first, 1, second))
	}
	counter := stepCounter{atStart: stepsOf(900, 10)}
	if got := counter.maxSinceStart(stepsOf(902, 210)); got != 200 {
		t.Errorf("got %v steps, want 200", got)
	}
}
