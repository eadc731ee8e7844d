package tui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

type kernelsTab struct {
	*browser
	of        subject
	loaded    bool
	all, rows []analyze.KernelRow // rows are filtered and sorted
	totalNS   int64
	filter    string
	sortedBy  int // from the column of total time
	reversed  bool
	cursor    cursor
}

type kernelColumn struct {
	title      string
	width      int // 0 for all that is left
	leastWidth int // of a screen that shows it
	text       func(r *analyze.KernelRow) string
	number     func(r *analyze.KernelRow) float64 // nil for a column of words
}

func timeColumn(title string, leastWidth int, of func(*analyze.KernelRow) trace.Optional) kernelColumn {
	return kernelColumn{title, 9, leastWidth, func(r *analyze.KernelRow) string {
		if !of(r).Known() {
			return "-"
		}
		return duration(of(r).Or(0))
	}, func(r *analyze.KernelRow) float64 { return float64(of(r).Or(-1)) }}
}

// columns begins with the one that is sorted by at first.
func (k *kernelsTab) columns() []kernelColumn {
	return slices.DeleteFunc([]kernelColumn{
		timeColumn("total", 0, func(r *analyze.KernelRow) trace.Optional { return trace.Some(r.TotalNS) }),
		{
			"share",
			7,
			0,
			func(r *analyze.KernelRow) string { return percent(share(r.TotalNS, k.totalNS)) },
			func(r *analyze.KernelRow) float64 { return float64(r.TotalNS) },
		},
		{
			"calls",
			10,
			0,
			func(r *analyze.KernelRow) string { return count(r.Count) },
			func(r *analyze.KernelRow) float64 { return float64(r.Count) },
		},
		timeColumn("p50", 0, func(r *analyze.KernelRow) trace.Optional { return r.P50NS }),
		timeColumn("p99", 100, func(r *analyze.KernelRow) trace.Optional { return r.P99NS }),
		{"of peak", 10, 120, func(r *analyze.KernelRow) string {
			if r.PeakShare == nil {
				return "-"
			}
			return percent(*r.PeakShare)
		}, func(r *analyze.KernelRow) float64 { return *cmp.Or(r.PeakShare, new(-1.0)) }},
		{"bound", 11, 110, func(r *analyze.KernelRow) string { return cmp.Or(r.Bound, "-") }, nil},
		{"family", 15, 0, func(r *analyze.KernelRow) string { return r.Family }, nil},
		{"kernel", 0, 0, func(r *analyze.KernelRow) string { return r.ShortName }, nil},
	}, func(c kernelColumn) bool { return c.leastWidth > k.width })
}

func (k *kernelsTab) name() string { return "Kernels" }

func (k *kernelsTab) plan() {
	of := k.subject()
	if of == k.of || k.live.following && k.jobs.has("kernels") {
		return
	}
	k.of, k.loaded = of, k.loaded && k.live.following
	k.start("kernels", func(ctx context.Context) (func(), error) {
		part, err := of.of.excerpt(ctx, of.period)
		if err != nil {
			return nil, err
		}
		report, err := analyze.Kernels(ctx, part, analyze.KernelOptions{})
		if err != nil {
			return nil, err
		}
		return func() {
			k.all, k.loaded, k.totalNS = report.Rows(), true, 0
			for _, r := range k.all {
				k.totalNS += r.TotalNS
			}
			k.order()
		}, nil
	})
}

func (k *kernelsTab) order() {
	k.rows = slices.DeleteFunc(slices.Clone(k.all), func(r analyze.KernelRow) bool {
		return r.Family != k.filter && !mentions(lanes.Label{Name: r.Name, Short: r.ShortName}, k.filter)
	})
	by := k.columns()[k.sortedBy%len(k.columns())]
	slices.SortStableFunc(k.rows, func(a, b analyze.KernelRow) int {
		if k.reversed {
			a, b = b, a
		}
		if by.number == nil {
			return cmp.Compare(strings.ToLower(by.text(&a)), strings.ToLower(by.text(&b)))
		}
		return cmp.Compare(by.number(&b), by.number(&a))
	})
}

func (k *kernelsTab) tableLines() int { return k.height - 4 - min((k.height-4)*2/5, 11) }

