package sysfs

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kernelight/kernelight/collector/internal/monotonic"
	"github.com/kernelight/kernelight/trace/counter"
)

// maxPorts bounds the cost of sampling, because a host with virtual functions can list hundreds.
const maxPorts = 128

// counterSpec says that a measure is the sum of whichever of some files a driver has, times a scale.
type counterSpec struct {
	measure counter.Measure
	scale   float64
	files   []string
}

// Where a measure has several specs, the first that a port has any file of is used.
var (
	// InfiniBand counts data in 4-byte words. EFA and Broadcom's adapters count bytes instead, in other files.
	trafficSpecs = []counterSpec{
		{counter.Sent, 4, []string{"counters/port_xmit_data"}},
		{counter.Sent, 1, []string{"hw_counters/tx_bytes"}},
		{counter.Received, 4, []string{"counters/port_rcv_data"}},
		{counter.Received, 1, []string{"hw_counters/rx_bytes"}},
	}
	healthSpecs = []counterSpec{
		{counter.LinkDowns, 1, []string{"counters/link_downed"}},
		{counter.Waits, 1, []string{"counters/port_xmit_wait"}},
		{counter.Congestion, 1, []string{"hw_counters/rp_cnp_handled", "hw_counters/np_cnp_sent"}},
		{counter.Drops, 1, []string{"counters/port_xmit_discards", "hw_counters/out_of_buffer"}},
		{counter.Retries, 1, []string{
			"hw_counters/packet_seq_err", "hw_counters/out_of_sequence", "hw_counters/local_ack_timeout_err",
		}},
		{counter.Errors, 1, []string{
			"counters/symbol_error", "counters/port_rcv_errors", "counters/link_error_recovery",
		}},
	}
)

// narrowLimits gives the highest value of each InfiniBand counter that has fewer than 32 bits.
var narrowLimits = map[string]uint64{
	"symbol_error": math.MaxUint16, "port_rcv_errors": math.MaxUint16, "port_xmit_discards": math.MaxUint16,
	"link_downed": math.MaxUint8, "link_error_recovery": math.MaxUint8,
}

// isSaturated reports whether a reading is the highest value of its counter. InfiniBand's counters stick there.
func isSaturated(path string, reading uint64) bool {
	limit, isNarrow := narrowLimits[filepath.Base(path)]
	return reading == math.MaxUint32 || reading == math.MaxUint64 || isNarrow && reading == limit
}

// Port is one port of an RDMA adapter.
type Port struct {
	counter.Source
	directory       string
	traffic, health []*portCounter
}

// portCounter is one measure of one port, with the running total of each of its files.
type portCounter struct {
	counterSpec
	paths     []string
	totals    []monotonic.Total
	saturated bool // at the last read
}

// NewPorts returns the host's ports, leaving out those that an earlier call returned.
func (r Root) NewPorts(earlier []*Port) (added []*Port) {
	adapters := filepath.Join(string(r), "class/infiniband")
	for _, adapter := range listDirectory(adapters) {
		numbers := listDirectory(adapters, adapter, "ports")
		for _, number := range numbers {
			directory := filepath.Join(adapters, adapter, "ports", number)
			isNew := !slices.ContainsFunc(earlier, func(other *Port) bool { return other.directory == directory })
			if !isNew || len(earlier)+len(added) == maxPorts {
				continue
			}
			p := &Port{directory: directory, Source: counter.Source{
				Rail:      adapter,
				Model:     cmp.Or(readText(adapters, adapter, "board_id"), readText(adapters, adapter, "hca_type")),
				LinkLayer: readText(directory, "link_layer"),
				Place:     r.devicePosition(filepath.Join(adapters, adapter, "device")),
			}}
			if len(numbers) > 1 {
				p.Rail += ":" + number
			}
			p.health = p.findCounters(healthSpecs)
			added = append(added, p)
		}
	}
	return added
}

// findCounters returns a counter for each measure, from the first of its specs that the port has any file of.
func (p *Port) findCounters(specs []counterSpec) (counters []*portCounter) {
	for _, spec := range specs {
		c := &portCounter{counterSpec: spec}
		for _, file := range spec.files {
			if readText(p.directory, file) != "" {
				c.paths = append(c.paths, filepath.Join(p.directory, file))
			}
		}
		c.totals = make([]monotonic.Total, len(c.paths))
		sameMeasure := func(other *portCounter) bool { return other.measure == spec.measure }
		if len(c.paths) > 0 && !slices.ContainsFunc(counters, sameMeasure) {
			counters = append(counters, c)
		}
	}
	return counters
}

// read passes the counter's total to onValue. It returns false instead if a file is unreadable or saturated.
func (c *portCounter) read(now time.Time, onValue func(counter.Measure, float64)) bool {
	var buffer [32]byte
	var value float64
	for i, path := range c.paths {
		// Linux writes "N/A (no PMA)" for a counter that it cannot get.
		reading, err := strconv.ParseUint(strings.TrimSpace(string(readStart(path, buffer[:]))), 10, 64)
		c.saturated = err == nil && isSaturated(path, reading)
		if err != nil || c.saturated {
			return false
		}
		value += c.scale * c.totals[i].Add(reading, now)
	}
	onValue(c.measure, value)
	return true
}

// ReadTraffic passes the bytes sent and received to onValue, and reports whether it could read both.
func (p *Port) ReadTraffic(now time.Time, onValue func(counter.Measure, float64)) bool {
	const directions = 2
	if len(p.traffic) < directions {
		p.traffic = p.findCounters(trafficSpecs)
	}
	readCount := 0
	for _, c := range p.traffic {
		if c.read(now, onValue) {
			readCount++
		}
	}
	return readCount == directions
}

// ReadHealth passes the link's state, its rate and its error counters to onValue, as far as it can read them.
// Each may cost the adapter a command to its firmware. It returns the measures that are stuck at their limit.
func (p *Port) ReadHealth(now time.Time, onValue func(counter.Measure, float64)) (saturated []counter.Measure) {
	const stateActive, stateActiveDeferred = 4, 5
	const maxPlausibleGigabits = 1e6
	var state int
	if _, err := fmt.Sscanf(readText(p.directory, "state"), "%d:", &state); err == nil {
		up := 0.0
		if state == stateActive || state == stateActiveDeferred {
			up = 1
		}
		onValue(counter.Up, up)
	}
	var gigabits float64
	_, err := fmt.Sscanf(readText(p.directory, "rate"), "%g Gb/sec", &gigabits)
	if err == nil && gigabits > 0 && gigabits < maxPlausibleGigabits {
		onValue(counter.LinkRate, gigabits*1e9)
	}
	for _, c := range p.health {
		if !c.read(now, onValue) && c.saturated {
			saturated = append(saturated, c.measure)
		}
	}
	return saturated
}
