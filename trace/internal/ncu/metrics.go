package ncu

import (
	"fmt"
	"math"
	"strings"

	"github.com/kernelight/kernelight/trace/internal/csvtable"
)

// maxValue is far above any real value of a metric, and keeps sums of durations from overflowing.
const maxValue = 1e15

// metric is one of Nsight Compute's metrics that the importer keeps. Its value is its key in an event's attributes,
// and the end of that says its unit.
type metric string

// These are the metrics that the code refers to. metricNames lists them all.
const (
	metricDuration      metric = "duration_ns"
	metricDeviceName    metric = "device_name"
	metricSMCount       metric = "processors"
	metricRegisters     metric = "registers"
	metricStaticShared  metric = "static_shared_bytes"
	metricDynamicShared metric = "dynamic_shared_bytes"
	metricGridSize      metric = "grid_size"
	metricBlockSize     metric = "block_size"
	metricMemoryShare   metric = "memory_share"
	metricDRAMBandwidth metric = "dram_bytes_per_second"
)

// metricNames has each metric's name on the raw page, followed by its labels on the details page of current and
// older releases, all in lower case.
var metricNames = map[metric][]string{
	metricDeviceName:    {"device__attribute_display_name"},
	metricSMCount:       {"launch__sm_count", "device__attribute_multiprocessor_count", "# sms"},
	metricRegisters:     {"launch__registers_per_thread", "registers per thread"},
	metricStaticShared:  {"launch__shared_mem_per_block_static", "static shared memory per block"},
	metricDynamicShared: {"launch__shared_mem_per_block_dynamic", "dynamic shared memory per block"},
	metricGridSize:      {"launch__grid_size", "grid size"},
	metricBlockSize:     {"launch__block_size", "block size"},

	metricDuration: {"gpu__time_duration.sum", "duration"},
	"compute_share": {
		"sm__throughput.avg.pct_of_peak_sustained_elapsed", "compute (sm) throughput", "compute (sm) [%]", "sm [%]",
	},
	metricMemoryShare: {
		"gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed", "memory throughput", "memory [%]",
	},
	"dram_share":        {"gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", "dram throughput", "sol dram"},
	metricDRAMBandwidth: {"dram__bytes.sum.per_second"},
	"dram_bytes":        {"dram__bytes.sum"},
	"dram_read_bytes":   {"dram__bytes_read.sum"},
	"dram_write_bytes":  {"dram__bytes_write.sum"},
	"issue_share":       {"sm__inst_issued.avg.pct_of_peak_sustained_elapsed"},
	"l2_hit_share":      {"lts__t_sector_hit_rate.pct", "l2 hit rate"},

	"achieved_occupancy":    {"sm__warps_active.avg.pct_of_peak_sustained_active", "achieved occupancy"},
	"theoretical_occupancy": {"sm__maximum_warps_per_active_cycle_pct", "theoretical occupancy"},
	"shared_config_bytes":   {"launch__shared_mem_config_size", "shared memory configuration size"},
	"limit_blocks":          {"launch__occupancy_limit_blocks", "block limit sm"},
	"limit_registers":       {"launch__occupancy_limit_registers", "block limit registers"},
	"limit_shared_memory":   {"launch__occupancy_limit_shared_mem", "block limit shared mem"},
	"limit_warps":           {"launch__occupancy_limit_warps", "block limit warps"},
}

// metricByName is the inverse of metricNames.
var metricByName = func() map[string]metric {
	byName := map[string]metric{}
	for m, names := range metricNames {
		for _, name := range names {
			byName[name] = m
		}
	}
	return byName
}()

// metricForLabel returns the metric in a row of the details page, or "" if the importer does not keep it.
func metricForLabel(label, unit string) metric {
	label = csvtable.Normalize(label)
	// With --print-metric-name label-name, the raw name follows the label in parentheses.
	if open := strings.LastIndex(label, " ("); open >= 0 && isRawMetricName(label[open:]) {
		label = strings.TrimSuffix(label[open+len(" ("):], ")")
	}
	m := metricByName[label]
	// Two sections have a "Memory Throughput". One is a percentage, and the other is in bytes per second.
	if m == metricMemoryShare && strings.Contains(csvtable.Normalize(unit), "byte") {
		return metricDRAMBandwidth
	}
	return m
}

// rawName returns the metric's name on the raw page, by which messages refer to it.
func (m metric) rawName() string { return metricNames[m][0] }

// isPercentage reports whether the file gives the metric in percent. It is stored as a fraction of one.
func (m metric) isPercentage() bool {
	return strings.HasSuffix(string(m), "_share") || strings.HasSuffix(string(m), "_occupancy")
}

var (
	nanosecondsPerUnit = map[string]float64{
		"ns": 1, "nsecond": 1,
		"us": 1e3, "µs": 1e3, "usecond": 1e3,
		"ms": 1e6, "msecond": 1e6,
		"s": 1e9, "second": 1e9,
	}
	bytesPerUnit = map[string]float64{"byte": 1, "kbyte": 1e3, "mbyte": 1e6, "gbyte": 1e9, "tbyte": 1e12}
)

// unitFactor returns the factor that converts the metric from a unit to nanoseconds, bytes or a fraction of one.
func (m metric) unitFactor(unit string) (float64, error) {
	numerator, _, _ := strings.Cut(csvtable.Normalize(unit), "/") // A unit may be per block or per second.
	factor := 1.0
	switch {
	case m == metricDuration:
		factor = nanosecondsPerUnit[numerator]
	case strings.Contains(string(m), "bytes"):
		factor = bytesPerUnit[numerator]
	case m.isPercentage():
		factor = 0.01
	}
	switch {
	case factor == 0 && unit == "":
		return 0, fmt.Errorf("%s has no unit; the units must stay in the file", m.rawName())
	case factor == 0:
		return 0, fmt.Errorf("%s has the unknown unit %.40q", m.rawName(), unit)
	}
	return factor, nil
}

// parse returns the metric's value in a cell, in nanoseconds, bytes or a fraction of one.
func (m metric) parse(cell metricCell, style csvtable.NumberStyle) (float64, error) {
	factor, err := m.unitFactor(cell.unit)
	if err != nil {
		return 0, err
	}
	isInteger := factor == 1 && m != metricDRAMBandwidth
	value, err := style.ParseFloat(cell.text, isInteger)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s: %w; export it again with ncu --print-units base", m.rawName(), err)
	case value*factor > maxValue:
		return 0, fmt.Errorf("%s: %.40q is impossibly large", m.rawName(), cell.text)
	case m.isPercentage():
		return math.Round(value*1e6) / 1e8, nil // Unlike a product, this makes exactly 0.6184 of 61.84.
	case strings.Contains(string(m), "shared_") && factor > 1:
		return exactSharedBytes(value * factor), nil
	}
	return math.Round(value * factor), nil
}

// exactSharedBytes recovers a size of shared memory that the details page has rounded to two decimals of a kilobyte.
// A few bytes too many could make the computed occupancy one block too low.
func exactSharedBytes(bytes float64) float64 {
	const allocationUnit, maxRoundingError = 128, 5
	nearest := math.Round(bytes/allocationUnit) * allocationUnit
	if math.Abs(nearest-bytes) <= maxRoundingError {
		return nearest
	}
	return math.Round(bytes)
}
