package analyze

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/counters"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// WriteText writes the report for a person to read.
func (r *RailReport) WriteText(w io.Writer) error {
	s := &screen{detail: true}
	for _, f := range r.fabrics {
		s.writeFabric(f)
	}
	if len(r.fabrics) == 0 {
		s.WriteString("There are no RDMA rails. A container may need the host's /sys, with --sysfs.\n")
	}
	s.writeMissing(r.MissingCounters)
	for _, finding := range r.Findings {
		finding.WriteText(s)
	}
	_, err := io.WriteString(w, strings.TrimLeft(s.String(), "\n"))
	return err
}

func (s *screen) writeCounters() {
	skewed := func(f *counters.Fabric) (most float64) {
		for _, r := range f.Rails {
			if r.Ratio != nil && r.Skew != counters.Quiet {
				most = max(most, math.Abs(*r.Ratio-1))
			}
		}
		return most
	}
	for _, f := range fit(s, slices.SortedStableFunc(slices.Values(s.fabrics), func(a, b *counters.Fabric) int { return cmp.Compare(skewed(b), skewed(a)) }), 1) {
		s.writeFabric(f)
	}
	s.writeGPUs()
	s.writeEngines()
	s.writeMissing(s.MissingCounters)
}

func (s *screen) writeMissing(notes []string) {
	if len(notes) > 0 {
		s.WriteString("\nMissing counters\n")
	}
	for _, note := range fit(s, notes, 2) {
		s.paragraph("%s.", note)
	}
}

// orDash writes a figure that may be unknown.
func orDash(figure *float64, write func(float64) string) string {
	if figure == nil {
		return "-"
	}
	return write(*figure)
}

func asFigure(number trace.Optional) *float64 {
	if !number.Known() {
		return nil
	}
	return new(float64(number.Or(0)))
}

func (s *screen) writeFabric(f *counters.Fabric) {
	const width = 12
	// bars returns what writes a rail's amount, its bar and its ratio.
	bars := func(amount func(*Rail) *float64, write func(float64) string) func(*Rail, *float64) string {
		most := slices.Max(stats.Map(f.Rails, func(r *Rail) float64 { return *cmp.Or(amount(r), new(0.0)) }))
		return func(r *Rail, ratio *float64) string {
			filled := int(math.Round(width * stats.Share(*cmp.Or(amount(r), new(0.0)), most)))
			return fmt.Sprintf(
				"%s\t%-*s\t%s\t",
				orDash(amount(r), write),
				width,
				strings.Repeat("█", filled),
				orDash(ratio, func(x float64) string { return fmt.Sprintf("%.2f", x) }),
			)
		}
	}
	rate, lifetime := bars(
		func(r *Rail) *float64 { return r.BytesPerSecond },
		perSecond,
	), bars(
		func(r *Rail) *float64 { return asFigure(r.LifetimeBytes) },
		bigBytes,
	)
	fmt.Fprintf(s, "\nRails of %s, over %s\n", format.Printable(f.Name), format.Duration(f.End-f.Start))
	s.table("\tlink\tNUMA\trate\t\tratio\tlifetime\t\tratio\t", stats.Map(f.Rails, func(r *Rail) string {
		link := orDash(asFigure(r.LinkBitsPerSecond), func(bits float64) string { return linkRate(int64(bits)) })
		if r.IsDown() {
			link = "down"
		}
		return fmt.Sprintf(
			"%s\t%s\t%s\t%s%s",
			format.Printable(r.Name),
			link,
			r.NUMANode,
			rate(r, r.Ratio),
			lifetime(r, r.LifetimeRatio),
		)
	}))
	if f.IsQuiet() {
		s.paragraph("There is too little traffic to judge its skew.")
	}
	if bursts := (fabric{f}).those(func(r *Rail) bool { return r.Skew == counters.Burst }); len(bursts) > 0 {
		s.paragraph("%s out of line in only a part of the window, which is no skew.", railsThat(bursts, "is", "are"))
	}
}

func (s *screen) writeGPUs() {
	if len(s.GPUs) == 0 {
		return
	}
	clock := func(g *GPU) float64 { return *cmp.Or(g.SMClockHertz, new(0.0)) }
	gpus := s.GPUs
	s.WriteString("\nGPUs")
	if len(fit(s, gpus, 8)) < len(gpus) {
		gpus = slices.SortedStableFunc(slices.Values(gpus), func(a, b *GPU) int { return cmp.Compare(clock(a), clock(b)) })[:4]
		fmt.Fprintf(s, ": of %d, those with the lowest clocks", len(s.GPUs))
	}
	s.WriteString("\n")
	s.table(
		"\tbusy\tSM\ttensor\tDRAM\tmemory\tclock\tpower\tthrottled\tPCIe\tNVLink\t",
		stats.Map(gpus, func(g *GPU) string {
			return strings.Join([]string{
				format.Printable(
					gpuName(g),
				),
				orDash(g.Utilization, format.Percent),
				orDash(g.SMActivity, format.Percent),
				orDash(g.TensorActivity, format.Percent),
				orDash(g.DRAMActivity, format.Percent),
				orDash(
					asFigure(g.PeakMemoryBytes),
					bigBytes,
				),
				orDash(g.SMClockHertz, megahertz),
				orDash(g.PowerWatts, func(w float64) string { return fmt.Sprintf("%.0f W", w) }),
				orDash(
					g.ThrottledShare,
					format.Percent,
				),
				orDash(g.PCIeBytesPerSecond, perSecond),
				orDash(g.NVLinkBytesPerSecond, perSecond),
				"",
			}, "\t")
		}),
	)
}

func (s *screen) writeEngines() {
	if len(s.Engines) == 0 {
		return
	}
	usage := func(e *Engine) float64 { return *cmp.Or(e.KVUsage, new(0.0)) }
	engines := slices.SortedStableFunc(
		slices.Values(s.Engines),
		func(a, b *Engine) int { return cmp.Compare(usage(b), usage(a)) },
	)
	mean := func(x float64) string { return fmt.Sprintf("%.1f", x) }
	s.WriteString("\n")
	s.table(
		"Load\tKV cache\tpeak\trunning\tqueued\tpreempted\tcache hits\t",
		stats.Map(fit(s, engines, 2), func(e *Engine) string {
			return strings.Join([]string{
				format.Printable(
					s.engineName(e),
				),
				shareOrDash(e.KVUsage),
				shareOrDash(e.PeakKVUsage),
				orDash(e.Running, mean),
				orDash(e.Queued, mean),
				e.Preemptions.String(),
				shareOrDash(e.CacheHitShare),
				"",
			}, "\t")
		}),
	)
}
