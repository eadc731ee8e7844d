package page

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
)

func (b *builder) rankSection() section {
	key := []bar{
		{Class: "compute", Label: "compute"},
		{Class: "collective", Label: "collectives"},
		{Class: "copy", Label: "copies"},
		{Class: "idle", Label: "idle"},
	}
	times := table{
		Title: "Where each device's time went",
		Key:   key,
		Head:  head("worker|host||compute|collectives|copies|idle|span|waited"),
	}
	if b.report.HostOnly {
		times.Title = "Where each worker's time went; idle is outside any operator"
	}
	if b.Only.Phase != "" {
		times.Note = "In all phases."
	}
	waited := map[int32]*int64{}
	for _, g := range b.report.CollectiveGroups {
		for i := 0; i < len(g.WaitNS) && g.Matched > 0; i++ {
			waited[g.Workers[i]] = new(orZero(waited[g.Workers[i]]) + g.WaitNS[i])
		}
	}
	for _, r := range b.ranks {
		span, parts := r.TimeSpent()
		if span == 0 || r.Idle == nil && r.HostWork == nil { // it has no work, or none with times
			continue
		}
		bars, texts := slices.Clone(key), []string{}
		for i, part := range []int64{parts.ComputeNS, parts.CollectiveNS, parts.CopyNS, parts.IdleNS} {
			bars[i].Share = share(part, span)
			texts = append(texts, percent(bars[i].Share))
		}
		row := []cell{name(r.Label), name(known(r.Host, asIs)), chart(bars...)}
		times.Rows = append(
			times.Rows,
			figures(row, append(texts, duration(span), known(waited[r.Worker], duration))...),
		)
	}
	waiting, unmatched := b.collectives()
	s := section{ID: "ranks", Title: "Ranks", Tables: []table{times, waiting}}
	if unmatched > 0 {
		s.Note = fmt.Sprintf(
			"Waiting cannot be told from transfer in %s collective(s), whose peers are not in the trace or do not match.",
			count(unmatched),
		)
	}
	return s
}

func (b *builder) collectives() (t table, unmatched int) {
	t = table{
		Title: "Waiting in collectives",
		Key:   []bar{{Class: "hot", Label: "waiting for a late rank"}, {Class: "collective", Label: "transfer"}},
		Head:  head("group|latest||waiting|of which fixed|matched|unmatched|bandwidth"),
	}
	chosen := map[int32]bool{}
	for _, r := range b.ranks {
		chosen[r.Worker] = true
	}
	for _, g := range b.report.CollectiveGroups {
		if !slices.ContainsFunc(g.Workers, func(id int32) bool { return chosen[id] }) {
			continue
		}
		if g.WaitShare == nil {
			unmatched += g.Unmatched
			continue
		}
		members := b.labels[g.Workers[0]]
		if len(g.Workers) == 2 {
			members += " and " + b.labels[g.Workers[1]]
		} else {
			members += fmt.Sprintf(" and %d more", len(g.Workers)-1)
		}
		group := cell{Text: members, Tip: format.Printable(strings.Join(g.Kernels, ", ")), Class: "name"}
		bars := chart(bar{"hot", "waiting", *g.WaitShare}, bar{"collective", "transfer", 1 - *g.WaitShare})
		fixed, _ := g.Removable()
		culprit := cmp.Or(b.report.Culprit(g), unknown)
		t.Rows = append(t.Rows, figures(
			[]cell{group, name(culprit), bars},
			known(
				g.WaitShare,
				percent,
			),
			known(fixed, percent),
			count(g.Matched),
			count(g.Unmatched),
			known(g.BytesPerSecond, speed),
		))
	}
	return t, unmatched
}

func split(layers []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(layers), "[]"), " ", ",")
}

func (b *builder) stages() section {
	s := section{ID: "stages", Title: "Stages"}
	key := []bar{
		{Class: "compute", Label: "compute"},
		{Class: "collective", Label: "collectives"},
		{Class: "idle", Label: "bubbles"},
	}
	for _, p := range b.report.Pipelines {
		t := table{
			Title: strings.TrimSpace("Pipeline " + strings.TrimSpace(strings.TrimPrefix(p.Name, "pipeline"))),
			Key:   key,
			Head:  head("stage||busy|compute|bubbles|layers|a layer|the rest"),
		}
		if p.ProposedSplit != nil && p.PredictedGain != nil {
			t.Note = fmt.Sprintf(
				"Splitting the layers %s instead of %s would gain an estimated %s.",
				split(p.ProposedSplit),
				split(p.Split),
				percent(*p.PredictedGain),
			)
		}
		for _, stage := range p.Stages {
			bars := chart(
				bar{"compute", "compute", stage.ComputeShare},
				bar{"collective", "collectives", stage.BusyShare - stage.ComputeShare},
				bar{"idle", "bubbles", stage.BubbleShare},
			)
			t.Rows = append(
				t.Rows,
				figures(
					[]cell{name(fmt.Sprint("stage ", stage.Stage)), bars},
					percent(stage.BusyShare),
					percent(stage.ComputeShare),
					percent(stage.BubbleShare),
					optional(
						stage.Layers,
						count,
					),
					optional(stage.LayerNS, duration),
					optional(stage.OtherNS, duration),
				),
			)
		}
		s.Tables = append(s.Tables, t)
	}
	pools := table{Title: "Pools", Key: key[:2], Head: head("role||busy|compute|workers")}
	for _, p := range b.report.Pools {
		bars := chart(
			bar{"compute", "compute", p.ComputeShare},
			bar{"collective", "collectives", p.BusyShare - p.ComputeShare},
			bar{"idle", "idle", 1 - p.BusyShare},
		)
		pools.Rows = append(
			pools.Rows,
			figures(
				[]cell{name(cmp.Or(orZero(p.Role), "no role")), bars},
				percent(p.BusyShare),
				percent(p.ComputeShare),
				count(p.Workers),
			),
		)
	}
	s.Tables = append(s.Tables, pools)
	return s
}
