package kernels

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// Report is what `kernelight kernels` prints. docs/kernels.md defines its fields.
type Report struct {
	// OtherDepth is the layers in a step, where the model's config has another number.
	OtherDepth int `json:"mismatched_layers,omitempty"`

	KernelCount int64     `json:"kernel_count"`
	KernelNS    int64     `json:"kernel_ns"`
	Dropped     int64     `json:"dropped"`
	Devices     []*Device `json:"devices"`

	// Shares are of all kernel time, whichever rows are listed.
	EstimatedShare    float64            `json:"estimated_share"`
	MeasuredShare     float64            `json:"measured_share"`
	NotEstimated      map[reason]float64 `json:"not_estimated"`
	BoundShares       map[string]float64 `json:"bound_shares"`
	UnmatchedLaunches int                `json:"unmatched_launches"`

	Kernels []*Row `json:"kernels"`
	Omitted int    `json:"omitted"`

	options     Options
	tensorRanks []int
	// atPeak sums, over the estimates that have both times, what they took and what each part would need.
	atPeak struct{ tookNS, computeNS, memoryNS int64 }
	// beyondPeak is the share of kernel time that ran faster than its estimate allows.
	beyondPeak float64
	borrowed   map[source]float64
}

// Device is a model of device, and the peaks that were used for it.
type Device struct {
	Name      *string            `json:"name"`
	Model     *string            `json:"model"`
	TFLOPS    map[string]float64 `json:"peak_tflops"`
	Bandwidth *float64           `json:"peak_bytes_per_second"`
	Sources   []string           `json:"sources"`

	peaks  hardware.Peaks
	chosen bool // the user named the model
	// used lists the precisions of its estimates, the costliest first.
	used []hardware.Precision
}

func newDevice(device *hardware.Device, options Options) *Device {
	peaks := device.Peaks
	d := &Device{
		Name:   known(device.Name),
		Model:  known(peaks.Model),
		TFLOPS: map[string]float64{},
		chosen: options.Device != nil,
	}
	for precision, given := range options.TFLOPS {
		peaks.TFLOPS[precision] = cmp.Or(given, peaks.TFLOPS[precision])
		if peaks.TFLOPS[precision] > 0 {
			d.TFLOPS[hardware.PrecisionNames[precision]] = peaks.TFLOPS[precision]
		}
	}
	peaks.Bandwidth = cmp.Or(options.Bandwidth, peaks.Bandwidth)
	if peaks != device.Peaks {
		peaks.Source = "flags " + peaks.Source
	}
	d.peaks, d.Bandwidth, d.Sources = peaks, known(peaks.Bandwidth*1e9), strings.Fields(peaks.Source)
	return d
}

func newReport(t *table, options Options) *Report {
	r := &Report{
		Devices: []*Device{}, NotEstimated: map[reason]float64{}, BoundShares: map[string]float64{}, Kernels: []*Row{},
		options: options, borrowed: map[source]float64{},
	}
	var measurements map[rowKey][]figures
	measurements, r.UnmatchedLaunches = t.placeMeasurements()
	devices := map[*hardware.Device]*Device{}
	for key, tally := range t.rows {
		if devices[key.device] == nil {
			devices[key.device] = newDevice(key.device, options)
		}
		r.Kernels = append(r.Kernels, newRow(key, tally, devices[key.device].peaks, measurements[key]))
		r.KernelCount, r.KernelNS = r.KernelCount+tally.count, r.KernelNS+tally.total
	}
	slices.SortFunc(r.Kernels, costliestFirst)
	for _, row := range r.Kernels {
		device := devices[row.key.device]
		if !slices.Contains(r.Devices, device) {
			r.Devices = append(r.Devices, device)
		}
		r.account(row, device)
	}
	r.choose()
	return r
}

func costliestFirst(a, b *Row) int {
	if order := cmp.Or(cmp.Compare(b.TotalNS, a.TotalNS), cmp.Compare(a.Name, b.Name)); order != 0 {
		return order
	}
	rest := func(k rowKey) string { return fmt.Sprint(k.device.Name, k.launch, k.operator, k.inputs, k.shape) }
	return cmp.Compare(rest(a.key), rest(b.key))
}

func (r *Report) account(row *Row, device *Device) {
	row.Share = float64(row.TotalNS) / float64(max(r.KernelNS, 1))
	add := func(share float64) float64 { return min(share+row.Share, 1) } // rounding could pass 1
	if row.Bound != nil {
		r.BoundShares[*row.Bound] = add(r.BoundShares[*row.Bound])
	}
	if row.Measured != nil {
		r.MeasuredShare = add(r.MeasuredShare)
	}
	e := row.Estimate
	if e == nil {
		if row.Measured == nil {
			r.NotEstimated[row.key.lacks] = add(r.NotEstimated[row.key.lacks])
		}
		return
	}
	r.EstimatedShare, r.borrowed[e.Source] = add(r.EstimatedShare), add(r.borrowed[e.Source])
	if e.FLOPs > 0 && !slices.Contains(device.used, row.key.precision) {
		device.used = append(device.used, row.key.precision)
	}
	if e.PeakShare == nil {
		return
	}
	if *e.PeakShare > 1 {
		r.beyondPeak = add(r.beyondPeak)
	}
	needs := func(each int64) int64 { return int64(min(float64(each)*float64(row.Count), float64(row.TotalNS))) }
	r.atPeak.tookNS += row.TotalNS
	r.atPeak.computeNS += needs(*e.ComputeNS)
	r.atPeak.memoryNS += needs(*e.MemoryNS)
}

// choose keeps the rows that were asked for.
func (r *Report) choose() {
	if pattern := r.options.Name; pattern != nil {
		r.Kernels = slices.DeleteFunc(r.Kernels, func(row *Row) bool {
			return !pattern.MatchString(kernelclass.Demangle(row.Name)) && !pattern.MatchString(row.ShortName) &&
				(row.Operator == nil || !pattern.MatchString(*row.Operator))
		})
	}
	if top := r.options.Top; top > 0 && len(r.Kernels) > top {
		r.Kernels, r.Omitted = r.Kernels[:top], len(r.Kernels)-top
	}
}
