package flamesvg

import (
	"math"
	"slices"
)

// swatch is one color of the graph, with its name in the legend.
type swatch struct{ Name, Fill string }

// These are the categories of frames that are not kernels. A kernel's category is the name of its family.
const (
	scopeCategory    = "scope"
	pythonCategory   = "python"
	operatorCategory = "operator"
	waitingCategory  = "waiting"
	otherCategory    = "other"
)

// categoryPalette colors frames by what they stand for. The fills are light, so that all can take the same dark text.
var categoryPalette = []swatch{
	{scopeCategory, "#cfd6e0"},
	{pythonCategory, "#c9def2"},
	{operatorCategory, "#e6dfcd"},
	{"attention", "#f7b267"},
	{"gemm", "#f4d35e"},
	{"moe", "#c9a7eb"},
	{"norm", "#9fd8cb"},
	{"elementwise", "#b9dc8c"},
	{"sampling", "#f3b5d8"},
	{"collective", "#7fb6f0"},
	{waitingCategory, "#f58c85"},
	{"copy", "#d2b48f"},
	{otherCategory, "#c4c4c4"},
}

// categoryIndex returns the index of a frame's color in categoryPalette.
func categoryIndex(f *frame) int {
	return slices.IndexFunc(categoryPalette, func(s swatch) bool { return s.Name == f.category })
}

// changePalette colors a differential graph from blue to red.
// People with red-green color blindness can tell those apart.
var changePalette = []swatch{
	{"−50% or more", "#6fa8e0"},
	{"−20%", "#a3c8ee"},
	{"−5%", "#d3e4f6"},
	{"same", "#e4e4e4"},
	{"+5%", "#fadbd2"},
	{"+20%", "#f6b09f"},
	{"+50% or more", "#ee7f6b"},
}

// changeThresholds are the shares at which changePalette moves one color further from its middle.
var changeThresholds = []float64{0.05, 0.2, 0.5}

// changeIndex returns the index of a frame's color in changePalette.
func changeIndex(f *frame) int {
	unchanged := len(changePalette) / 2
	if f.currentNS == f.baselineNS {
		return unchanged
	}
	shades := 0
	for _, threshold := range changeThresholds {
		if math.Abs(float64(f.currentNS-f.baselineNS)) >= threshold*float64(f.baselineNS) {
			shades++
		}
	}
	if f.currentNS < f.baselineNS {
		return unchanged - shades
	}
	return unchanged + shades
}
