// Package ui holds what all of the browser's tabs draw with: styles, number formats, input events, and small widgets
// such as prompts, pagers and lists of facts. It knows nothing of the browser's state.
package ui

import (
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// These are the styles of text.
var (
	Plain  = canvas.Style{}
	Bold   = canvas.Style{Bold: true}
	Muted  = canvas.Colored(canvas.Muted)
	Faint  = canvas.Colored(canvas.Faint)
	Accent = canvas.Colored(canvas.Accent)
	// Highlight marks the cursor and the current tab.
	Highlight = canvas.Style{Foreground: canvas.Accent, Bold: true, Reverse: true}
	// Alert marks errors and stragglers.
	Alert = canvas.Style{Foreground: canvas.Red, Bold: true}
	// SelectedBar and DimmedBar mark a bar that is selected, and one that should not draw the eye.
	SelectedBar = canvas.Style{Bold: true, Reverse: true}
	DimmedBar   = canvas.Style{Foreground: canvas.Muted, Background: canvas.Faint}
)

// SeverityStyles gives the style in which each severity of a finding is written.
var SeverityStyles = map[finding.Severity]canvas.Style{
	finding.Info:    Accent,
	finding.Warning: {Foreground: canvas.Orange, Bold: true},
	finding.Error:   Alert,
}

// ClassStyle is the colour of a class of events, and the letter that can stand in for the colour. Letter may be 0.
type ClassStyle struct {
	Color  canvas.Color
	Letter rune
}

var classStyles = [...]ClassStyle{
	lanes.Other:       {canvas.Gray, 'k'},
	lanes.Attention:   {canvas.Green, 'a'},
	lanes.GEMM:        {canvas.Blue, 'g'},
	lanes.MoE:         {canvas.Purple, 'm'},
	lanes.Norm:        {canvas.Yellow, 'n'},
	lanes.Sampling:    {canvas.Pink, 's'},
	lanes.Elementwise: {canvas.Teal, 'e'},
	lanes.Collective:  {canvas.Orange, 'C'},
	lanes.Copy:        {canvas.Sand, 'c'},
	lanes.Launch:      {canvas.Sand, 0},
	lanes.Operator:    {canvas.Steel, 0},
	lanes.Python:      {canvas.Moss, 0},
	lanes.Step:        {canvas.Gray, 0},
	lanes.Prefill:     {canvas.Pink, 'P'},
	lanes.Request:     {canvas.Steel, 0},
	lanes.Wait:        {canvas.Gray, 0},
}

// StyleOf returns the style of a class at a depth of nesting. Nested host calls alternate between two shades, which
// keeps their levels apart.
func StyleOf(class lanes.Class, depth int) ClassStyle {
	style := classStyles[class]
	if depth%2 == 0 {
		return style
	}
	switch style.Color {
	case canvas.Steel:
		style.Color = canvas.Sky
	case canvas.Moss:
		style.Color = canvas.Mint
	}
	return style
}

// BarStyle returns the style of dark text on a bar of the given colour.
func BarStyle(color canvas.Color) canvas.Style {
	return canvas.Style{Foreground: canvas.Dark, Background: color}
}
