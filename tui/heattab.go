package tui

import (
	"fmt"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/tui/internal/canvas"
)

// heatTab draws ranks against steps.
type heatTab struct {
	*browser
	heatMap
	built struct {
		from              *inspect.Inspection
		measure, overview int
	}
	measure int
	// tops are the values of the hottest shade, for ranks and for rails. One stall must not wash out the rest.
	tops         [2]float64
	cursor       cursor
	step, left   int // the cursor's column, and the first on the screen
	stepsPerCell int // 0 to fit them all
}

// shades differ in height too.
var shades = []struct {
	glyph rune
	color canvas.Color
}{{'▁', canvas.Faint}, {'▂', canvas.Steel}, {'▃', canvas.Steel}, {'▄', canvas.Yellow}, {'▅', canvas.Yellow}, {'▆', canvas.Orange}, {'▇', canvas.Red}}

const (
	heatMeanWidth = 12
	heatPanel     = 3
)

func (h *heatTab) name() string { return "Heat map" }

func (h *heatTab) plan() {
	now := h.built
	now.from, now.measure, now.overview = h.study.Inspection, h.measure, h.jobs.count("overview")
	if now.from == nil || now == h.built {
		return
	}
	if h.built.from == nil && len(h.study.LateArrivals()) == 0 {
		h.measure, now.measure = computeMeasure, computeMeasure
	}
	h.built, h.heatMap = now, h.buildHeat(heatMeasures[h.measure])
	for kind := range h.tops {
		var values []float64
		for _, r := range h.rows {
			if r.isRail == (kind == 1) {
				values = append(
					values,
					slices.DeleteFunc(
						slices.Clone(r.values),
						func(v float64) bool { return v <= 0 || math.IsNaN(v) },
					)...)
			}
		}
		slices.Sort(values)
		if len(values) > 0 {
			h.tops[kind] = values[len(values)*49/50]
		}
	}
	h.move(0, 0)
}

func (h *heatTab) plotWidth() int { return max(h.width-h.timeline.gutter()-heatMeanWidth, 1) }

func (h *heatTab) rowLines() int { return max(h.height-4-heatPanel, 1) }

// grid returns the steps in a cell, and a cell's width.
func (h *heatTab) grid() (steps, width int) {
	steps = (max(h.columns, 1)-1)/h.plotWidth() + 1
	if h.stepsPerCell > 0 {
		steps = min(steps, h.stepsPerCell)
	}
	return steps, min(max(h.plotWidth()/max(h.columns, 1), 1), 60)
}

// move passes over headings.
func (h *heatTab) move(rows, cells int) {
	steps, width := h.grid()
	h.cursor.at += rows
	h.cursor.fit(len(h.rows), h.rowLines())
	if len(h.rows) > 0 && h.rows[h.cursor.at].worker == nil {
		if rows < 0 && h.cursor.at > 0 {
			h.cursor.at--
		} else {
			h.cursor.at++
		}
		h.cursor.fit(len(h.rows), h.rowLines())
	}
	h.step = max(min(h.step+cells*steps, h.columns-1), 0) / steps * steps
	across := cursor{h.step / steps, h.left / steps}
	across.fit((h.columns+steps-1)/steps, h.plotWidth()/width)
	h.left = across.top * steps
}

func (h *heatTab) draw(area canvas.Area) {
	switch {
	case !h.run.hasWork():
		drawMessage(area, noDevice)
		return
	case h.built.from == nil:
		drawMessage(area, "Analysing…")
		return
	case len(h.rows) == 0:
		drawMessage(area, "No steps are marked in this trace, and none could be inferred.")
		return
	}
	h.move(0, 0)
	drawRule(area.Line(0), joined(heatMeasures[h.measure].title+", by step", h.scopeNote(h.study.period)), muted)
	steps, width := h.grid()
	gutter, cells := h.timeline.gutter(), min(h.plotWidth()/width, (h.columns-h.left+steps-1)/steps)
	table := area.Part(0, 1, gutter+cells*width+heatMeanWidth-1, h.rowLines()+1)
	table.Line(0).Part(0, 0, gutter-1, 1).WriteRight("step", muted)
	table.Line(0).WriteRight("mean", muted)
	for cell := 0; cell < cells; cell += (9 + width) / width {
		table.Part(
			gutter+cell*width,
			0,
			cells*width-cell*width+6,
			1,
		).Write(
			0,
			fmt.Sprint("▏", h.left+cell*steps+1),
			muted,
		)
	}
	highest := h.highestMeans()
	for y := range min(h.rowLines(), len(h.rows)-h.cursor.top) {
		r, line := &h.rows[h.cursor.top+y], table.Line(y+1)
		if r.worker == nil {
			drawRule(line, r.label, bold)
			continue
		}
		style := plain
		if r.mean(0, h.columns) == highest[r.kind()] {
			style = bold
			line.Put(line.Width-heatMeanWidth+1, '▶', alarm)
		}
		line.WriteRight(r.text(r.mean(0, h.columns)), style)
		atCursor := h.cursor.top+y == h.cursor.at
		if atCursor {
			style = chosen
			line.Part(0, 0, gutter-1, 1).Fill(' ', style)
		}
		line.Part(0, 0, gutter-1, 1).Write(2, r.label, style)
		for cell := range cells {
			from := h.left + cell*steps
			h.drawCell(
				line.Part(gutter+cell*width, 0, width, 1),
				r,
				r.mean(from, from+steps),
				atCursor && from == h.step,
			)
		}
	}
	h.drawPanel(area.Below(area.Height - heatPanel))
}

