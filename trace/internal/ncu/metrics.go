package ncu

import (
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/trace/internal/sheet"
)

// metric is a figure that we keep. Most are named by their key in an event's attributes.
type metric string

const (
	duration      metric = "duration_ns"
	deviceName    metric = "device_name"
	processors    metric = "processors"
	registers     metric = "registers"
	staticShared  metric = "static_shared_bytes"
	dynamicShared metric = "dynamic_shared_bytes"
	gridSize      metric = "grid_size"
	blockSize     metric = "block_size"
	memoryShare   metric = "memory_share"
	dramRate      metric = "dram_bytes_per_second"
)

// spellings has each metric's name on the raw page, and its labels on the
// details page of today's and of older releases.
var spellings = map[metric][]string{
	deviceName:    {"device__attribute_display_name"},
	processors:    {"launch__sm_count", "device__attribute_multiprocessor_count", "# sms"},
	registers:     {"launch__registers_per_thread", "registers per thread"},
	staticShared:  {"launch__shared_mem_per_block_static", "static shared memory per block"},
	dynamicShared: {"launch__shared_mem_per_block_dynamic", "dynamic shared memory per block"},
	gridSize:      {"launch__grid_size", "grid size"},
	blockSize:     {"launch__block_size", "block size"},

	duration: {"gpu__time_duration.sum", "duration"},
	"compute_share": {
		"sm__throughput.avg.pct_of_peak_sustained_elapsed",
		"compute (sm) throughput",
		"compute (sm) [%]",
		"sm [%]",
	},
	memoryShare: {
		"gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
		"memory throughput",
		"memory [%]",
	},
	"dram_share":       {"gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", "dram throughput", "sol dram"},
	dramRate:           {"dram__bytes.sum.per_second"},
	"dram_bytes":       {"dram__bytes.sum"},
	"dram_read_bytes":  {"dram__bytes_read.sum"},
	"dram_write_bytes": {"dram__bytes_write.sum"},
	"issue_share":      {"sm__inst_issued.avg.pct_of_peak_sustained_elapsed"},
	"l2_hit_share":     {"lts__t_sector_hit_rate.pct", "l2 hit rate"},

	"achieved_occupancy":    {"sm__warps_active.avg.pct_of_peak_sustained_active", "achieved occupancy"},
	"theoretical_occupancy": {"sm__maximum_warps_per_active_cycle_pct", "theoretical occupancy"},
	"shared_config_bytes":   {"launch__shared_mem_config_size", "shared memory configuration size"},
	"limit_blocks":          {"launch__occupancy_limit_blocks", "block limit sm"},
	"limit_registers":       {"launch__occupancy_limit_registers", "block limit registers"},
	"limit_shared_memory":   {"launch__occupancy_limit_shared_mem", "block limit shared mem"},
	"limit_warps":           {"launch__occupancy_limit_warps", "block limit warps"},
}

var metricsByName = func() map[string]metric {
	byName := map[string]metric{}
	for m, names := range spellings {
		for _, name := range names {
			byName[name] = m
		}
	}
	return byName
}()

// labelled returns the metric in a row of the details page, or "".
func labelled(label, unit string) metric {
	label = sheet.Fold(label)
	if open := strings.LastIndex(label, " ("); open >= 0 && strings.Contains(label[open:], "__") {
		label = strings.TrimSuffix(label[open+2:], ")") // --print-metric-name label-name
	}
	m := metricsByName[label]
	if m == memoryShare && strings.Contains(sheet.Fold(unit), "byte") { // two sections use this label
		return dramRate
	}
	return m
}

func (m metric) isShare() bool {
	return strings.HasSuffix(string(m), "_share") || strings.HasSuffix(string(m), "_occupancy")
}

var (
	timeUnits = map[string]float64{
		"ns": 1, "nsecond": 1, "us": 1e3, "µs": 1e3, "usecond": 1e3, "ms": 1e6, "msecond": 1e6, "s": 1e9, "second": 1e9,
	}
	sizeUnits = map[string]float64{"byte": 1, "kbyte": 1e3, "mbyte": 1e6, "gbyte": 1e9, "tbyte": 1e12}
)

// scale returns the factor from a unit to nanoseconds, bytes or a fraction of one.
func (m metric) scale(unit string) (float64, error) {
	numerator, _, _ := strings.Cut(sheet.Fold(unit), "/") // per block, or per second
	factor := 1.0
	switch {
	case m == duration:
		factor = timeUnits[numerator]
	case strings.Contains(string(m), "bytes"):
		factor = sizeUnits[numerator]
	case m.isShare():
		factor = 0.01
	}
	switch {
	case factor == 0 && unit == "":
		return 0, fmt.Errorf("%s has no unit; the units must stay in the file", spellings[m][0])
	case factor == 0:
		return 0, fmt.Errorf("%s has the unknown unit %.40q", spellings[m][0], unit)
	}
	return factor, nil
}
