package tui

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// heatMeasure is what a cell shows of a rank's step.
type heatMeasure struct {
	title string
	of    func(s *inspect.StepTime) int64
}

var heatMeasures = []heatMeasure{
	{"how long others wait for it", func(s *inspect.StepTime) int64 { return s.LateNS }},
	{"how long it waits for others", func(s *inspect.StepTime) int64 { return s.WaitNS }},
	{"compute time", func(s *inspect.StepTime) int64 { return s.ComputeNS }},
	{"step time", func(s *inspect.StepTime) int64 { return s.EndNS - s.StartNS }},
}

const computeMeasure = 2

// heatRow is a rank, a rail or a heading.
type heatRow struct {
	label  string
	worker *worker // nil for a heading
	isRail bool
	// first is the column of its first step. A rail goes by the steps of a rank.
	first  int
	steps  []inspect.StepTime
	values []float64 // NaN where unknown
}

func (r *heatRow) text(value float64) string {
	switch {
	case math.IsNaN(value):
		return "-"
	case r.isRail:
		return size(int64(value)) + "/s"
	}
	return duration(int64(value))
}

// mean is of the columns [from, to).
func (r *heatRow) mean(from, to int) float64 {
	var sum, known float64
	for i := max(from-r.first, 0); i < min(to-r.first, len(r.values)); i++ {
		if !math.IsNaN(r.values[i]) {
			sum, known = sum+r.values[i], known+1
		}
	}
	return sum / known
}

// heatMap has a column for each step.
type heatMap struct {
	rows    []heatRow
	columns int
}

func (b *browser) buildHeat(measure heatMeasure) (m heatMap) {
	firsts := b.alignSteps()
	headings, order := map[int32]string{}, map[int32]int{}
	for i, s := range b.study.Stages() {
		for _, id := range s.Workers {
			order[id] = i + 1
			headings[id] = joined(fmt.Sprint("stage ", s.Stage), s.Pipeline, percent(s.BusyShare)+" busy")
		}
	}
	workers := slices.Clone(b.run.workers)
	slices.SortStableFunc(workers, func(a, b *worker) int { return cmp.Compare(order[a.ID], order[b.ID]) })
	heading, groupOf := "", b.run.groupOf()
	for _, w := range workers {
		row := heatRow{label: w.label, worker: w, first: firsts[w.ID], steps: b.study.Steps(w.ID)}
		if len(row.steps) == 0 {
			continue
		}
		if headings[w.ID] == "" && groupOf != nil {
			headings[w.ID] = groupOf(w)
		}
		if headings[w.ID] != heading {
			heading, m.rows = headings[w.ID], append(m.rows, heatRow{label: headings[w.ID]})
		}
		for i := range row.steps {
			row.values = append(row.values, float64(measure.of(&row.steps[i])))
		}
		m.rows, m.columns = append(m.rows, row), max(m.columns, row.first+len(row.steps))
	}
	if ranks := slices.DeleteFunc(
		slices.Clone(m.rows),
		func(r heatRow) bool { return r.worker == nil },
	); len(
		ranks,
	) > 0 {
		for _, w := range b.run.workers {
			m.addRails(w, ranks)
		}
	}
	return m
}

// alignSteps returns each worker's first column. Captures begin at different steps, so the
// ranks of a group are lined up by when their steps end, if their clocks allow.
func (b *browser) alignSteps() map[int32]int {
	firsts := map[int32]int{}
	for _, g := range b.study.Groups() {
		lead, found := b.study.Steps(g.Workers[0]), map[int32]int{}
		for _, id := range g.Workers {
			steps := b.study.Steps(id)
			if _, placed := firsts[id]; placed || len(steps) == 0 {
				continue
			}
			middle := steps[len(steps)/2]
			moment := period{middle.StartNS, middle.EndNS}.middle()
			if at := sort.Search(
				len(lead),
				func(i int) bool { return lead[i].EndNS > moment },
			); at < len(lead) &&
				lead[at].StartNS <= moment {
				found[id] = at - len(steps)/2
			}
		}
		for id, first := range found {
			firsts[id] = first - slices.Min(slices.Collect(maps.Values(found)))
		}
	}
	return firsts
}

// addRails gives each rail's bytes a second, both ways, from the start of one step to that of the next.
func (m *heatMap) addRails(w *worker, ranks []heatRow) {
	sheet, rails := w.coarse(), map[string][]*lanes.Series{}
	if sheet == nil {
		return
	}
	for _, series := range sheet.Counters {
		if series.Rail() != "" {
			rails[series.Rail()] = append(rails[series.Rail()], series)
		}
	}
	if len(rails) == 0 {
		return
	}
	at := slices.IndexFunc(ranks, func(r heatRow) bool { return r.worker == w })
	if at < 0 {
		at = max(slices.IndexFunc(ranks, func(r heatRow) bool { return r.worker.Host == w.Host }), 0)
	}
	m.rows = append(m.rows, heatRow{label: "rails of " + w.label})
	for _, name := range slices.SortedFunc(maps.Keys(rails), compareNames) {
		row := heatRow{
			label:  name,
			worker: ranks[at].worker,
			isRail: true,
			first:  ranks[at].first,
			steps:  ranks[at].steps,
		}
		for i, s := range row.steps {
			end, rate := max(s.EndNS, row.steps[min(i+1, len(row.steps)-1)].StartNS, s.StartNS+1), 0.0
			for _, series := range rails[name] {
				rate += series.Over(s.StartNS, end)
			}
			row.values = append(row.values, rate)
		}
		m.rows = append(m.rows, row)
	}
}
