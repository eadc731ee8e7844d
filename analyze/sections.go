package analyze

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/pipeline"
	"github.com/kernelight/kernelight/analyze/internal/requests"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// screen is a report's text in the making. It knows whether it has left anything out.
type screen struct {
	bytes.Buffer
	*Report          // nil for a comparison
	detail, abridged bool
}

// fit returns the first of the items that there is room for.
func fit[T any](s *screen, items []T, room int) []T {
	if s.detail || len(items) <= room {
		return items
	}
	s.abridged = true
	return items[:room]
}

func (s *screen) labelOf(worker int32) string {
	if label, known := s.labels[worker]; known {
		return format.Printable(label)
	}
	return fmt.Sprint("worker ", worker)
}

func (s *screen) paragraph(message string, values ...any) {
	format.WriteWrapped(s, "  ", "    ", fmt.Sprintf(message, values...))
}

func (s *screen) table(header string, rows []string) {
	table := newTable(s)
	fmt.Fprintln(table, strings.Join(append([]string{header}, rows...), "\n"))
	_ = table.Flush() // a bytes.Buffer cannot fail
}

func shareOrDash(share *float64) string {
	if share == nil {
		return "-"
	}
	return format.PrecisePercent(*share)
}

func durationOrDash(nanoseconds trace.Optional) string {
	if !nanoseconds.Known() {
		return "-"
	}
	return format.Duration(nanoseconds.Or(0))
}

func (s *screen) writeSteps() {
	if s.Steps.Count == 0 {
		return
	}
	if stats.Sum(
		stats.Map(s.Steps.ByPhase, func(p steps.Phase) int64 { return int64(p.Count) }),
	) == int64(
		s.Steps.Count,
	) {
		fmt.Fprintf(s, "\nSteps: %s", format.Count(int64(s.Steps.Count)))
	} else { // as where prefill and decode have workers of their own
		s.WriteString("\nSteps, on a typical worker that has that phase")
	}
	if s.Steps.Inferred {
		s.WriteString(", inferred from the kernels")
	}
	s.WriteString("\n")
	s.table("\tcount\tp50\tp99\t  make-up", stats.Map(s.Steps.ByPhase, func(p steps.Phase) string {
		name := format.Printable(p.Phase)
		if p.Phase == steps.Unknown {
			name = "no phase"
		}
		return fmt.Sprintf(
			"%s\t%s\t%s\t%s\t  %s",
			name,
			format.Count(int64(p.Count)),
			format.Duration(p.P50NS),
			format.Duration(p.P99NS),
			s.makeUp(p),
		)
	}))
	for _, p := range fit(s, slices.DeleteFunc(slices.Clone(s.Steps.ByPhase), func(p steps.Phase) bool { return p.Slowest == nil }), 1) {
		s.writeSlowest(strings.TrimPrefix(p.Phase+" ", steps.Unknown+" "), p.Slowest)
	}
}

func (s *screen) makeUp(p steps.Phase) string {
	if len(p.Families) == 0 && s.DeviceNS > 0 { // As where a range cuts them all.
		return "unknown"
	}
	if len(p.Families) == 0 {
		return "no device work"
	}
	rest := "idle"
	if s.HostOnly {
		rest = "outside operators"
	}
	idle := steps.Part{
		Family: rest,
		Share:  1 - stats.Sum(stats.Map(p.Families, func(part steps.Part) float64 { return part.Share })),
	}
	parts := slices.DeleteFunc(
		append(slices.Clone(p.Families), idle),
		func(part steps.Part) bool { return part.Share < 0.005 },
	)
	slices.SortStableFunc(parts, func(a, b steps.Part) int { return cmp.Compare(b.Share, a.Share) })
	return strings.Join(
		stats.Map(
			fit(s, parts, 4),
			func(part steps.Part) string { return part.Family + " " + format.Percent(part.Share) },
		),
		", ",
	)
}

