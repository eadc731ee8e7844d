package ranks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

const (
	// maxBriefWorkers is how many workers a brief report lists in full.
	maxBriefWorkers = 8
	// extremeWorkers is how many workers a brief report lists from each end of a longer table.
	extremeWorkers = 3
	// breakdownBarWidth is the width of a worker's bar in a terminal.
	breakdownBarWidth = 20
)

// Overview returns the report's opening sentence, which counts the workers and their events.
func (a *Analyzer) Overview() string {
	text := format.CountOf(len(a.run.Workers), "worker", "workers")
	var devices []string
	for _, w := range a.run.Workers {
		device := w.DeviceName
		if w.DeviceType == "cpu" {
			device = "CPU"
		}
		if device != "" && !slices.Contains(devices, device) {
			devices = append(devices, device)
		}
	}
	if len(devices) > 0 {
		text += " on " + strings.Join(devices, " and ")
	}
	events := a.describeDeviceEvents()
	if a.run.HostOnly() {
		events = a.describeHostOperators()
	}
	return fmt.Sprintf("%s: %s, %s dropped.", text, events, format.CountOf(a.sums.Dropped, "record", "records"))
}

// describeDeviceEvents counts the kernels and copies of all workers, as a clause for the overview.
func (a *Analyzer) describeDeviceEvents() string {
	var sum Totals
	for _, t := range a.totals {
		sum.KernelCount += t.KernelCount
		sum.CollectiveKernelCount += t.CollectiveKernelCount
		sum.MemcpyCount += t.MemcpyCount
		sum.MemcpyBytes += t.MemcpyBytes
		sum.MemcpyUnsizedCount += t.MemcpyUnsizedCount
	}
	text := fmt.Sprintf("%s (%s), %s", format.CountOf(sum.KernelCount, "kernel", "kernels"),
		format.CountOf(sum.CollectiveKernelCount, "collective", "collectives"),
		format.CountOf(sum.MemcpyCount, "copy", "copies"))
	switch {
	case sum.MemcpyUnsizedCount == sum.MemcpyCount: // No copy has a size.
		return text
	case sum.MemcpyUnsizedCount > 0:
		return text + " (over " + format.Bytes(sum.MemcpyBytes) + ")"
	}
	return text + " (" + format.Bytes(sum.MemcpyBytes) + ")"
}

// describeHostOperators counts the host operators of all workers, as a clause for the overview.
func (a *Analyzer) describeHostOperators() string {
	var operators, collectiveOperators int64
	for _, t := range a.totals {
		if t.HostWork != nil {
			operators += t.HostWork.OperatorCount
			collectiveOperators += t.HostWork.CollectiveCount
		}
	}
	return fmt.Sprintf("no device events, %s (%s)", format.CountOf(operators, "host operator", "host operators"),
		format.CountOf(collectiveOperators, "collective", "collectives"))
}

// Sections returns the table that shows where each worker's time went.
func (a *Analyzer) Sections(view *analyzer.View) []format.Section {
	if !a.run.HasTimedWork() {
		return nil
	}
	section := format.Section{ID: "ranks", ShortTitle: "Ranks", Title: "Where each device's time went"}
	idleLabel := "idle"
	if a.run.HostOnly() {
		section.Title = "Where each worker's time went"
		idleLabel = "outside operators"
	}
	workers := slices.DeleteFunc(slices.Clone(a.run.Workers), func(w *analyzer.Worker) bool {
		return !view.Shows(w.ID)
	})
	if view.Exceeds(len(workers), maxBriefWorkers) {
		section.Title += fmt.Sprintf(": of %d, those that compute most and least", len(workers))
		workers = a.busiestAndIdlest(workers)
	}
	table := format.Table{
		Columns: []format.Column{{Name: "worker"}, {Name: "host", Extra: true}, {Name: "span", Numeric: true}},
		Legend: []format.Bar{
			{Class: format.ComputeBar, Label: "compute"},
			{Class: format.CollectiveBar, Label: "collective"},
			{Class: format.CopyBar, Label: "copy"},
			{Class: format.IdleBar, Label: idleLabel},
		},
		Help: "The collective column is exposed communication: time in collectives with no compute running.",
	}
	if view.Phase != "" {
		table.Help += " The figures cover all phases."
	}
	for _, bar := range table.Legend {
		table.Columns = append(table.Columns, format.Column{Name: bar.Label, Numeric: true, BarClass: bar.Class})
	}
	table.Columns = append(table.Columns, format.ChartColumn(breakdownBarWidth))
	for _, w := range workers {
		a.addBreakdownRow(&table, w)
	}
	table.DropUnknownColumns("host")
	section.AddTable(table)
	return []format.Section{section}
}

// addBreakdownRow adds a worker's row to the table, whose legend lists the parts of a Breakdown in order.
func (a *Analyzer) addBreakdownRow(table *format.Table, w *analyzer.Worker) {
	texts := []string{w.Label, cmp.Or(w.Host, format.Unknown)}
	if !w.HasWork || w.Untimed {
		reason := "its kernels have no times"
		if !w.HasWork {
			reason = "no device events"
		}
		unknowns := slices.Repeat([]string{format.Unknown}, 1+len(table.Legend))
		table.AddRow(slices.Concat(texts, unknowns, []string{reason})...)
		return
	}
	texts = append(texts, format.Duration(w.SpanNS))
	breakdown := a.Totals(w).timeBreakdown()
	bars := slices.Clone(table.Legend)
	for i, ns := range []int64{breakdown.ComputeNS, breakdown.CollectiveNS, breakdown.CopyNS, breakdown.IdleNS} {
		bars[i].Share = stats.Share(ns, w.SpanNS)
		texts = append(texts, format.PrecisePercent(bars[i].Share))
	}
	table.AddChartRow(bars, texts...)
}

// busiestAndIdlest returns the few workers with the largest share of compute, and the few with the smallest.
// It reorders its argument.
func (a *Analyzer) busiestAndIdlest(workers []*analyzer.Worker) []*analyzer.Worker {
	computeShare := func(w *analyzer.Worker) float64 {
		return stats.Share(a.Totals(w).timeBreakdown().ComputeNS, w.SpanNS)
	}
	slices.SortStableFunc(workers, func(x, y *analyzer.Worker) int {
		return cmp.Compare(computeShare(y), computeShare(x))
	})
	return slices.Delete(workers, extremeWorkers, len(workers)-extremeWorkers)
}
