package inspect_test

import (
	"context"
	"fmt"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
)

func ExampleInspect() {
	reader, err := trace.Open("../../fixtures/traces/v1.trace")
	if err != nil {
		panic(err)
	}
	defer reader.Close()

	inspection, err := inspect.Inspect(context.Background(), reader, inspect.Options{})
	if err != nil {
		panic(err)
	}
	for _, worker := range inspection.Workers() {
		for _, step := range inspection.Steps(worker.ID) {
			fmt.Printf("%s ran a %s step of %d ns\n", worker.Label, step.Phase, step.DurationNS())
		}
	}
	// Output:
	// rank 3 ran a decode step of 59999 ns
}
