package tui

import (
	"context"
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/kernelight/kernelight/trace"
)

var benchTrace = flag.String("trace", "", "the trace whose frames BenchmarkFrame times")

// BenchmarkFrame reports the median frame at the zoom where that is slowest, from the whole run down to a nanosecond a column.
func BenchmarkFrame(b *testing.B) {
	if *benchTrace == "" {
		b.Skip("`make bench ONLY=view` runs this")
	}
	s := browse(
		b,
		200,
		50,
		Options{
			Open: func(context.Context, func(done, total int64)) (*trace.Reader, error) { return trace.Open(*benchTrace) },
		},
	)
	var slowest time.Duration
	for ; ; s.keys("w") {
		times := make([]time.Duration, 21)
		for i := range times {
			began := time.Now()
			s.timeline.stale = true
			s.plan()
			s.frame()
			times[i] = time.Since(began)
		}
		slices.Sort(times)
		slowest = max(slowest, times[len(times)/2])
		if s.timeline.axis.Width == 1 {
			break
		}
	}
	b.ReportMetric(slowest.Seconds()*1000, "ms/frame")
}
