package kernels

import (
	"cmp"
	"encoding/json"
	"math"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// Row is the calls of one kernel with one shape, over all workers on one model of device.
type Row struct {
	Name      string  `json:"name"`
	ShortName string  `json:"short_name"`
	Family    string  `json:"family"`
	Device    *string `json:"device"`

	Count   int64   `json:"count"`
	TotalNS int64   `json:"total_ns"`
	Share   float64 `json:"share"`
	MinNS   *int64  `json:"min_ns"`
	P50NS   *int64  `json:"p50_ns"`
	P90NS   *int64  `json:"p90_ns"`
	P99NS   *int64  `json:"p99_ns"`
	MaxNS   *int64  `json:"max_ns"`

	Grid        []int64             `json:"grid"`
	Block       []int64             `json:"block"`
	Registers   trace.Optional      `json:"registers"`
	SharedBytes trace.Optional      `json:"shared_bytes"`
	Occupancy   *hardware.Occupancy `json:"occupancy"`

	Operator *string         `json:"operator"`
	Shapes   json.RawMessage `json:"shapes"`
	Dtypes   json.RawMessage `json:"dtypes"`

	// Bound is the measured one where there is one, and otherwise the estimated.
	Bound        *string   `json:"bound"`
	Estimate     *Estimate `json:"estimate"`
	NotEstimated *reason   `json:"not_estimated"`
	Measured     *Measured `json:"measured"`
	NCUCommand   *string   `json:"ncu_command"`

	key rowKey
}

// Estimate is the mean work of one call, and the least time that it could take.
type Estimate struct {
	Source    source   `json:"source"`
	Sizes     string   `json:"sizes"`
	Precision string   `json:"precision"`
	FLOPs     float64  `json:"flops"`
	Bytes     float64  `json:"bytes"`
	ComputeNS *int64   `json:"compute_ns"`
	MemoryNS  *int64   `json:"memory_ns"`
	Bound     *string  `json:"bound"`
	PeakShare *float64 `json:"peak_share"`
}

func known[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

func newRow(key rowKey, t *tally, peaks hardware.Peaks, launches []figures) *Row {
	r := &Row{
		Name:        key.name,
		ShortName:   key.Short,
		Family:      key.Family.String(),
		Device:      known(key.device.Name),
		Count:       t.count,
		TotalNS:     t.total,
		Registers:   key.Registers,
		SharedBytes: key.SharedBytes,
		Operator: known(
			cmp.Or(key.title, key.operator),
		),
		NotEstimated: known(key.lacks),
		Measured:     summarise(launches),
		key:          key,
	}
	if !key.untimed || t.least > 0 {
		r.MinNS, r.P50NS, r.P90NS, r.P99NS, r.MaxNS = &t.least, new(
			t.percentile(0.5),
		), new(
			t.percentile(0.9),
		), new(
			t.percentile(0.99),
		), &t.most
	}
	var inputs struct{ Shapes, Dtypes json.RawMessage }
	_ = json.Unmarshal([]byte(key.inputs), &inputs) // many kernels have none
	r.Shapes, r.Dtypes = inputs.Shapes, inputs.Dtypes
	r.describeLaunch()
	if key.source != "" {
		r.Estimate = newEstimate(key, t, peaks)
		r.Bound = r.Estimate.Bound
	}
	if r.Measured != nil {
		r.Bound = cmp.Or(r.Measured.Bound, r.Bound)
	}
	// Replaying a collective on one rank would hang the others.
	if key.device.NVIDIA && key.Family != kernelclass.Collective && (r.Measured == nil || r.Measured.Bound == nil) {
		r.NCUCommand = new(ncuCommand(key.identity))
	}
	return r
}

func (r *Row) describeLaunch() {
	grid, block := r.key.Grid, r.key.Block
	if grid[0] > 0 {
		r.Grid = grid[:]
	}
	if block[0] > 0 {
		r.Block = block[:]
	}
	const most = 1 << 30 // far beyond any limit, so that nothing overflows
	l := hardware.Launch{
		Blocks:    float64(grid[0]) * float64(grid[1]) * float64(grid[2]),
		Threads:   int(min(float64(block[0])*float64(block[1])*float64(block[2]), most)),
		Registers: int(r.Registers.Or(-1)), SharedBytes: int(min(r.SharedBytes.Or(-1), most)),
	}
	if r.Measured != nil {
		l.SharedConfig = r.Measured.sharedConfig
	}
	r.Occupancy = r.key.device.Occupancy(l)
}

func newEstimate(key rowKey, t *tally, peaks hardware.Peaks) *Estimate {
	count := float64(t.count)
	e := &Estimate{
		Source: key.source, Sizes: "mixed shapes", Precision: key.precision.String(),
		FLOPs: math.Round(t.FLOPs / count), Bytes: math.Round(t.Bytes / count),
	}
	if !key.mixed {
		e.Sizes = key.operation.String()
	}
	// A TFLOP/s is a thousand FLOPs in a nanosecond, and a GB/s one byte.
	compute, computeKnown := timeFor(e.FLOPs, 1000*peaks.TFLOPS[key.precision])
	memory, memoryKnown := timeFor(e.Bytes, peaks.Bandwidth)
	if computeKnown {
		e.ComputeNS = rounded(&compute)
	}
	if memoryKnown {
		e.MemoryNS = rounded(&memory)
	}
	if !computeKnown || !memoryKnown {
		return e
	}
	e.Bound = new("memory")
	if compute > memory {
		e.Bound = new("compute")
	}
	if t.total > 0 {
		e.PeakShare = new(max(compute, memory) * count / float64(t.total))
	}
	return e
}

func timeFor(work, perNanosecond float64) (nanoseconds float64, known bool) {
	if work == 0 || perNanosecond == 0 {
		return 0, work == 0
	}
	const never = 1 << 60
	return min(work/perNanosecond, never), true
}
