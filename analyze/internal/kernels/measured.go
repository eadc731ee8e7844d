package kernels

import (
	"cmp"
	"math"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// figures is what Nsight Compute measured of one launch, by the keys in docs/trace-format.md.
type figures map[string]float64

type measuredLaunch struct {
	rowKey
	figures
}

// Measured is the mean of Nsight Compute's figures for a kernel.
type Measured struct {
	Launches             int              `json:"launches"`
	DurationNS           *int64           `json:"duration_ns"`
	ComputeShare         *float64         `json:"compute_share"`
	MemoryShare          *float64         `json:"memory_share"`
	IssueShare           *float64         `json:"issue_share"`
	DRAMShare            *float64         `json:"dram_share"`
	DRAMBytes            *int64           `json:"dram_bytes"`
	L2HitShare           *float64         `json:"l2_hit_share"`
	AchievedOccupancy    *float64         `json:"achieved_occupancy"`
	TheoreticalOccupancy *float64         `json:"theoretical_occupancy"`
	BlockLimits          *hardware.Limits `json:"block_limits"`
	Bound                *string          `json:"bound"`

	sharedConfig int
}

// latencyBound is where Nsight Compute's own rule stops blaming either unit.
const latencyBound = 0.6

func meanOf(launches []figures, read func(figures) (float64, bool)) *float64 {
	var sum, count float64
	for _, launch := range launches {
		if value, ok := read(launch); ok {
			sum, count = sum+value, count+1
		}
	}
	if count == 0 {
		return nil
	}
	return new(math.Round(sum/count*1e8) / 1e8)
}

func rounded(value *float64) *int64 {
	if value == nil {
		return nil
	}
	return new(int64(math.Round(*value)))
}

func (f figures) has(keys ...string) bool {
	for _, key := range keys {
		if _, ok := f[key]; !ok {
			return false
		}
	}
	return true
}

func (f figures) dramBytes() (float64, bool) {
	switch {
	case f.has("dram_read_bytes", "dram_write_bytes"):
		return f["dram_read_bytes"] + f["dram_write_bytes"], true
	case f.has("dram_bytes"):
		return f["dram_bytes"], true
	}
	return f["dram_bytes_per_second"] * f["duration_ns"] / 1e9, f.has("dram_bytes_per_second", "duration_ns")
}

func summarise(launches []figures) *Measured {
	if len(launches) == 0 {
		return nil
	}
	mean := func(key string) *float64 {
		return meanOf(launches, func(f figures) (float64, bool) { return f[key], f.has(key) })
	}
	first := launches[0] // what follows from the launch's shape is the same for all
	m := &Measured{
		Launches: len(
			launches,
		),
		DurationNS: rounded(mean("duration_ns")),
		DRAMBytes:  rounded(meanOf(launches, figures.dramBytes)),
		ComputeShare: mean(
			"compute_share",
		),
		MemoryShare: mean("memory_share"),
		DRAMShare:   mean("dram_share"),
		L2HitShare:  mean("l2_hit_share"),
		IssueShare: mean(
			"issue_share",
		),
		AchievedOccupancy:    mean("achieved_occupancy"),
		TheoreticalOccupancy: mean("theoretical_occupancy"),
		sharedConfig:         int(first["shared_config_bytes"]),
	}
	if first.has("limit_blocks", "limit_registers", "limit_shared_memory", "limit_warps") {
		m.BlockLimits = &hardware.Limits{
			Blocks: int(first["limit_blocks"]), Registers: int(first["limit_registers"]),
			SharedMemory: int(first["limit_shared_memory"]), Warps: int(first["limit_warps"]),
		}
	}
	switch memory := cmp.Or(m.MemoryShare, m.DRAMShare); {
	case memory == nil || m.ComputeShare == nil:
	case max(*memory, *m.ComputeShare) < latencyBound:
		m.Bound = new("latency")
	case *memory > *m.ComputeShare:
		m.Bound = new("memory")
	default:
		m.Bound = new("compute")
	}
	return m
}

// placeMeasurements returns the launches that describe each row. Beside a
// trace they describe its rows, and are no rows themselves.
func (t *table) placeMeasurements() (byRow map[rowKey][]figures, unmatched int) {
	byRow = map[rowKey][]figures{}
	byFunction := map[string][]rowKey{}
	for key := range t.rows {
		if !key.untimed && len(t.launches) > 0 {
			byFunction[key.function()] = append(byFunction[key.function()], key)
		}
	}
	for _, l := range t.launches {
		if len(byFunction) == 0 {
			byRow[l.rowKey] = append(byRow[l.rowKey], l.figures)
			continue
		}
		delete(t.rows, l.rowKey)
		if key, found := t.counterpart(l, byFunction[l.function()]); found {
			byRow[key] = append(byRow[key], l.figures)
		} else {
			unmatched++
		}
	}
	return byRow, unmatched
}

// counterpart finds the row that ran the same code with the same grid. Several
// shapes can, and then the nearest in duration is taken.
func (t *table) counterpart(l measuredLaunch, candidates []rowKey) (best rowKey, found bool) {
	distance := func(key rowKey) float64 {
		return math.Abs(math.Log(float64(t.rows[key].percentile(0.5)+1) / (l.figures["duration_ns"] + 1)))
	}
	for _, key := range candidates {
		sameChip := key.device.Capability == l.device.Capability || key.device.Capability*l.device.Capability == 0
		sameCode := (key.Registers == l.Registers || !key.Registers.Known() || !l.Registers.Known()) &&
			strings.Contains(kernelclass.Demangle(l.name), key.functor())
		if sameChip && sameCode && key.Grid == l.Grid && key.Block == l.Block &&
			(!found || distance(key) < distance(best)) {
			best, found = key, true
		}
	}
	return best, found
}

// function is the name without namespaces, which Nsight Compute leaves out.
func (id *identity) function() string {
	qualified, _, _ := strings.Cut(id.Short, "<")
	return qualified[strings.LastIndexByte(qualified, ':')+1:]
}

// functor is the work that a general kernel was instantiated for, or "".
func (id *identity) functor() string {
	_, argument, _ := strings.Cut(strings.TrimSuffix(id.Short, ">"), "<")
	return argument[strings.LastIndexByte(argument, ':')+1:]
}