func (k *kernelsTab) draw(area canvas.Area) {
	switch {
	case k.run.hostOnly:
		drawMessage(area, "This trace has no device events. The Flame tab has its operators.")
		return
	case !k.run.hasDevice:
		drawMessage(area, noDevice)
		return
	case !k.loaded:
		drawMessage(area, "Adding up the kernels…")
		return
	}
	title := countOf(len(k.all), "kernel") + " by name and shape"
	if k.filter != "" {
		title = fmt.Sprintf("%s of %s match %q", count(int64(len(k.rows))), countOf(len(k.all), "kernel"), k.filter)
	}
	drawRule(area.Line(0), joined(title, k.scopeNote(k.of.period)), muted)
	columns, height := k.columns(), k.tableLines()
	k.cursor.fit(len(k.rows), height)
	x := 0
	for i, c := range columns {
		cells := area.Part(x, 1, cmp.Or(c.width, area.Width), height+1)
		title, style := c.title, canvas.Style{Ink: canvas.Muted, Bold: true}
		if i == k.sortedBy%len(columns) {
			title, style = title+map[bool]string{false: "↓", true: "↑"}[k.reversed != (c.number == nil)], canvas.Style{
				Ink:  canvas.Accent,
				Bold: true,
			}
		}
		c.write(cells.Line(0), title, style)
		for y := range min(height, len(k.rows)-k.cursor.top) {
			r := &k.rows[k.cursor.top+y]
			if c.title == "family" {
				cells.Line(y+1).Put(2, '■', canvas.Ink(looks[lanes.ClassNamed(r.Family)].color))
				cells.Line(y+1).Write(4, r.Family, muted)
			} else {
				c.write(cells.Line(y+1), c.text(r), plain)
			}
		}
		x += c.width
	}
	if len(k.rows) > 0 {
		area.Line(2 + k.cursor.at - k.cursor.top).Restyle(func(canvas.Style) canvas.Style { return chosen })
		panel := area.Below(2 + height)
		drawRule(panel.Line(0), k.rows[k.cursor.at].ShortName, bold)
		drawFacts(panel.Below(1), fitFacts(kernelFacts(&k.rows[k.cursor.at]), panel.Width, panel.Height-1))
	}
}

func (c kernelColumn) write(cell canvas.Area, text string, style canvas.Style) {
	if c.number != nil {
		cell.WriteRight(text, style)
	} else {
		cell.Write(2, text, style)
	}
}

func kernelFacts(r *analyze.KernelRow) []format.Fact {
	return append(r.Facts(), format.Fact{Label: "name", Text: kernelclass.Demangle(r.Name)})
}

func (k *kernelsTab) press(key string) bool {
	if by, moves := movement(key, k.tableLines()); moves {
		k.cursor.at += by
		k.cursor.fit(len(k.rows), k.tableLines())
		return true
	}
	columns := len(k.columns())
	switch key {
	case "right", "l", "s", ">":
		k.sortBy((k.sortedBy + 1) % columns)
	case "left", "h", "<":
		k.sortBy((k.sortedBy + columns - 1) % columns)
	case "r":
		k.sortBy(k.sortedBy)
	case "/":
		k.prompt = &prompt{question: "Filter:", note: "a name or a family", change: k.setFilter}
	case "esc":
		filtered := k.filter != ""
		k.setFilter("")
		return filtered
	case "enter", "i":
		k.open(key == "i")
	default:
		return false
	}
	return true
}

func (k *kernelsTab) setFilter(text string) {
	k.filter, k.cursor = strings.ToLower(text), cursor{}
	k.order()
}

// sortBy turns the order round if the table is already sorted by that column.
func (k *kernelsTab) sortBy(column int) {
	k.sortedBy, k.reversed, k.cursor = column, column == k.sortedBy && !k.reversed, cursor{}
	k.order()
}

func (k *kernelsTab) open(inFull bool) {
	if k.cursor.at >= len(k.rows) {
		return
	}
	if r := &k.rows[k.cursor.at]; inFull {
		k.pager = &pager{title: r.ShortName, facts: kernelFacts(r)}
	} else {
		k.timeline.find(r.ShortName, k.of.period, func(_ trace.Kind, name string) bool { return name == r.Name })
	}
}

func (k *kernelsTab) point(p pointer) {
	switch row := k.cursor.top + p.y - 2; {
	case p.gesture != pressed:
		k.cursor.at += p.scrolls()
	case p.y == 1:
		for i, c := range k.columns() {
			p.x -= cmp.Or(c.width, k.width)
			if p.x < 0 {
				k.sortBy(i)
				return
			}
		}
	case p.y < 1 || p.y >= 2+k.tableLines():
	case row == k.cursor.at:
		k.open(false)
	default:
		k.cursor.at = row
	}
	k.cursor.fit(len(k.rows), k.tableLines())
}

func (k *kernelsTab) hints() []hint {
	return []hint{
		{"←→", "sort"},
		{"r", "reverse"},
		{"/", "filter"},
		{"enter", "find"},
		{"i", "details"},
		{"e", "export"},
	}
}