func (r *heatRow) kind() int {
	if r.isRail {
		return 1
	}
	return 0
}

// highestMeans returns those of ranks and of rails, or NaN where there is nothing to choose between.
func (h *heatTab) highestMeans() [2]float64 {
	var means [2][]float64
	for i := range h.rows {
		if r := &h.rows[i]; r.worker != nil {
			means[r.kind()] = append(means[r.kind()], r.mean(0, h.columns))
		}
	}
	highest := [2]float64{math.NaN(), math.NaN()}
	for kind, all := range means {
		slices.Sort(all)
		if len(all) > 1 && all[len(all)-1] > all[0] {
			highest[kind] = all[len(all)-1]
		}
	}
	return highest
}

func (h *heatTab) drawCell(cell canvas.Area, r *heatRow, value float64, atCursor bool) {
	if math.IsNaN(value) {
		if atCursor {
			cell.Put(0, '?', chosen)
		}
		return
	}
	shade := shades[int(min(value/max(h.tops[r.kind()], 1), 1)*float64(len(shades)-1)+0.5)]
	if cell.Width > 2 {
		cell = cell.Part(0, 0, cell.Width-1, 1)
	}
	cell.Fill(shade.glyph, canvas.Ink(shade.color))
	if cell.Width > 14 && h.columns > 1 {
		cell.WriteRight(fmt.Sprintf(" %9s", r.text(value)), plain)
	}
	if atCursor {
		cell.Put(0, '◆', chosen)
	}
}

func (h *heatTab) drawPanel(panel canvas.Area) {
	r := &h.rows[h.cursor.at]
	steps, _ := h.grid()
	where, text := fmt.Sprint("step ", h.step+1), r.text(r.mean(h.step, h.step+steps))
	if steps > 1 {
		where, text = fmt.Sprintf("steps %d to %d", h.step+1, min(h.step+steps, h.columns)), text+" on average"
	} else if at := h.step - r.first; at >= 0 && at < len(r.steps) && !r.isRail {
		s := r.steps[at]
		text = joined(
			s.Phase,
			"takes "+duration(s.EndNS-s.StartNS),
			"computes "+duration(s.ComputeNS),
			"waits "+duration(s.WaitNS),
			"is waited for "+duration(s.LateNS),
		)
	}
	drawRule(panel.Line(0), joined(r.label, where), bold)
	panel.Line(1).Write(1, text, plain)
	x := panel.Line(2).Write(1, "0 ", muted)
	for i, shade := range shades {
		panel.Line(2).Part(x+2*i, 0, 2, 1).Fill(shade.glyph, canvas.Ink(shade.color))
	}
	x = panel.Line(2).Write(x+2*len(shades)+1, r.text(h.tops[r.kind()])+" or more", muted)
	panel.Line(2).Write(panel.Line(2).Write(x+3, "▶ ", alarm), "the highest mean", muted)
}

func (h *heatTab) press(key string) bool {
	if by, moves := movement(key, h.rowLines()); moves {
		h.move(by, 0)
		return true
	}
	steps, _ := h.grid()
	switch key {
	case "left", "h", "a":
		h.move(0, -1)
	case "right", "l", "d":
		h.move(0, 1)
	case "A", "H", "shift+left":
		h.move(0, -10)
	case "D", "L", "shift+right":
		h.move(0, 10)
	case "w", "+", "=":
		h.stepsPerCell = max(steps/2, 1)
	case "s", "-":
		h.stepsPerCell = 2 * steps
	case "m":
		h.measure = (h.measure + 1) % len(heatMeasures)
	case "enter":
		h.open()
	default:
		return false
	}
	return true
}

// open shows the hottest step of the cell.
func (h *heatTab) open() {
	if len(h.rows) == 0 {
		return
	}
	r := &h.rows[h.cursor.at]
	steps, _ := h.grid()
	from, to := max(h.step-r.first, 0), min(h.step+steps-r.first, len(r.values))
	if from >= to {
		h.say("The trace lacks this step of %s.", r.label)
		return
	}
	h.shown = h.timeline
	h.timeline.showStep(r.worker.ID, from+max(slices.Index(r.values[from:to], slices.Max(r.values[from:to])), 0))
}

func (h *heatTab) point(p pointer) {
	steps, width := h.grid()
	row, step := h.cursor.top+p.y-2, h.left+max(p.x-h.timeline.gutter(), 0)/width*steps
	switch {
	case p.gesture != pressed:
		h.move(p.scrolls(), 0)
	case p.y < 2 || p.y >= 2+h.rowLines():
	case row == h.cursor.at && step == h.step:
		h.open()
	default:
		h.cursor.at, h.step = row, step
		h.move(0, 0)
	}
}

func (h *heatTab) hints() []hint {
	return []hint{{"←↑↓→", "move"}, {"enter", "go to the step"}, {"m", "measure"}, {"ws", "zoom"}}
}
