package counters

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// These are the numbers of entries that a brief report lists.
const (
	maxBriefFabrics       = 1
	maxBriefGPUs          = 8
	maxBriefEngines       = 2
	maxBriefOtherCounters = 4
	maxBriefMissingNotes  = 2
	// slowestGPUs is how many GPUs a brief report lists if there are more than maxBriefGPUs.
	slowestGPUs = 4
)

// railBarWidth is the width of a rail's bars in a terminal.
const railBarWidth = 12

// These functions format one kind of quantity each, for tables and findings.
func ratioText(ratio float64) string      { return fmt.Sprintf("%.2f", ratio) }
func megahertz(hertz float64) string      { return format.Count(roundToInt(hertz/1e6)) + " MHz" }
func watts(power float64) string          { return fmt.Sprintf("%.0f W", power) }
func oneDecimal(value float64) string     { return fmt.Sprintf("%.1f", value) }
func gigabitsPerSecond(bits int64) string { return fmt.Sprintf("%g Gb/s", float64(bits)/1e9) }

// Sections returns the tables of rails, GPUs, engines and other counters, and the notes on missing counters.
func (a *Analyzer) Sections(view *analyzer.View) []format.Section {
	mostSkewedFirst := slices.SortedStableFunc(slices.Values(a.fabrics), func(x, y *fabric) int {
		return cmp.Compare(y.largestSkew(), x.largestSkew())
	})
	return []format.Section{
		railSection(format.Limit(&view.Limiter, mostSkewedFirst, maxBriefFabrics)),
		a.gpuSection(view),
		a.engineSection(view),
		a.otherCounterSection(view),
		missingSection(format.Limit(&view.Limiter, a.missing, maxBriefMissingNotes)),
	}
}

// largestSkew returns how far from 1 the ratio of any rail with enough traffic is.
func (f *fabric) largestSkew() (largest float64) {
	for _, r := range f.rails {
		if r.Ratio != nil && r.skew != tooQuiet {
			largest = max(largest, math.Abs(*r.Ratio-1))
		}
	}
	return largest
}

// railSection returns a table for each fabric, and notes on traffic that is too light or too brief to judge.
func railSection(fabrics []*fabric) format.Section {
	section := format.Section{ID: "rails", ShortTitle: "Rails", Title: "Rails"}
	for _, f := range fabrics {
		table := f.railTable()
		title := fmt.Sprintf("Rails of %s, over %s", f.name, format.Duration(f.durationNS()))
		if len(fabrics) == 1 {
			section.Title = title
		} else {
			table.Title = title
		}
		section.AddTable(table)
		if f.isQuiet() {
			section.AddNote("On %s, there is too little traffic to judge its skew.", f.name)
		}
		if bursts := f.railsWhere(func(r *Rail) bool { return r.skew == burstOnly }); len(bursts) > 0 {
			section.AddNote("On %s, %s out of line in only a part of the window, which is no skew.",
				f.name, namesWithVerb(bursts, "is", "are"))
		}
	}
	return section
}

// railTable returns a table with each rail's traffic, in the window and in its lifetime.
func (f *fabric) railTable() format.Table {
	numeric := func(name string) format.Column { return format.Column{Name: name, Numeric: true} }
	table := format.Table{
		Help: "A ratio is a rail's traffic over the median of its host's rails.",
		Columns: []format.Column{
			{Name: "rail"}, numeric("link"), numeric("NUMA"),
			numeric("rate"), format.ChartColumn(railBarWidth), numeric("ratio"),
			numeric("lifetime"), format.ChartColumn(railBarWidth), numeric("ratio"),
			{Name: "errors", Numeric: true, Extra: true},
		},
	}
	maxTraffic := slices.Max(stats.Map(f.rails, (*Rail).windowTraffic))
	maxLifetime := slices.Max(stats.Map(f.rails, (*Rail).lifetimeTraffic))
	for _, r := range f.rails {
		link := format.OrUnknown(r.LinkBitsPerSecond.Pointer(), gigabitsPerSecond)
		if r.isDown() {
			link = "down"
		}
		traffic := format.Bar{
			Class: format.ComputeBar, Label: "traffic", Share: stats.Share(r.windowTraffic(), maxTraffic),
		}
		lifetime := format.Bar{
			Class: format.ComputeBar, Label: "lifetime", Share: stats.Share(r.lifetimeTraffic(), maxLifetime),
		}
		if r.skew == overused || r.skew == unused {
			traffic.Class = format.AlertBar
			table.Legend = []format.Bar{{Class: format.AlertBar, Label: "skewed through most of the window"}}
		}
		table.Rows = append(table.Rows, []format.Cell{
			{Text: r.Name},
			{Text: link},
			{Text: analyzer.CountOrUnknown(r.NUMANode)},
			{Text: format.OrUnknown(r.BytesPerSecond, format.Bandwidth)},
			{Bars: []format.Bar{traffic}},
			{Text: format.OrUnknown(r.Ratio, ratioText)},
			{Text: format.OrUnknown(r.LifetimeBytes.Pointer(), format.Bytes)},
			{Bars: []format.Bar{lifetime}},
			{Text: format.OrUnknown(r.LifetimeRatio, ratioText)},
			{Text: analyzer.CountOrUnknown(r.Errors)},
		})
	}
	table.DropUnknownColumns("errors")
	return table
}

