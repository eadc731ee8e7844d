package analyze

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

const (
	barWidth  = 20
	nameWidth = 62
)

// WriteText writes the report for a person to read.
func (r *Report) WriteText(w io.Writer) error {
	s := &screen{Report: r, detail: r.detail}
	format.WriteWrapped(s, "", "  ", r.overview())
	for _, found := range r.Findings {
		found.Evidence = fit(s, found.Evidence, 4)
		found.WriteText(s)
	}
	switch {
	case r.HostOnly || slices.ContainsFunc(r.Ranks, Rank.hasDeviceWork):
		if slices.ContainsFunc(r.Ranks, func(rank Rank) bool { return !rank.untimed }) {
			if r.showsNoFault() {
				s.WriteString(
					"\nNo fault shows in the trace. To find what has changed, `kernelight diff` it with an earlier one.\n",
				)
			}
			s.writeSteps()
			s.writeCollectives()
			s.writeStages()
			s.writePools()
			s.writeFirstToken()
			s.writeBreakdown()
			s.writeIdle()
		}
		r.writeKernels(&s.Buffer)
	case len(r.Findings) > 0:
		s.WriteString("\nWhat could be read has no device events.\n")
	default:
		s.WriteString("\nThe trace has no device events: nothing ran on a device, or the profiler did not record it.\n")
	}
	s.writeCounters()
	if s.abridged {
		s.WriteString("\n`kernelight analyze --detail` lists what is left out here.\n")
	}
	_, err := w.Write(s.Bytes())
	return err
}

// showsNoFault is false beside any failure, and where the culprit may be a rank that the trace lacks.
func (r *Report) showsNoFault() bool {
	lacksRanks := slices.ContainsFunc(r.CollectiveGroups, func(g *CollectiveGroup) bool { return g.Incomplete })
	lacksStages := slices.ContainsFunc(r.Pipelines, func(p Pipeline) bool { return p.Incomplete })
	return !r.besideFailure && !lacksRanks && !lacksStages && !finding.AnyAtLeast(r.Findings, finding.Warning)
}

func (r Rank) hasDeviceWork() bool { return r.KernelCount+r.MemcpyCount+r.MemsetCount > 0 }

func (r Rank) deviceDescription() string {
	switch {
	case r.DeviceType != nil && *r.DeviceType == "cpu":
		return "CPU"
	case r.DeviceName != nil:
		return format.Printable(*r.DeviceName)
	}
	return ""
}

func (r *Report) overview() string {
	out := new(strings.Builder)
	var devices []string
	var kernels, collectives, copies, copied, unsized int64
	for _, rank := range r.Ranks {
		if device := rank.deviceDescription(); device != "" && !slices.Contains(devices, device) {
			devices = append(devices, device)
		}
		kernels, collectives = kernels+rank.KernelCount, collectives+rank.CollectiveKernelCount
		copies, copied, unsized = copies+rank.MemcpyCount, copied+rank.MemcpyBytes, unsized+rank.MemcpyUnsizedCount
	}
	fmt.Fprint(out, format.CountOf(int64(len(r.Ranks)), "worker", "workers"))
	if len(devices) > 0 {
		fmt.Fprint(out, " on ", strings.Join(devices, " and "))
	}
	if r.HostOnly {
		fmt.Fprintf(out, ": %s, %s dropped.", r.hostOverview(), format.CountOf(r.Dropped, "record", "records"))
		return out.String()
	}
	fmt.Fprintf(out, ": %s (%s), %s", format.CountOf(kernels, "kernel", "kernels"),
		format.CountOf(collectives, "collective", "collectives"), format.CountOf(copies, "copy", "copies"))
	switch {
	case unsized == 0 && copies > 0:
		fmt.Fprintf(out, " (%s)", format.Bytes(copied))
	case unsized < copies:
		fmt.Fprintf(out, " (over %s)", format.Bytes(copied))
	}
	fmt.Fprintf(out, ", %s dropped.", format.CountOf(r.Dropped, "record", "records"))
	return out.String()
}

func newTable(out io.Writer) *tabwriter.Writer {
	return tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
}

// telling returns the ranks that there is room for: those that compute most and least.
func (s *screen) telling() []Rank {
	const room = 8
	if len(fit(s, s.Ranks, room)) == len(s.Ranks) {
		return s.Ranks
	}
	computing := func(r Rank) float64 {
		span, parts := r.TimeSpent()
		return stats.Share(parts.ComputeNS, span)
	}
	ranks := slices.SortedStableFunc(
		slices.Values(s.Ranks),
		func(a, b Rank) int { return cmp.Compare(computing(b), computing(a)) },
	)
	return slices.Delete(ranks, 3, len(ranks)-3)
}

func (s *screen) writeBreakdown() {
	ranks := s.telling()
	whose, rest := "device", "idle"
	if s.HostOnly {
		whose, rest = "worker", "outside operators"
	}
	fmt.Fprintf(s, "\nWhere each %s's time went", whose)
	if len(ranks) < len(s.Ranks) {
		fmt.Fprintf(s, ": of %d, those that compute most and least", len(s.Ranks))
	}
	s.WriteString("\n")
	table := newTable(s)
	fmt.Fprintf(table, "\tspan\tcompute █\tcollective ▒\tcopy ░\t%s ·\t\n", rest)
	for _, rank := range ranks {
		fmt.Fprintf(table, "%s\t", format.Printable(rank.Label))
		if !rank.hasDeviceWork() && rank.HostWork == nil {
			fmt.Fprintln(table, "-\t-\t-\t-\t-\t  no device events")
			continue
		}
		if rank.untimed {
			fmt.Fprintln(table, "-\t-\t-\t-\t-\t  its kernels have no times")
			continue
		}
		span, b := rank.TimeSpent()
		fmt.Fprintf(table, "%s\t", format.Duration(span))
		var bar []rune
		var sum int64
		for i, part := range []int64{b.ComputeNS, b.CollectiveNS, b.CopyNS, b.IdleNS} {
			fmt.Fprintf(table, "%s\t", format.PrecisePercent(stats.Share(part, span)))
			sum += part
			for len(bar) < min(int(math.Round(barWidth*stats.Share(sum, span))), barWidth) {
				bar = append(bar, []rune("█▒░·")[i])
			}
		}
		fmt.Fprintf(table, "  %s\n", string(bar))
	}
	_ = table.Flush() // a bytes.Buffer cannot fail
}

func (r *Report) writeKernels(out *bytes.Buffer) {
	top, title, noun := r.TopKernels, "Top kernels", "kernel"
	if r.HostOnly {
		top, title, noun = r.TopOperators, "Top operators by self time", "operator"
	}
	if len(top) == 0 {
		return
	}
	fmt.Fprintf(out, "\n%s, over all workers\n", title)
	table := newTable(out)
	fmt.Fprintln(table, "share\ttotal\tcalls\tmean\t  "+noun)
	for _, k := range top {
		name := format.TruncateMiddle(format.Printable(k.ShortName), nameWidth)
		if k.Collective {
			name += "  [collective]"
		}
		fmt.Fprintf(
			table,
			"%s\t%s\t%s\t%s\t  %s\n",
			format.PrecisePercent(
				k.Share,
			),
			format.Duration(k.TotalNS),
			format.Count(k.Count),
			format.Duration(k.TotalNS/max(k.Count, 1)),
			name,
		)
	}
	_ = table.Flush() // a bytes.Buffer cannot fail
}
