package kernels

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

const (
	lineWidth     = 100
	nameWidth     = 42
	operatorWidth = 24
)

// WriteText writes the report for a person: a table, or each row in full if rows were chosen by name.
func (r *Report) WriteText(w io.Writer) error {
	var out bytes.Buffer
	r.writeSummary(&out)
	switch {
	case r.KernelCount == 0:
	case len(r.Kernels) == 0:
		out.WriteString("\nNo kernel or operator matches --name.\n")
	case r.options.Name != nil:
		for _, row := range r.Kernels {
			row.writeDetail(&out)
		}
		if r.Omitted > 0 {
			fmt.Fprintf(&out, "\n%s\n", r.omittedText())
		}
	default:
		r.writeTable(&out)
	}
	_, err := io.WriteString(w, wrapProse(out.String()))
	return err
}

// wrapProse spares the lines that are there to be copied: commands, and names in full.
func wrapProse(text string) string {
	var lines []string
	for line := range strings.SplitSeq(text, "\n") {
		rest := strings.TrimLeft(line, " ")
		indent := line[:len(line)-len(rest)]
		if indent == "  " {
			lines = append(lines, line)
			continue
		}
		hanging := indent + "  "
		lines = append(
			lines,
			indent+strings.Join(format.Wrap(rest, lineWidth-len(indent), lineWidth-len(hanging)), "\n"+hanging),
		)
	}
	return strings.Join(lines, "\n")
}

func (r *Report) writeTable(out *bytes.Buffer) {
	const layout = "%6s %7s %8s %8s %8s  %-14s %s\n"
	fmt.Fprintf(out, "\n"+layout, "share", "calls", "p50", "p99", "of peak", "occupancy", "kernel")
	for _, row := range r.Kernels {
		fmt.Fprintf(
			out,
			layout,
			format.PrecisePercent(row.Share),
			format.Count(row.Count),
			duration(row.P50NS),
			duration(row.P99NS),
			row.ofPeak(),
			row.briefOccupancy(),
			format.TruncateMiddle(format.Printable(row.ShortName), nameWidth),
		)
		if verdict := row.verdict(); verdict != "" {
			fmt.Fprintf(out, "%8s%s\n", "", verdict)
		}
	}
	out.WriteString("\n")
	if slices.ContainsFunc(r.Kernels, func(row *Row) bool { return row.Estimate != nil && row.Estimate.Bound != nil }) {
		out.WriteString(
			"An estimate gives one call's arithmetic and data, and the time that each would need at peak.\n",
		)
	}
	if r.Omitted > 0 {
		out.WriteString(r.omittedText() + " ")
	}
	out.WriteString("--name REGEXP shows kernels in full.\n")
	if i := slices.IndexFunc(r.Kernels, func(row *Row) bool { return row.NCUCommand != nil }); i >= 0 {
		fmt.Fprintf(out, "To measure %s, run this and give ncu.csv as another input:\n  %s\n",
			format.TruncateMiddle(format.Printable(r.Kernels[i].ShortName), nameWidth), *r.Kernels[i].NCUCommand)
	}
}

func (r *Report) omittedText() string {
	return format.CountOf(int64(r.Omitted), "more row is", "more rows are") + " not shown; see --top."
}

func duration(nanoseconds *int64) string {
	if nanoseconds == nil {
		return "-"
	}
	return format.Duration(*nanoseconds)
}

func percent(share float64) string {
	if share > 0 && share < 0.01 {
		return "<1%"
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}

// ofPeak says how near the kernel comes to the limit that binds it. A tilde marks an estimate.
func (r *Row) ofPeak() string {
	switch m, e := r.Measured, r.Estimate; {
	case m != nil && m.Bound != nil:
		return percent(max(*cmp.Or(m.MemoryShare, m.DRAMShare), *m.ComputeShare))
	case e != nil && e.PeakShare != nil:
		return "~" + strings.TrimPrefix(percent(*e.PeakShare), "<")
	}
	return "-"
}

// sparseGrid is the waves below which the table blames the grid, and not a resource.
const sparseGrid = 0.5

func (r *Row) briefOccupancy() string {
	switch o := r.Occupancy; {
	case o == nil:
		return "-"
	case o.Waves != nil && *o.Waves < sparseGrid:
		return fmt.Sprintf("%4s grid", percent(o.Theoretical**o.Waves))
	case o.Theoretical == 1:
		return "100%"
	default:
		return fmt.Sprintf("%4s %s", percent(o.Theoretical), strings.TrimSuffix(o.LimitedBy[0], "_memory"))
	}
}

// verdict is the line under a row. It prefers what was measured.
func (r *Row) verdict() string {
	switch {
	case r.Measured != nil && (r.Measured.Bound != nil || r.Estimate == nil):
		return "measured: " + r.Measured.text()
	case r.Estimate != nil:
		return fmt.Sprintf("estimate: %s; %s", r.Estimate.text(), r.sizes())
	}
	return ""
}

func (r *Row) sizes() string {
	if r.Operator == nil || r.key.LayerOp == kernelclass.OpAttention { // heads say enough
		return r.Estimate.Sizes
	}
	operator := *r.Operator
	return format.TruncateMiddle(
		format.Printable(operator[strings.LastIndexByte(operator, ':')+1:]),
		operatorWidth,
	) + " " + r.Estimate.Sizes
}

func (e *Estimate) text() string {
	needs := func(amount string, nanoseconds *int64) string {
		if nanoseconds == nil {
			return amount
		}
		return amount + " in " + format.Duration(*nanoseconds)
	}
	text := needs(format.Scaled(e.Bytes, "B", "kB", "MB", "GB", "TB"), e.MemoryNS)
	if e.FLOPs > 0 {
		text = needs(
			format.Scaled(e.FLOPs, "FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"),
			e.ComputeNS,
		) + ", " + text
	}
	if e.Bound == nil {
		return text
	}
	return fmt.Sprintf("%s-bound (%s)", *e.Bound, text)
}

func (m *Measured) text() string {
	var parts []string
	for _, figure := range []struct {
		name  string
		share *float64
	}{{"memory", m.MemoryShare}, {"compute", m.ComputeShare}, {"DRAM", m.DRAMShare}} {
		if figure.share != nil {
			parts = append(parts, fmt.Sprintf("%s %.2f%%", figure.name, 100**figure.share))
		}
	}
	text := "no memory or compute throughput was collected"
	if len(parts) > 0 {
		text = strings.Join(parts, ", ") + " of peak"
	} else if m.IssueShare != nil {
		text = fmt.Sprintf("instructions issued at %s of peak; %s", format.PrecisePercent(*m.IssueShare), text)
	}
	if m.Bound != nil {
		text = fmt.Sprintf("%s-bound (%s)", *m.Bound, text)
	}
	if m.AchievedOccupancy != nil {
		text += "; achieved occupancy " + format.PrecisePercent(*m.AchievedOccupancy)
	}
	return text
}
