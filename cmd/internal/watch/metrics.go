package watch

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

const (
	seriesOfOneMetric = 4096
	labelBytes        = 128
)

// exporter makes each page anew, so that what has gone leaves no series behind.
type exporter struct{ *watch }

func (exporter) Describe(chan<- *prometheus.Desc) {}

func (e exporter) Collect(into chan<- prometheus.Metric) {
	p := &page{into: into, seen: map[string]map[string]bool{}}
	workers := e.ring.living()
	for _, r := range e.gauges.latest() {
		if m, lives := workers[r.worker]; lives && time.Since(r.arrived) < staleTime {
			p.addReading(r, m.Worker)
		}
	}
	e.pulse.export(p, workers)
	for name, isUp := range e.places.up() {
		p.add(
			"place_up",
			"Whether a host, pod or container is being watched.",
			map[bool]float64{true: 1}[isUp],
			"place",
			cmp.Or(name, "local"),
		)
	}
	counts := e.alarms.tally()
	for _, reason := range reasons {
		p.add("saves_total", "Traces saved.", float64(counts.saved[reason]), "reason", reason)
		p.add(
			"saves_skipped_total",
			"Alarms that came within their cooldown.",
			float64(counts.passedOver[reason]),
			"reason",
			reason,
		)
	}
	p.add("saves_failed_total", "Traces that could not be saved.", float64(counts.failed))
	p.add("saved_bytes", "The size of the saved traces.", float64(e.archive.used.Load()))
}

// page bounds the labels, and keeps the first of any two series that they cannot tell apart.
type page struct {
	into chan<- prometheus.Metric
	seen map[string]map[string]bool
}

// add takes labels as names and values in turn.
func (p *page) add(name, help string, value float64, labels ...string) {
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(
			names,
			pair[0],
		), append(
			values,
			strings.ToValidUTF8(pair[1][:min(len(pair[1]), labelBytes)], ""),
		)
	}
	if p.seen[name] == nil {
		p.seen[name] = map[string]bool{}
	}
	series := strings.Join(values, "\xff")
	if p.seen[name][series] || len(p.seen[name]) == seriesOfOneMetric {
		return
	}
	p.seen[name][series] = true
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	p.into <- prometheus.MustNewConstMetric(prometheus.NewDesc("kernelight_"+name, help, names, nil), kind, value, values...)
}

var (
	engineMeasures = []counter.Measure{
		counter.KVUsage,
		counter.Running,
		counter.Queued,
		counter.Preemptions,
		counter.PromptTokens,
		counter.CachedTokens,
		counter.OutputTokens,
	}
	plainMeasure = regexp.MustCompile(`^[a-z_]{1,40}$`)
)

func (p *page) addReading(r reading, w trace.Worker) {
	const help = "As sampled; docs/counters.md gives its source."
	const mostNames = 128 // an agent chooses them
	measure := string(r.measure)
	if r.measure == counter.Sent || r.measure == counter.Received {
		measure += "_total"
	}
	switch {
	case !plainMeasure.MatchString(measure) || len(p.seen) >= mostNames:
	case r.source.Rail != "":
		p.add("rail_"+measure, help, r.value, "host", w.Host, "rail", r.source.Rail)
	case r.source.GPU != "":
		p.add(
			"gpu_"+measure,
			help,
			r.value,
			"host",
			w.Host,
			"gpu",
			r.source.Index.String(),
			"uuid",
			r.source.GPU,
		) // each container counts its own from 0
	case slices.Contains(engineMeasures, r.measure):
		if w.Role == trace.HostRole {
			w.Role = ""
		}
		p.add(
			"engine_"+measure,
			help,
			r.value,
			"host",
			w.Host,
			"role",
			cmp.Or(w.Role, r.source.Role),
			"replica",
			w.Replica,
		)
	}
}

// rankLabels has no pid, so that a restarted worker carries on its series.
func rankLabels(w trace.Worker) []string {
	text := func(o trace.Optional) string { return strings.TrimSuffix(o.String(), "-") }
	return []string{
		"host",
		w.Host,
		"role",
		w.Role,
		"replica",
		w.Replica,
		"rank",
		text(w.Rank),
		"device",
		text(w.Device),
	}
}

func (p *pulse) export(to *page, workers map[int32]member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	seconds := func(ns int64) float64 { return time.Duration(ns).Seconds() }
	for _, id := range slices.Sorted(maps.Keys(workers)) {
		m, r := workers[id], p.ranks[id]
		if m.Role == trace.HostRole {
			continue
		}
		labels := rankLabels(m.Worker)
		to.add(
			"rank_dropped_records_total",
			"Records that the worker dropped rather than wait.",
			float64(m.Dropped),
			labels...)
		if r == nil {
			continue
		}
		to.add(
			"rank_busy_share",
			"The share of the last seconds in which its device ran anything.",
			*r.busyShare,
			labels...)
		to.add(
			"rank_compute_seconds_total",
			"Its steps' time in anything but a collective.",
			seconds(r.computeNS),
			labels...)
		to.add(
			"rank_wait_seconds_total",
			"Its steps' time waiting in collectives for other ranks.",
			seconds(r.waitNS),
			labels...)
		to.add(
			"rank_late_seconds_total",
			"The time for which the first rank to reach a collective waited for this one.",
			seconds(r.lateNS),
			labels...)
		for phase, totals := range r.phases {
			labels := append(slices.Clip(labels), "phase", cmp.Or(phase, "unknown"))
			to.add("rank_steps_total", "Steps that were recorded whole.", float64(totals.steps), labels...)
			to.add("rank_step_seconds_total", "Their length.", seconds(totals.lengthNS), labels...)
		}
	}
	for _, s := range p.stages {
		labels := []string{"pipeline", s.Pipeline, "stage", strconv.Itoa(s.Stage)}
		to.add(
			"stage_busy_share",
			"The share of the last seconds in which it worked, less sends and receives.",
			s.BusyShare,
			labels...)
		to.add("stage_compute_share", "The same without any collective.", s.ComputeShare, labels...)
	}
	for _, rail := range p.rails {
		if rail.Ratio != nil && rail.Engine == nil {
			to.add(
				"rail_ratio",
				"Its traffic in the last 10 s over the median rail's.",
				*rail.Ratio,
				"host",
				*cmp.Or(rail.Host, new("")),
				"rail",
				rail.Name,
			)
		}
	}
}
