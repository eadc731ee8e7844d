package live_test

import (
	"fmt"
	"time"

	"github.com/kernelight/kernelight/analyze/live"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// An engine with two running requests finishes no more work. The detector is checked once a second.
func ExampleHangDetector() {
	start := time.Date(2026, 3, 2, 6, 0, 0, 0, time.UTC)
	workers := live.Workers{0: {Worker: trace.Worker{Role: "decode"}, LastWorkArrived: start}}
	var batch trace.Batch
	batch.Append(&trace.Event{Kind: trace.Counter, Name: string(counter.Running), Value: 2})
	var counters live.Counters
	counters.Add(&batch, start)

	detector := live.NewHangDetector(collector.Schedule{Always: true}, 10*time.Second, 0)
	for second := range time.Duration(60) {
		now := start.Add((second + 1) * time.Second)
		for _, alert := range detector.Check(now, time.Second, workers, counters.Latest()) {
			fmt.Println(alert.Summary)
		}
	}
	// Output: The decode workers finished no recorded device work for 10 s, with 2 request(s) running or queued.
}
