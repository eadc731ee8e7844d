package tui

import (
	"context"
	"flag"
	"testing"
	"time"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

var benchTrace = flag.String("trace", "", "the trace whose frames BenchmarkFrame times")

// BenchmarkFrame zooms from the whole trace down to a nanosecond a column. It reports the median time of a frame at
// the zoom where that is slowest.
func BenchmarkFrame(b *testing.B) {
	if *benchTrace == "" {
		b.Skip("`make bench ONLY=view` runs this")
	}
	const framesPerZoom = 21
	open := func(context.Context, func(done, total int64)) (*trace.Reader, error) { return trace.Open(*benchTrace) }
	s := browse(b, 200, 50, Options{Open: open})
	var slowest time.Duration
	for {
		times := make([]time.Duration, framesPerZoom)
		for i := range times {
			began := time.Now()
			s.timeline.Invalidate()
			s.prepare()
			s.frame()
			times[i] = time.Since(began)
		}
		slowest = max(slowest, stats.Median(times))
		if s.timeline.ColumnNS() == 1 {
			break
		}
		s.keys("w")
	}
	b.ReportMetric(slowest.Seconds()*1000, "ms/frame")
}