// gaugeBars returns a bar that is filled to the given share, or nil if the share is unknown.
func gaugeBars(share *float64, label string) []format.Bar {
	if share == nil {
		return nil
	}
	return []format.Bar{
		{Class: format.ComputeBar, Label: label, Share: *share},
		{Class: format.IdleBar, Label: "the rest", Share: 1 - *share},
	}
}

// gpuSection returns a table with a row for each GPU. Of many GPUs, a brief view has those with the lowest clocks.
func (a *Analyzer) gpuSection(view *analyzer.View) format.Section {
	section := format.Section{ID: "gpus", Title: "GPUs"}
	gpus := a.gpus
	if view.Exceeds(len(gpus), maxBriefGPUs) {
		section.Title += fmt.Sprintf(": of %d, those with the lowest clocks", len(gpus))
		gpus = slices.SortedStableFunc(slices.Values(gpus), func(x, y *GPU) int {
			return cmp.Compare(format.Or(x.SMClockHertz, 0), format.Or(y.SMClockHertz, 0))
		})[:slowestGPUs]
	}
	table := format.Table{Columns: append(
		[]format.Column{{Name: "GPU"}, {Name: "model", Extra: true}, format.ChartColumn(0)},
		format.NumericColumns(
			"busy", "SM", "tensor", "DRAM", "peak memory", "clock", "power", "throttled", "PCIe", "NVLink")...,
	)}
	for _, g := range gpus {
		table.AddChartRow(gaugeBars(g.Utilization, "busy"),
			g.label(),
			format.Or(g.Name, format.Unknown),
			format.OrUnknown(g.Utilization, format.Percent),
			format.OrUnknown(g.SMActivity, format.Percent),
			format.OrUnknown(g.TensorActivity, format.Percent),
			format.OrUnknown(g.DRAMActivity, format.Percent),
			format.OrUnknown(g.PeakMemoryBytes.Pointer(), format.Bytes),
			format.OrUnknown(g.SMClockHertz, megahertz),
			format.OrUnknown(g.PowerWatts, watts),
			format.OrUnknown(g.ThrottledShare, format.Percent),
			format.OrUnknown(g.PCIeBytesPerSecond, format.Bandwidth),
			format.OrUnknown(g.NVLinkBytesPerSecond, format.Bandwidth),
		)
	}
	table.DropUnknownColumns()
	section.AddTable(table)
	return section
}

// engineSection returns a table with a row for each engine, the one with the fullest KV cache first.
func (a *Analyzer) engineSection(view *analyzer.View) format.Section {
	fullestFirst := slices.SortedStableFunc(slices.Values(a.engines), func(x, y *Engine) int {
		return cmp.Compare(format.Or(y.KVUsage, 0), format.Or(x.KVUsage, 0))
	})
	table := format.Table{Columns: append(
		[]format.Column{{Name: "engine"}, format.ChartColumn(0)},
		format.NumericColumns("KV cache", "peak", "running", "queued", "preempted", "cache hits")...,
	)}
	for _, e := range format.Limit(&view.Limiter, fullestFirst, maxBriefEngines) {
		table.AddChartRow(gaugeBars(e.KVUsage, "KV cache in use"),
			a.engineName(e),
			analyzer.ShareOrUnknown(e.KVUsage),
			analyzer.ShareOrUnknown(e.PeakKVUsage),
			format.OrUnknown(e.Running, oneDecimal),
			format.OrUnknown(e.Queued, oneDecimal),
			analyzer.CountOrUnknown(e.Preemptions),
			analyzer.ShareOrUnknown(e.CacheHitShare),
		)
	}
	table.DropUnknownColumns()
	section := format.Section{ID: "engines", Title: "Engine load"}
	section.AddTable(table)
	return section
}

// otherCounterSection returns a table with a row for each counter that is not built in.
func (a *Analyzer) otherCounterSection(view *analyzer.View) format.Section {
	table := format.Table{Columns: append(
		format.TextColumns("counter", "on"), format.NumericColumns("mean", "peak", "last", "growth")...,
	)}
	for _, c := range format.Limit(&view.Limiter, a.others, maxBriefOtherCounters) {
		holder := a.run.Label(c.Worker)
		if a.run.Worker(c.Worker) == nil {
			holder = format.Or(c.Host, holder)
		}
		table.AddRow(c.Name, holder, c.Unit.Format(c.Mean), c.Unit.Format(c.Peak), c.Unit.Format(c.Last),
			format.OrUnknown(c.Growth, c.Unit.Format))
	}
	table.DropUnknownColumns()
	section := format.Section{ID: "other-counters", Title: "Other counters"}
	section.AddTable(table)
	return section
}

// missingSection returns a note for each kind of counter that could not be read.
func missingSection(notes []string) format.Section {
	section := format.Section{ID: "missing-counters", Title: "Missing counters"}
	for _, note := range notes {
		section.AddNote("%s.", note)
	}
	return section
}
