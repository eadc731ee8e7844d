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

	"github.com/kernelight/kernelight/collector/internal/total"
	"github.com/kernelight/kernelight/trace/counter"
)

const maxPorts = 128 // a host with virtual functions can list hundreds

// recipe makes a measure from the sum of whichever of some files a driver has.
type recipe struct {
	measure counter.Measure
	unit    float64
	files   []string
}

// Data is counted in 4-byte words. EFA and Broadcom's adapters count bytes instead, elsewhere.
var (
	sent = []recipe{
		{counter.Sent, 4, []string{"counters/port_xmit_data"}},
		{counter.Sent, 1, []string{"hw_counters/tx_bytes"}},
	}
	received = []recipe{
		{counter.Received, 4, []string{"counters/port_rcv_data"}},
		{counter.Received, 1, []string{"hw_counters/rx_bytes"}},
	}
	troubles = []recipe{
		{counter.LinkDowns, 1, []string{"counters/link_downed"}},
		{counter.Waits, 1, []string{"counters/port_xmit_wait"}},
		{counter.Congestion, 1, []string{"hw_counters/rp_cnp_handled", "hw_counters/np_cnp_sent"}},
		{counter.Drops, 1, []string{"counters/port_xmit_discards", "hw_counters/out_of_buffer"}},
		{
			counter.Retries,
			1,
			[]string{"hw_counters/packet_seq_err", "hw_counters/out_of_sequence", "hw_counters/local_ack_timeout_err"},
		},
		{
			counter.Errors,
			1,
			[]string{"counters/symbol_error", "counters/port_rcv_errors", "counters/link_error_recovery"},
		},
	}
)

// ceilings are where InfiniBand's narrow counters stick.
var ceilings = map[string]uint64{
	"symbol_error": math.MaxUint16, "port_rcv_errors": math.MaxUint16, "port_xmit_discards": math.MaxUint16,
	"link_downed": math.MaxUint8, "link_error_recovery": math.MaxUint8,
}

// Port is one port of an RDMA adapter.
type Port struct {
	counter.Source
	folder            string
	traffic, troubles []*sum
}

type sum struct {
	recipe
	paths  []string
	totals []total.Total
	stuck  bool
}

// Ports lists them, but for those among known, which it has returned before.
func (r Root) Ports(known []*Port) (added []*Port) {
	adapters := filepath.Join(string(r), "class/infiniband")
	for _, adapter := range names(adapters) {
		numbers := names(adapters, adapter, "ports")
		for _, number := range numbers {
			p := &Port{folder: filepath.Join(adapters, adapter, "ports", number)}
			if len(known)+len(added) == maxPorts ||
				slices.ContainsFunc(known, func(other *Port) bool { return other.folder == p.folder }) {
				continue
			}
			p.Rail = adapter
			if len(numbers) > 1 {
				p.Rail += ":" + number
			}
			p.LinkLayer, p.Place = text(p.folder, "link_layer"), r.placeOf(filepath.Join(adapters, adapter, "device"))
			p.Model = cmp.Or(text(adapters, adapter, "board_id"), text(adapters, adapter, "hca_type"))
			p.troubles, added = p.sums(troubles), append(added, p)
		}
	}
	return added
}

// sums keeps, for each measure, the first recipe that has any of its files.
func (p *Port) sums(recipes []recipe) (sums []*sum) {
	for _, r := range recipes {
		s := &sum{recipe: r}
		for _, file := range r.files {
			if text(p.folder, file) != "" {
				s.paths, s.totals = append(s.paths, filepath.Join(p.folder, file)), append(s.totals, total.Total{})
			}
		}
		if len(s.paths) > 0 && !slices.ContainsFunc(sums, func(other *sum) bool { return other.measure == r.measure }) {
			sums = append(sums, s)
		}
	}
	return sums
}

func (s *sum) read(now time.Time, take func(counter.Measure, float64)) bool {
	var buffer [32]byte
	var value float64
	for i, path := range s.paths {
		// Linux writes "N/A (no PMA)" for some, and InfiniBand's counters stick at their highest value.
		reading, err := strconv.ParseUint(strings.TrimSpace(string(readStart(path, buffer[:]))), 10, 64)
		if err != nil || reading == math.MaxUint32 || reading == math.MaxUint64 ||
			reading > 0 && reading == ceilings[filepath.Base(path)] {
			s.stuck = err == nil
			return false
		}
		value += s.unit * s.totals[i].Add(reading, now)
	}
	take(s.measure, value)
	s.stuck = false
	return true
}

// ReadTraffic gives the bytes sent and received, and reports whether it could read both.
func (p *Port) ReadTraffic(now time.Time, take func(counter.Measure, float64)) bool {
	if len(p.traffic) < 2 {
		p.traffic = p.sums(slices.Concat(sent, received))
	}
	read := 0
	for _, s := range p.traffic {
		if s.read(now, take) {
			read++
		}
	}
	return read == 2
}

// ReadHealth gives whichever other measures it can. Each may cost the adapter a command to its firmware.
// It returns those that are stuck at their limit.
func (p *Port) ReadHealth(now time.Time, take func(counter.Measure, float64)) (stuck []counter.Measure) {
	const active, activeDeferred = 4, 5
	var state int
	if _, err := fmt.Sscanf(text(p.folder, "state"), "%d:", &state); err == nil {
		up := 0.0
		if state == active || state == activeDeferred {
			up = 1
		}
		take(counter.Up, up)
	}
	var gigabits float64
	if _, err := fmt.Sscanf(
		text(p.folder, "rate"),
		"%g Gb/sec",
		&gigabits,
	); err == nil && gigabits > 0 &&
		gigabits < 1e6 {
		take(counter.LinkRate, gigabits*1e9)
	}
	for _, s := range p.troubles {
		if !s.read(now, take) && s.stuck {
			stuck = append(stuck, s.measure)
		}
	}
	return stuck
}