func (s *screen) writeSlowest(phase string, slow *steps.Slowest) {
	var reasons []string
	if tokens, usual := slow.Tokens.Or(0), slow.UsualTokens.Or(0); tokens*4 > usual*5 && slow.UsualTokens.Known() {
		reasons = append(reasons, fmt.Sprintf("%s tokens instead of %s", format.Count(tokens), format.Count(usual)))
	}
	if slow.ExtraIdleNS*10 >= slow.MeanNS-slow.UsualNS {
		reasons = append(reasons, format.Duration(slow.ExtraIdleNS)+" more idle")
	}
	for _, k := range fit(s, slow.Kernels, 2) {
		reason := fmt.Sprintf("%s more in %s", format.Duration(k.ExtraNS), format.TruncateMiddle(k.Name, nameWidth))
		if k.Calls > 1.2*k.UsualCalls {
			reason += fmt.Sprintf(" (%.3g calls instead of %.3g)", k.Calls, k.UsualCalls)
		}
		reasons = append(reasons, reason)
	}
	s.paragraph(
		"The slowest %ssteps, on %s, take %s instead of %s: %s.",
		phase,
		s.labelOf(slow.Worker),
		format.Duration(
			slow.MeanNS,
		),
		format.Duration(slow.UsualNS),
		cmp.Or(format.List(reasons), "no one kernel stands out"),
	)
}

func (s *screen) writeCollectives() {
	if len(s.CollectiveGroups) == 0 {
		return
	}
	groups := slices.SortedStableFunc(slices.Values(s.CollectiveGroups), func(a, b *CollectiveGroup) int {
		return cmp.Compare(stats.Sum(b.WaitNS), stats.Sum(a.WaitNS))
	})
	fmt.Fprintf(s, "\nCollectives: %s\n", format.CountOf(int64(len(groups)), "group", "groups"))
	culprit := "latest"
	if s.HostOnly { // On shared cores some rank is always the latest.
		culprit = "straggler"
	}
	s.table(
		"ranks\tmatched\tunmatched\twaiting\tfixed\tof a step\thidden\tbandwidth\t  "+culprit,
		stats.Map(fit(s, groups, 3), func(g *CollectiveGroup) string {
			fixed, _ := g.Removable()
			bandwidth := "-"
			if g.BytesPerSecond != nil {
				bandwidth = perSecond(*g.BytesPerSecond)
			} else if g.MinBytesPerSecond != nil {
				bandwidth = "≥ " + perSecond(*g.MinBytesPerSecond)
			}
			latest := cmp.Or(format.Printable(s.Culprit(g)), "-")
			return fmt.Sprintf(
				"%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t  %s",
				len(g.Workers),
				format.Count(int64(g.Matched)),
				format.Count(int64(g.Unmatched)),
				shareOrDash(
					g.WaitShare,
				),
				shareOrDash(fixed),
				shareOrDash(g.StepShare),
				shareOrDash(g.HiddenShare),
				bandwidth,
				latest,
			)
		}),
	)
	if lone := slices.IndexFunc(
		groups,
		func(g *CollectiveGroup) bool { return g.Matched == 0 },
	); lone >= 0 &&
		len(groups[lone].Workers) == 1 {
		s.paragraph(
			"To tell waiting from transfer, the trace needs the peers of %s.",
			s.labelOf(groups[lone].Workers[0]),
		)
	} else if lone >= 0 {
		s.paragraph(
			"Where nothing matched, the ranks' collectives do not end together: they are of different groups, runs or times.",
		)
	}
}

func (s *screen) writeStages() {
	pipelines := slices.SortedStableFunc(
		slices.Values(s.Pipelines),
		func(a, b Pipeline) int { return cmp.Compare(b.Gap, a.Gap) },
	)
	for _, p := range fit(s, pipelines, 1) {
		row := func(title string, cell func(Stage) string) string {
			return title + "\t" + strings.Join(stats.Map(p.Stages, cell), "\t") + "\t"
		}
		rows := []string{
			row("busy", func(s Stage) string { return format.PrecisePercent(s.BusyShare) }),
			row("compute", func(s Stage) string { return format.PrecisePercent(s.ComputeShare) }),
			row("bubbles", func(s Stage) string { return format.PrecisePercent(s.BubbleShare) }),
			row("layers", func(s Stage) string { return s.Layers.String() }),
			row("send, receive", func(s Stage) string { return format.PrecisePercent(s.PassingShare) }),
			row("a layer", func(s Stage) string { return durationOrDash(s.LayerNS) }),
			row("the rest", func(s Stage) string { return durationOrDash(s.OtherNS) }),
		}
		fmt.Fprintf(s, "\nStages of %s", format.Printable(pipelineName(p)))
		if !s.detail && len(pipelines) > 1 {
			fmt.Fprintf(s, ", the most uneven of %d pipelines", len(pipelines))
		}
		s.WriteString("\n")
		s.table(row("stage", func(s Stage) string { return fmt.Sprint(s.Stage) }), fit(s, rows, 4))
	}
}

