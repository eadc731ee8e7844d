package collector

import (
	"fmt"
	"testing"

	"github.com/kernelight/kernelight/collector/internal/scrape"
)

func TestTheBusiestReplicasStepsCount(t *testing.T) {
	stepsOf := func(first, second int) map[string]float64 {
		const line = `vllm:iteration_tokens_total_count{engine="%d",model_name="m"} %d` + "\n"
		return scrape.Steps(fmt.Appendf(nil, line+line, 0, first, 1, second))
	}
	counter := stepCounter{atStart: stepsOf(900, 10)}
	if got := counter.ofBusiest(stepsOf(902, 210)); got != 200 {
		t.Errorf("got %v steps, want 200", got)
	}
}
