package ranks

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
)

// defaultTopKernels is how many kernels a report lists unless the user asks for another number.
const defaultTopKernels = 10

// KernelTotal sums the calls of the kernel with one full name.
type KernelTotal struct {
	Name    string `json:"name"`
	Count   int64  `json:"count"`
	TotalNS int64  `json:"total_ns"`
}

// Kernel is one kernel's figures over all workers.
type Kernel struct {
	KernelTotal
	ShortName  string  `json:"short_name"`
	Collective bool    `json:"collective"`
	Share      float64 `json:"share"` // of all kernel time
}

// kernelTable holds kernels by their full names.
type kernelTable map[string]*Kernel

// entry returns the kernel with the given name, which it adds if necessary.
func (table kernelTable) entry(name string) *Kernel {
	if table[name] == nil {
		name = strings.Clone(name) // The name would otherwise keep a segment's whole dictionary in memory.
		table[name] = &Kernel{KernelTotal: KernelTotal{Name: name}}
	}
	return table[name]
}

// top returns at most limit kernels, those with the most time first. Ties are ordered by name.
func (table kernelTable) top(limit int) []Kernel {
	all := make([]Kernel, 0, len(table))
	for _, k := range table {
		all = append(all, *k)
	}
	slices.SortFunc(all, func(a, b Kernel) int {
		return cmp.Or(cmp.Compare(b.TotalNS, a.TotalNS), cmp.Compare(a.Name, b.Name))
	})
	return all[:min(max(limit, 0), len(all))]
}

// topTotals is like top, but returns only each kernel's name, count and time.
func (table kernelTable) topTotals(limit int) []KernelTotal {
	return stats.Map(table.top(limit), func(k Kernel) KernelTotal { return k.KernelTotal })
}

// KernelSectionID is the id of the section that lists the top kernels.
const KernelSectionID = "kernels"

// collectiveTag follows the name of a collective in the table of top kernels.
const collectiveTag = "  [collective]"

// topKernelsAnalyzer lists the kernels with the most time over all workers, or the operators of a host-only trace.
type topKernelsAnalyzer struct {
	analyzer.Base
	run    *analyzer.Run
	totals *Analyzer
	top    []Kernel
}

// NewTopKernelsAnalyzer returns the analyzer that lists the top kernels. It depends on this package's Analyzer.
func NewTopKernelsAnalyzer(run *analyzer.Run) analyzer.Analyzer {
	return &topKernelsAnalyzer{run: run, totals: analyzer.Get[*Analyzer](run)}
}

// Analyze sums each kernel over the workers, and keeps those with the most time.
func (a *topKernelsAnalyzer) Analyze(context.Context) error {
	all := kernelTable{}
	var totalNS int64
	for _, w := range a.run.Workers {
		for name, k := range a.totals.Totals(w).kernels {
			totalNS += k.TotalNS
			sum := all.entry(kernelclass.TrimCallNumbers(name))
			sum.Count += k.Count
			sum.TotalNS += k.TotalNS
			sum.Collective = sum.Collective || k.Collective
		}
	}
	a.top = all.top(cmp.Or(a.run.Options.TopKernels, defaultTopKernels))
	for i := range a.top {
		a.top[i].ShortName = kernelclass.Short(a.top[i].Name)
		a.top[i].Share = stats.Share(a.top[i].TotalNS, totalNS)
	}
	return nil
}

// Figures returns top_kernels and top_operators, of which one is always empty.
func (a *topKernelsAnalyzer) Figures() any {
	type figures struct {
		TopKernels   []Kernel `json:"top_kernels"`
		TopOperators []Kernel `json:"top_operators"`
	}
	if a.run.HostOnly() {
		return figures{TopKernels: []Kernel{}, TopOperators: a.top}
	}
	return figures{TopKernels: a.top, TopOperators: []Kernel{}}
}

// Sections returns the table of the top kernels or operators.
func (a *topKernelsAnalyzer) Sections(*analyzer.View) []format.Section {
	section := format.Section{ID: KernelSectionID, ShortTitle: "Kernels", Title: "Top kernels, over all workers"}
	noun := "kernel"
	if a.run.HostOnly() {
		section.Title = "Top operators by self time, over all workers"
		section.ShortTitle = "Operators"
		noun = "operator"
	}
	table := format.Table{Columns: append(format.NumericColumns("share", "total", "calls", "mean"),
		format.Column{Name: noun, Style: format.Code}, format.ChartColumn(0))}
	for _, k := range a.top {
		name := k.ShortName
		bar := format.Bar{Class: format.ComputeBar, Label: "time", Share: stats.Share(k.TotalNS, a.top[0].TotalNS)}
		if k.Collective {
			// The name is shortened first. A terminal would otherwise keep the tag in place of the name's end.
			name = format.TruncateMiddle(name, format.NameWidth-len(collectiveTag)) + collectiveTag
			bar.Class = format.CollectiveBar
		}
		table.AddChartRow([]format.Bar{bar}, format.PrecisePercent(k.Share), format.Duration(k.TotalNS),
			format.Count(k.Count), format.Duration(k.TotalNS/max(k.Count, 1)), name)
	}
	section.AddTable(table)
	return []format.Section{section}
}
