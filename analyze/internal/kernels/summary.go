package kernels

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
)

// negligible is a share of kernel time that is not worth a line.
const negligible = 0.005

var explanations = map[reason]string{
	isInGraph:    "in graphs, which record no shapes",
	lacksShapes:  "their shapes were not recorded",
	lacksLengths: "attention over a cache of unknown length",
	lacksFormula: "operators with no formula here",
	onlyAssists:  "helpers, which prepare or finish another kernel's work",
	isCollective: "collectives",
}

// remedy names the flag that could give more estimates, or is "".
func (r *Report) remedy(lacks reason) string {
	lent := r.options.Model != nil || r.options.Eager != nil
	switch {
	case lacks == lacksLengths && r.options.Model == nil:
		return "pass --sequence-length, or --model-config for a sliding window"
	case lacks == lacksLengths && r.options.SeqLength == 0:
		return "pass --sequence-length"
	case lacks != isInGraph && lacks != lacksShapes:
		return ""
	case !lent && lacks == lacksShapes && r.EstimatedShare == 0:
		return "use record_shapes=True, --model-config or --shapes-from"
	case !lent:
		return "pass --model-config or --shapes-from"
	case r.EstimatedShare-r.borrowed[fromOperator] < negligible && r.options.Tokens == 0:
		return "nothing could be borrowed, perhaps for want of --tokens"
	}
	return ""
}

func (r *Report) writeSummary(out *bytes.Buffer) {
	if r.KernelCount == 0 {
		out.WriteString("The trace has no kernels: nothing ran on a device, or the profiler did not record it.\n")
		return
	}
	fmt.Fprintf(
		out,
		"%s, %s of kernel time, %s dropped.\n",
		format.CountOf(
			r.KernelCount,
			"kernel",
			"kernels",
		),
		format.Duration(r.KernelNS),
		format.CountOf(r.Dropped, "record", "records"),
	)
	for _, device := range r.Devices {
		device.write(out)
	}
	out.WriteString("\n")
	r.writeCoverage(out)
	var bounds []string
	for _, bound := range largestFirst(r.BoundShares) {
		bounds = append(bounds, fmt.Sprintf("%s %s-bound", format.PrecisePercent(r.BoundShares[bound]), bound))
	}
	if len(bounds) > 0 {
		fmt.Fprintf(out, "Of all kernel time: %s.\n", strings.Join(bounds, ", "))
	}
	if p := r.atPeak; p.tookNS > 0 {
		fmt.Fprintf(out, "The estimated kernels took %s. At peak, data movement would take %s and arithmetic %s.\n",
			format.Duration(p.tookNS), format.Duration(p.memoryNS), format.Duration(p.computeNS))
	}
	if r.OtherDepth > 0 {
		fmt.Fprintf(
			out,
			"A step has %d layers of attention, but the config has %d layers. If it is another model's, these estimates are wrong.\n",
			r.OtherDepth,
			r.options.Model.Depth,
		)
	}
	if r.beyondPeak >= negligible {
		fmt.Fprintf(
			out,
			"%s ran faster than its estimate allows: its data was in a cache, or the sizes or peaks are wrong.\n",
			format.PrecisePercent(r.beyondPeak),
		)
	}
}

func (r *Report) writeCoverage(out *bytes.Buffer) {
	if r.MeasuredShare > 0 || r.UnmatchedLaunches > 0 {
		fmt.Fprintf(
			out,
			"Nsight Compute measured kernels with %s of kernel time.",
			format.PrecisePercent(r.MeasuredShare),
		)
		if r.UnmatchedLaunches > 0 {
			fmt.Fprintf(
				out,
				" %s no kernel and grid in the trace.",
				format.CountOf(int64(r.UnmatchedLaunches), "launch matches", "launches match"),
			)
		}
		out.WriteString("\n")
		if len(r.NotEstimated) == 0 && r.EstimatedShare == 0 {
			return
		}
	}
	fmt.Fprintf(out, "%s of kernel time could be estimated", format.PrecisePercent(r.EstimatedShare))
	if share := r.borrowed[fromEager]; share > 0 {
		fmt.Fprintf(out, ", %s from the eager trace", format.PrecisePercent(share))
	}
	if share := r.borrowed[fromModel]; share > 0 {
		fmt.Fprintf(
			out,
			", %s from the model's config at --tp %s",
			format.PrecisePercent(share),
			joinNumbers(r.tensorRanks, " or "),
		)
	}
	out.WriteString(".")
	rest := slices.DeleteFunc(
		largestFirst(r.NotEstimated),
		func(lacks reason) bool { return r.NotEstimated[lacks] < negligible },
	)
	if len(rest) > 0 {
		out.WriteString(" The rest:")
	}
	out.WriteString("\n")
	for _, lacks := range rest {
		fmt.Fprintf(
			out,
			"%7s  %s\n",
			format.PrecisePercent(r.NotEstimated[lacks]),
			strings.TrimSuffix(explanations[lacks]+"; "+r.remedy(lacks), "; "),
		)
	}
}

func largestFirst[K cmp.Ordered](shares map[K]float64) []K {
	return slices.SortedFunc(
		maps.Keys(shares),
		func(a, b K) int { return cmp.Or(cmp.Compare(shares[b], shares[a]), cmp.Compare(a, b)) },
	)
}

func joinNumbers[T int | int64](numbers []T, separator string) string {
	texts := make([]string, len(numbers))
	for i, n := range numbers {
		texts[i] = strconv.FormatInt(int64(n), 10)
	}
	return strings.Join(texts, separator)
}

// write gives the peaks that estimates used, and the flags for those that they lacked.
func (d *Device) write(out *bytes.Buffer) {
	name := "Unnamed device"
	if d.Name != nil {
		name = format.Printable(*d.Name)
	}
	if d.chosen {
		name += ", taken for " + d.peaks.Model
	}
	if len(d.used) == 0 {
		if d.Name != nil {
			fmt.Fprintf(out, "The device is %s.\n", name)
		}
		return
	}
	var have, missing []string
	if d.Bandwidth != nil {
		have = append(have, format.Scaled(*d.Bandwidth, "B/s", "kB/s", "MB/s", "GB/s", "TB/s"))
	} else {
		missing = append(missing, "--peak-bandwidth GB/S")
	}
	var precisions []string
	for _, precision := range d.used {
		if rate := d.peaks.TFLOPS[precision]; rate > 0 {
			have = append(have, fmt.Sprintf("%g TFLOP/s in %s", rate, precision))
		} else {
			precisions = append(precisions, precision.String()+"=N")
		}
	}
	if len(precisions) > 0 {
		missing = append(missing, "--peak-tflops "+strings.Join(precisions, ","))
	}
	if len(have) == 0 {
		fmt.Fprintf(
			out,
			"%s: its peaks are unknown.\nPass --device MODEL, or %s.\n",
			name,
			strings.Join(missing, " and "),
		)
		return
	}
	fmt.Fprintf(out, "%s, at peak: %s.\n", name, strings.Join(have, ", "))
	if len(missing) > 0 {
		fmt.Fprintf(out, "For its other peaks, pass %s.\n", strings.Join(missing, " and "))
	}
}
