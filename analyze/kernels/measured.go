package kernels

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/kernelclass"
)

// Measured is the mean of what Nsight Compute measured for a kernel. Each share is of that unit's peak throughput.
type Measured struct {
	Launches             int          `json:"launches"`
	DurationNS           *int64       `json:"duration_ns"`
	ComputeShare         *float64     `json:"compute_share"`
	MemoryShare          *float64     `json:"memory_share"`
	IssueShare           *float64     `json:"issue_share"`
	DRAMShare            *float64     `json:"dram_share"`
	DRAMBytes            *int64       `json:"dram_bytes"`
	L2HitShare           *float64     `json:"l2_hit_share"`
	AchievedOccupancy    *float64     `json:"achieved_occupancy"`
	TheoreticalOccupancy *float64     `json:"theoretical_occupancy"`
	BlockLimits          *BlockLimits `json:"block_limits"`
	// Bound is "compute", "memory" or "latency". It is nil if a throughput was not collected.
	Bound *string `json:"bound"`

	// sharedBytesPerSM is the shared memory that the driver set aside on each SM, or 0 if that is unknown.
	sharedBytesPerSM int
}

// ncuMetrics is what Nsight Compute measured of one launch. docs/trace-format.md lists the keys.
type ncuMetrics map[string]float64

// ncuLaunch is one launch that Nsight Compute measured, with the row that it would have on its own.
type ncuLaunch struct {
	rowKey
	metrics ncuMetrics
}

// has reports whether all the given metrics were collected.
func (m ncuMetrics) has(keys ...string) bool {
	for _, key := range keys {
		if _, collected := m[key]; !collected {
			return false
		}
	}
	return true
}

// dramBytes returns the bytes that went to and from DRAM, from whichever metrics give them.
func (m ncuMetrics) dramBytes() (bytes float64, known bool) {
	switch {
	case m.has("dram_read_bytes", "dram_write_bytes"):
		return m["dram_read_bytes"] + m["dram_write_bytes"], true
	case m.has("dram_bytes"):
		return m["dram_bytes"], true
	}
	return m["dram_bytes_per_second"] * m["duration_ns"] / 1e9, m.has("dram_bytes_per_second", "duration_ns")
}

// meanMetric returns the mean of a value over the launches that have it, to eight decimals, or nil if none has it.
func meanMetric(launches []ncuMetrics, read func(ncuMetrics) (value float64, known bool)) *float64 {
	var sum, count float64
	for _, launch := range launches {
		if value, known := read(launch); known {
			sum += value
			count++
		}
	}
	if count == 0 {
		return nil
	}
	return new(math.Round(sum/count*1e8) / 1e8)
}

// roundToInteger rounds a value that may be nil.
func roundToInteger(value *float64) *int64 {
	if value == nil {
		return nil
	}
	return new(int64(math.Round(*value)))
}

// newMeasured averages the metrics of a kernel's launches. It returns nil if there are none.
func newMeasured(launches []ncuMetrics) *Measured {
	if len(launches) == 0 {
		return nil
	}
	mean := func(key string) *float64 {
		return meanMetric(launches, func(m ncuMetrics) (float64, bool) { return m[key], m.has(key) })
	}
	first := launches[0] // What follows from the launch configuration is the same for all launches.
	measured := &Measured{
		Launches:             len(launches),
		DurationNS:           roundToInteger(mean("duration_ns")),
		DRAMBytes:            roundToInteger(meanMetric(launches, ncuMetrics.dramBytes)),
		ComputeShare:         mean("compute_share"),
		MemoryShare:          mean("memory_share"),
		DRAMShare:            mean("dram_share"),
		L2HitShare:           mean("l2_hit_share"),
		IssueShare:           mean("issue_share"),
		AchievedOccupancy:    mean("achieved_occupancy"),
		TheoreticalOccupancy: mean("theoretical_occupancy"),
		sharedBytesPerSM:     int(first["shared_config_bytes"]),
	}
	if first.has("limit_blocks", "limit_registers", "limit_shared_memory", "limit_warps") {
		measured.BlockLimits = &BlockLimits{
			Blocks:       int(first["limit_blocks"]),
			Registers:    int(first["limit_registers"]),
			SharedMemory: int(first["limit_shared_memory"]),
			Warps:        int(first["limit_warps"]),
		}
	}
	measured.Bound = measured.classifyBound()
	return measured
}

// latencyBoundBelow is the share of peak under which Nsight Compute's own rule blames neither compute nor memory.
const latencyBoundBelow = 0.6

// classifyBound returns whether the kernel is compute-bound, memory-bound or latency-bound, or nil if that is unknown.
func (m *Measured) classifyBound() *string {
	memory := m.memoryThroughput()
	switch {
	case memory == nil || m.ComputeShare == nil:
		return nil
	case max(*memory, *m.ComputeShare) < latencyBoundBelow:
		return new(latencyBound)
	case *memory > *m.ComputeShare:
		return new(memoryBound)
	}
	return new(computeBound)
}

// memoryThroughput returns MemoryShare, or DRAMShare if only that was collected.
func (m *Measured) memoryThroughput() *float64 { return cmp.Or(m.MemoryShare, m.DRAMShare) }

// joinNCULaunches returns the Nsight Compute launches that describe each row, and counts those that describe none.
// Alone, the launches describe their own rows. Beside a trace they describe its rows, and their own are removed.
func (a *rowAggregator) joinNCULaunches() (byRow map[rowKey][]ncuMetrics, unmatched int) {
	if len(a.ncuLaunches) == 0 {
		return nil, 0
	}
	tracedRows := map[string][]rowKey{}
	for _, key := range a.keys {
		if !key.fromNCU {
			tracedRows[key.functionName()] = append(tracedRows[key.functionName()], key)
		}
	}
	byRow = map[rowKey][]ncuMetrics{}
	if len(tracedRows) == 0 {
		for _, launch := range a.ncuLaunches {
			byRow[launch.rowKey] = append(byRow[launch.rowKey], launch.metrics)
		}
		return byRow, 0
	}
	a.keys = slices.DeleteFunc(a.keys, func(key rowKey) bool { return key.fromNCU })
	for _, launch := range a.ncuLaunches {
		if key, found := a.findTracedRow(launch, tracedRows[launch.functionName()]); found {
			byRow[key] = append(byRow[key], launch.metrics)
		} else {
			unmatched++
		}
	}
	return byRow, unmatched
}

// findTracedRow returns the candidate that ran the same code with the same grid and block as a measured launch.
// Several shapes can do so, and then it takes the one whose median duration is nearest by ratio.
func (a *rowAggregator) findTracedRow(launch ncuLaunch, candidates []rowKey) (best rowKey, found bool) {
	distance := func(key rowKey) float64 {
		medianNS := float64(a.totals[key].percentile(0.5))
		return math.Abs(math.Log((medianNS + 1) / (launch.metrics["duration_ns"] + 1)))
	}
	for _, key := range candidates {
		if launch.couldBeOf(key) && (!found || distance(key) < distance(best)) {
			best = key
			found = true
		}
	}
	return best, found
}

// couldBeOf reports whether nothing that is known tells the launch from those of a row with the same function.
func (l ncuLaunch) couldBeOf(row rowKey) bool {
	sameChip := row.device.Capability == l.device.Capability || row.device.Capability == 0 || l.device.Capability == 0
	sameRegisters := row.Registers == l.Registers || !row.Registers.Known() || !l.Registers.Known()
	sameFunctor := strings.Contains(kernelclass.Demangle(l.name), row.functorName())
	return sameChip && sameRegisters && sameFunctor && row.Grid == l.Grid && row.Block == l.Block
}
