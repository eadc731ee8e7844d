package kernels

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

const fullNameWidth = 300

var sourceTexts = map[source]string{
	fromOperator: "its operator's shapes", fromEager: "the eager trace", fromModel: "the model's config",
}

func (r *Row) writeDetail(out *bytes.Buffer) {
	write := func(label, text string) { fmt.Fprintf(out, "  %-10s %s\n", label, format.Printable(text)) }
	fmt.Fprintf(out, "\n%s  [%s]\n", format.TruncateMiddle(format.Printable(r.ShortName), fullNameWidth), r.Family)
	if full := kernelclass.Demangle(r.Name); full != r.ShortName {
		write("name", format.TruncateMiddle(full, fullNameWidth))
	}
	r.DescribeTimes(write)
	r.DescribeWork(write)
}

// DescribeTimes gives the row's durations, a line at a time. A line with no label continues the one before.
func (r *Row) DescribeTimes(write func(label, text string)) {
	write(
		"time",
		fmt.Sprintf(
			"%s, %s, %s of kernel time",
			format.CountOf(r.Count, "call", "calls"),
			format.Duration(r.TotalNS),
			format.PrecisePercent(r.Share),
		),
	)
	write(
		"",
		fmt.Sprintf(
			"min %s, p50 %s, p90 %s, p99 %s, max %s",
			duration(r.MinNS),
			duration(r.P50NS),
			duration(r.P90NS),
			duration(r.P99NS),
			duration(r.MaxNS),
		),
	)
}

// DescribeWork gives its launch, its operator and what binds it.
func (r *Row) DescribeWork(write func(label, text string)) {
	line := func(label, format string, args ...any) { write(label, fmt.Sprintf(format, args...)) }
	if r.Grid != nil {
		line("launch", "%s", r.launchText())
	}
	if o := r.Occupancy; o != nil {
		waves, limits := "", o.BlockLimits
		if o.Waves != nil {
			waves = fmt.Sprintf("; the grid is %.2f waves", *o.Waves)
		}
		line(
			"occupancy",
			"at most %s, limited by %s%s",
			format.PrecisePercent(o.Theoretical),
			strings.ReplaceAll(strings.Join(o.LimitedBy, " and "), "_", " "),
			waves,
		)
		line(
			"",
			"blocks on an SM: %d by warps, %d by registers, %d by shared memory, %d at most",
			limits.Warps,
			limits.Registers,
			limits.SharedMemory,
			limits.Blocks,
		)
	}
	if r.Shapes != nil {
		line("operator", "%s %s", r.key.operator, format.TruncateMiddle(string(r.Shapes), fullNameWidth))
	}
	switch m, e := r.Measured, r.Estimate; {
	case e != nil && (m == nil || m.Bound == nil):
		line("estimate", "%s", e.text())
		if e.PeakShare != nil {
			line("", "it reaches %s of the peak that binds it", percent(*e.PeakShare))
		}
		line("", "%s, from %s", r.sizes(), sourceTexts[e.Source])
	case m == nil:
		line("estimate", "none: %s", explanations[r.key.lacks])
	}
	if m := r.Measured; m != nil {
		line("measured", "%s", m.text())
		line("", "%s", m.trafficText())
	}
	if r.NCUCommand != nil {
		line("measure it", "%s", *r.NCUCommand)
	}
}

func (r *Row) launchText() string {
	text := fmt.Sprintf("grid %s, block %s", joinNumbers(r.Grid, "×"), joinNumbers(r.Block, "×"))
	if r.Registers.Known() {
		text += fmt.Sprintf(", %s registers", r.Registers)
	}
	if r.SharedBytes.Known() {
		text += fmt.Sprintf(", %s shared memory", format.Bytes(r.SharedBytes.Or(0)))
	}
	return text
}

func (m *Measured) trafficText() string {
	text := "the mean of " + format.CountOf(int64(m.Launches), "launch", "launches")
	if m.DurationNS != nil {
		text += ": " + format.Duration(*m.DurationNS)
	}
	if m.DRAMBytes != nil {
		text += ", " + format.Bytes(*m.DRAMBytes) + " through DRAM"
	}
	if m.L2HitShare != nil {
		text += ", L2 hit rate " + format.PrecisePercent(*m.L2HitShare)
	}
	return text
}
