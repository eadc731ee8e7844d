package tui

import (
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

var (
	plain  = canvas.Style{}
	bold   = canvas.Style{Bold: true}
	muted  = canvas.Ink(canvas.Muted)
	faint  = canvas.Ink(canvas.Faint)
	accent = canvas.Ink(canvas.Accent)
	chosen = canvas.Style{Ink: canvas.Accent, Bold: true, Reverse: true}
	alarm  = canvas.Style{Ink: canvas.Red, Bold: true}
)

// look is a class's colour, and the letter that stands in for that.
type look struct {
	color  canvas.Color
	letter rune
}

var looks = [...]look{
	lanes.Other: {
		canvas.Gray,
		'k',
	},
	lanes.Attention:   {canvas.Green, 'a'},
	lanes.GEMM:        {canvas.Blue, 'g'},
	lanes.MoE:         {canvas.Purple, 'm'},
	lanes.Norm:        {canvas.Yellow, 'n'},
	lanes.Sampling:    {canvas.Pink, 's'},
	lanes.Elementwise: {canvas.Teal, 'e'},
	lanes.Collective:  {canvas.Orange, 'C'},
	lanes.Copy:        {canvas.Sand, 'c'},
	lanes.Launch: {
		canvas.Sand,
		0,
	},
	lanes.Operator: {canvas.Steel, 0},
	lanes.Python:   {canvas.Moss, 0},
	lanes.Step:     {canvas.Gray, 0},
	lanes.Prefill:  {canvas.Pink, 'P'},
	lanes.Request:  {canvas.Steel, 0},
	lanes.Wait:     {canvas.Gray, 0},
}

var severityStyles = map[finding.Severity]canvas.Style{
	finding.Info: accent, finding.Warning: {Ink: canvas.Orange, Bold: true}, finding.Error: alarm,
}

// heights stop short of a full cell, so that lanes stay apart.
var heights = []rune("▁▂▃▄▅▆▇")

// heightOf returns a glyph as tall as a share. Anything at all gets the lowest.
func heightOf(share float64) rune {
	return heights[min(max(int(share*float64(len(heights))), 0), len(heights)-1)]
}

func barStyle(color canvas.Color) canvas.Style { return canvas.Style{Ink: canvas.Dark, Paper: color} }

// lookAt gives nested calls two shades in turn, which keeps the levels apart.
func lookAt(class lanes.Class, depth int) look {
	l := looks[class]
	if depth%2 == 1 && l.color == canvas.Steel {
		l.color = canvas.Sky
	} else if depth%2 == 1 && l.color == canvas.Moss {
		l.color = canvas.Mint
	}
	return l
}

// drawBar fills a line with a bar that begins with an edge, and with its label if enough of that fits.
func drawBar(line canvas.Area, label string, letter rune, style canvas.Style) {
	const leastLabelled = 5
	line.Fill(' ', style)
	line.Put(0, '▏', style)
	if line.Width >= leastLabelled || canvas.Width(label) < line.Width {
		line.Write(1, label, style)
	} else if letter != 0 {
		line.Put(min(1, line.Width-1), letter, style)
	}
}

func (b *browser) drawLegend(line canvas.Area, present func(lanes.Class) bool) {
	x := 1
	for class := range lanes.Class(lanes.FamilyCount) {
		class = (class + 1) % lanes.Class(lanes.FamilyCount)
		if !present(class) { // "other" comes last
			continue
		}
		if x+len(class.String())+2 > line.Width {
			return
		}
		if look := looks[class]; b.letters {
			line.Put(x, look.letter, barStyle(look.color))
		} else {
			line.Put(x, '■', canvas.Ink(look.color))
		}
		x = line.Write(x+2, class.String(), muted) + 1 + min(line.Width/100, 1)
	}
}