func (s *screen) writePools() {
	if len(s.Pools) == 0 {
		return
	}
	s.WriteString("\nPools\n")
	s.table("\tworkers\tbusy\tcompute\t  hosts, by compute", stats.Map(s.Pools, func(p Pool) string {
		hosts := slices.SortedStableFunc(
			slices.Values(p.Hosts),
			func(a, b pipeline.Host) int { return cmp.Compare(b.ComputeShare, a.ComputeShare) },
		)
		texts := stats.Map(hosts, func(h pipeline.Host) string {
			return format.Printable(nameOr(h.Host, "unknown")) + " " + format.Percent(h.ComputeShare)
		})
		if len(fit(s, texts, 3)) < len(texts) {
			texts = []string{texts[0], "…", texts[len(texts)-1]}
		}
		return fmt.Sprintf(
			"%s\t%d\t%s\t%s\t  %s",
			format.Printable(nameOr(p.Role, "no role")),
			p.Workers,
			format.PrecisePercent(p.BusyShare),
			format.PrecisePercent(p.ComputeShare),
			strings.Join(texts, ", "),
		)
	}))
}

func firstTokenParts(split FirstToken) string {
	parts := stats.Map(split.Parts(), func(p requests.Part) string { return p.Name + " " + format.Duration(p.NS) })
	return strings.Join(parts, ", ")
}

func (s *screen) writeFirstToken() {
	split := s.FirstToken
	if split.Requests == 0 && !s.detail {
		s.WriteString("\nTime to first token: unknown, as the trace has no requests. `bench --attach` records them.\n")
		return
	}
	s.WriteString("\nTime to first token")
	if split.Requests > 0 {
		fmt.Fprintf(
			s,
			": p50 %s, p99 %s, over %s",
			durationOrDash(split.P50NS),
			durationOrDash(split.P99NS),
			format.CountOf(int64(split.Requests), "request", "requests"),
		)
	}
	s.WriteString("\n")
	if note := split.LowerBoundNote(); note != "" {
		s.paragraph("%s", note)
	}
	if parts := firstTokenParts(split); parts != "" {
		s.paragraph("Of the mean %s: %s.", durationOrDash(split.MeanNS), parts)
	}
	if split.Missing != nil {
		s.paragraph("A split needs %s.", *split.Missing)
	}
}

func (s *screen) writeIdle() {
	causes := []string{
		"launches",
		"syncs",
		"copies",
		"no requests",
		"between queued kernels",
		"pauses between steps",
		"stalls",
		"unknown",
	}
	partsOf := func(t *IdleTime) []int64 {
		return []int64{t.LaunchNS, t.SyncNS, t.CopyNS, t.NoRequestsNS, t.QueuedNS, t.PauseNS, t.StallNS, t.UnknownNS}
	}
	describe := func(parts []int64) (texts []string) {
		for i, part := range parts {
			if share := stats.Share(part, stats.Sum(parts)); share >= 0.02 {
				texts = append(texts, causes[i]+" "+format.Percent(share))
			}
		}
		return texts
	}
	all := make([]int64, len(causes))
	for _, rank := range s.Ranks {
		if rank.Idle == nil || rank.Breakdown.IdleNS == 0 {
			continue
		}
		for i, part := range partsOf(rank.Idle) {
			all[i] += part
		}
		if s.detail && len(s.Ranks) > 1 {
			s.paragraph("Why %s was idle: %s.", rank.Label, strings.Join(describe(partsOf(rank.Idle)), ", "))
		}
	}
	if stats.Sum(all) > 0 {
		s.paragraph("Why idle: %s.", strings.Join(describe(all), ", "))
	}
}
