package collectives

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// maxBriefGroups is how many groups a brief report lists.
const maxBriefGroups = 3

// Sections returns a table of the groups, those with the most waiting first.
// In a detailed view, a second table gives each worker's waiting.
func (a *Analyzer) Sections(view *analyzer.View) []format.Section {
	groups := slices.DeleteFunc(slices.Clone(a.groups), func(g *Group) bool {
		return !slices.ContainsFunc(g.Workers, view.Shows)
	})
	if len(groups) == 0 {
		return nil
	}
	slices.SortStableFunc(groups, func(x, y *Group) int {
		return cmp.Compare(stats.Sum(y.WaitNS), stats.Sum(x.WaitNS))
	})
	section := format.Section{
		ID:         "collectives",
		ShortTitle: "Collectives",
		Title:      "Collectives: " + format.CountOf(len(groups), "group", "groups"),
	}
	section.AddTable(a.groupTable(format.Limit(&view.Limiter, groups, maxBriefGroups)))
	if view.Detail {
		section.AddTable(a.workerWaitTable(view))
	}
	if i := slices.IndexFunc(groups, func(g *Group) bool { return g.Matched == 0 }); i >= 0 {
		section.Notes = append(section.Notes, a.explainNoMatches(groups[i]))
	}
	return []format.Section{section}
}

// groupTable returns a table with a row for each group.
func (a *Analyzer) groupTable(groups []*Group) format.Table {
	table := format.Table{
		Help: "Waiting is a share of the time in collectives, and persistent is the share of that waiting which " +
			"rebalancing could remove. Overlapped is the share of the time in collectives during which compute ran.",
		Legend: []format.Bar{
			{Class: format.AlertBar, Label: "waiting for a late rank"},
			{Class: format.CollectiveBar, Label: "transfer"},
		},
		Columns: slices.Concat(
			[]format.Column{{Name: "group", Extra: true}, format.ChartColumn(0)},
			format.NumericColumns(
				"ranks", "matched", "unmatched", "waiting", "persistent", "of step", "overlapped", "bandwidth"),
			format.TextColumns("waits most for"),
		),
	}
	for i, g := range groups {
		var bars []format.Bar
		if g.WaitShare != nil {
			bars = slices.Clone(table.Legend)
			bars[0].Share = *g.WaitShare
			bars[1].Share = 1 - *g.WaitShare
		}
		persistentShare, _ := g.RemovableWaitShare()
		table.AddChartRow(bars,
			format.FirstFew(stats.Map(g.Workers, a.run.Label), 2, ", "),
			format.Count(len(g.Workers)),
			format.Count(g.Matched),
			format.Count(g.Unmatched),
			analyzer.ShareOrUnknown(g.WaitShare),
			analyzer.ShareOrUnknown(persistentShare),
			analyzer.ShareOrUnknown(g.StepShare),
			analyzer.ShareOrUnknown(g.OverlappedShare),
			bandwidthText(g),
			a.lastRankText(g),
		)
		table.Rows[i][0].Tooltip = format.Printable(strings.Join(g.Kernels, ", "))
	}
	return table
}

// bandwidthText formats a group's bandwidth, or its lower bound if no collective was matched.
func bandwidthText(g *Group) string {
	if g.BytesPerSecond == nil && g.MinBytesPerSecond != nil {
		return "≥ " + format.Bandwidth(*g.MinBytesPerSecond)
	}
	return format.OrUnknown(g.BytesPerSecond, format.Bandwidth)
}

// lastRankText names the worker that a group waits for most, and says whether it is a straggler
// or the group is incomplete.
func (a *Analyzer) lastRankText(g *Group) string {
	// On shared cores some rank always arrives last, so only one that is steadily late is named.
	isNoise := a.run.HostOnly() && !g.SlowestIsConsistentlyLate()
	if !g.SlowestWorker.Known() || isNoise {
		return format.Unknown
	}
	label := a.run.Label(int32(g.SlowestWorker.Or(0)))
	switch {
	case g.Incomplete:
		return fmt.Sprintf("%s, of the %d in the trace", label, len(g.Workers))
	case g.StragglerWorker.Known():
		return label + " (straggler)"
	}
	return label
}

// workerWaitTable returns how long each worker waited, over all its groups.
func (a *Analyzer) workerWaitTable(view *analyzer.View) format.Table {
	waitNS := map[int32]int64{}
	var longest int64
	for _, g := range a.groups {
		for i, ns := range g.WaitNS {
			waitNS[g.Workers[i]] += ns
			longest = max(longest, waitNS[g.Workers[i]])
		}
	}
	table := format.Table{
		Title:   "Waiting on each worker",
		Help:    "A late rank waits least, because the others wait for it.",
		Columns: []format.Column{{Name: "worker"}, format.ChartColumn(0), {Name: "waited", Numeric: true}},
	}
	for _, w := range a.run.Workers {
		if ns, matched := waitNS[w.ID]; matched && view.Shows(w.ID) {
			bar := format.Bar{Class: format.AlertBar, Label: "waiting", Share: stats.Share(ns, longest)}
			table.AddChartRow([]format.Bar{bar}, w.Label, format.Duration(ns))
		}
	}
	return table
}

// explainNoMatches says why none of a group's collectives could be matched.
func (a *Analyzer) explainNoMatches(g *Group) string {
	if len(g.Workers) == 1 {
		return "To tell waiting from transfer, the trace needs the peers of " + a.run.Label(g.Workers[0]) + "."
	}
	return "Where nothing matched, the ranks' collectives do not end together: " +
		"they are of different groups, runs or times."
}
