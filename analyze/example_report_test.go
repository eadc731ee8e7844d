package analyze_test

import (
	"context"
	"fmt"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/trace"
)

func ExampleSummarize() {
	reader, err := trace.Open("../fixtures/traces/v1.trace")
	if err != nil {
		panic(err)
	}
	defer reader.Close()

	report, err := analyze.Summarize(context.Background(), reader, analyze.Options{})
	if err != nil {
		panic(err)
	}
	for _, section := range report.Sections() {
		fmt.Println(section.ID)
	}
	// Output:
	// steps
	// collectives
	// ttft
	// ranks
	// idle
	// kernels
}
