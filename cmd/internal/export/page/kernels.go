package page

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// operators takes the place of kernels, for a trace with no device work.
func (b *builder) operators() section {
	t := table{Head: head("operator||share|self time|calls")}
	for _, k := range b.report.TopOperators {
		class := "compute"
		if k.Collective {
			class = "collective"
		}
		bars := chart(bar{class, "time", share(k.TotalNS, b.report.TopOperators[0].TotalNS)})
		row := []cell{{Text: format.Printable(k.ShortName), Class: "name code"}, bars}
		t.Rows = append(t.Rows, figures(row, percent(k.Share), duration(k.TotalNS), count(k.Count)))
	}
	return section{ID: "kernels", Title: "Top operators", Tables: []table{t}}
}

func (b *builder) kernels() section {
	if b.report.HostOnly {
		return b.operators()
	}
	const mostRows, longestTip = 500, 1500
	t := table{
		Sortable: true,
		Head:     head("kernel|shape|family||share|total|calls|p50|p99|bound by"),
		Note:     "A row is one kernel with one shape. Point at its name for details.",
	}
	var total int64
	for _, k := range b.Kernels {
		total += k.TotalNS
	}
	if len(b.Kernels) > mostRows {
		t.Note += fmt.Sprintf(" These are the costliest %d of %s.", mostRows, count(len(b.Kernels)))
	}
	timed := func(ns trace.Optional) cell { return cell{Text: optional(ns, duration), Order: float64(ns.Or(-1))} }
	for _, k := range b.Kernels[:min(len(b.Kernels), mostRows)] {
		tip := []string{format.Printable(fmt.Sprintf("%.*s", longestTip, k.Name))}
		shape := unknown
		for _, fact := range k.Facts() {
			if at := strings.IndexByte(fact.Text, '['); fact.Label == "operator" && at >= 0 {
				shape = fact.Text[at:]
			} else if fact.Label == "launch" {
				shape, _, _ = strings.Cut(fact.Text, ",")
			}
			tip = append(
				tip,
				format.Printable(fmt.Sprintf("%.*s", longestTip, strings.TrimPrefix(fact.Label+": "+fact.Text, ": "))),
			)
		}
		bars := chart(bar{"compute", "time", share(k.TotalNS, b.Kernels[0].TotalNS)})
		if k.Family == "collective" {
			bars.Bars[0].Class = "collective"
		}
		t.Rows = append(t.Rows, []cell{
			{Text: fmt.Sprintf("%.*s", longestTip, k.ShortName), Tip: strings.Join(tip, "\n"), Class: "name code"},
			{Text: shape, Class: "name shape"},
			name(k.Family),
			bars,
			{
				Text:  percent(share(k.TotalNS, total)),
				Order: float64(k.TotalNS),
			},
			timed(trace.Some(k.TotalNS)),
			{Text: count(k.Count), Order: float64(k.Count)},
			timed(k.P50NS),
			timed(k.P99NS),
			name(cmp.Or(k.Bound, unknown)),
		})
	}
	return section{ID: "kernels", Title: "Kernels", Tables: []table{t}}
}
