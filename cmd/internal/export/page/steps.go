package page

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze"
)

// chosenSteps leaves out those that the capture cut, unless the worker has no others.
func (b *builder) chosenSteps(worker int32) []analyze.StepTime {
	steps := slices.Clone(b.Inspection.Steps(worker))
	steps = slices.DeleteFunc(
		steps,
		func(s analyze.StepTime) bool { return b.Only.Phase != "" && s.Phase != b.Only.Phase },
	)
	if isPartial := func(s analyze.StepTime) bool { return s.Partial }; slices.ContainsFunc(
		steps,
		func(s analyze.StepTime) bool { return !s.Partial },
	) {
		steps = slices.DeleteFunc(steps, isPartial)
	}
	return steps
}

func (b *builder) stepDurations() (sorted []int64) {
	for _, r := range b.ranks {
		for _, s := range b.chosenSteps(r.Worker) {
			sorted = append(sorted, s.EndNS-s.StartNS)
		}
	}
	slices.Sort(sorted)
	return sorted
}

// percentile is by nearest rank.
func percentile(sorted []int64, percent int) int64 { return sorted[(len(sorted)*percent+99)/100-1] }

func (b *builder) steps() section {
	s := section{ID: "steps", Title: "Steps", Note: "A step lasts from its first device work on a worker to its last."}
	if b.report.Steps.Inferred {
		s.Note += " The steps are inferred from the kernels."
	}
	if b.Only.From.Known() || b.Only.To.Known() {
		s.Note += " A step that crosses an end of the range has its full length."
	}
	var dots []dot
	var first, last int64
	for _, r := range b.ranks {
		steps := b.chosenSteps(r.Worker)
		if len(steps) == 0 {
			continue
		}
		begins, ends, origin := steps[0].StartNS, steps[len(steps)-1].EndNS, b.OriginNS
		if dots == nil {
			first, last = begins, ends
		} else if max(begins-last, first-ends) > last-first { // its clock is another, or its run
			origin += begins - first
		}
		for _, step := range steps {
			dots = append(dots, dot{step.StartNS - origin, step.EndNS - step.StartNS, cmp.Or(step.Phase, "no phase")})
		}
	}
	s.Tables = []table{b.phases(), b.firstToken()}
	if len(dots) > len(b.ranks) { // one step is no trend
		s.Plot = newPlot(dots)
	}
	return s
}

func (b *builder) phases() table {
	t := table{Title: "What a mean step is made of", Head: head("phase||steps|p50|p90|p99")}
	if b.Only.Workers != nil {
		t.Note = "On all ranks."
	}
	for _, p := range b.report.Steps.ByPhase {
		if b.Only.Phase != "" && p.Phase != b.Only.Phase {
			continue
		}
		bars, rest := chart(), 1.0
		for _, part := range p.Families {
			bars.Bars, rest = append(bars.Bars, bar{part.Family, part.Family, part.Share}), rest-part.Share
		}
		if len(p.Families) > 0 {
			bars.Bars = append(bars.Bars, bar{"idle", "idle", rest})
		}
		for _, part := range bars.Bars {
			if part.Share >= 0.005 && !slices.ContainsFunc(t.Key, func(k bar) bool { return k.Class == part.Class }) {
				t.Key = append(t.Key, part)
			}
		}
		label := strings.Replace(p.Phase, "unknown", "no phase", 1)
		t.Rows = append(
			t.Rows,
			figures([]cell{name(label), bars}, count(p.Count), duration(p.P50NS), duration(p.P90NS), duration(p.P99NS)),
		)
	}
	return t
}

func (b *builder) firstToken() table {
	split := b.report.FirstToken
	t := table{Title: "Time to first token", Head: head("part||mean|share")}
	t.Note = fmt.Sprintf(
		"Over %s requests: p50 %s, p99 %s.",
		count(split.Requests),
		optional(split.P50NS, duration),
		optional(split.P99NS, duration),
	)
	t.Note = strings.TrimSpace(t.Note + " " + split.LowerBoundNote())
	for _, part := range split.Parts() {
		of := share(part.NS, split.MeanNS.Or(0))
		row := []cell{name(part.Name), chart(bar{"compute", part.Name, of})}
		t.Rows = append(t.Rows, figures(row, duration(part.NS), percent(of)))
	}
	return t
}
