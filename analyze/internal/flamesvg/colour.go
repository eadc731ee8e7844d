package flamesvg

import "math"

// role is what a frame stands for. The fills are light, so that all take the same dark text.
type role struct{ Name, Fill string }

var roles = []role{
	{"scope", "#cfd6e0"},
	{"python", "#c9def2"},
	{"operator", "#e6dfcd"},
	{"attention", "#f7b267"},
	{"gemm", "#f4d35e"},
	{"moe", "#c9a7eb"},
	{"norm", "#9fd8cb"},
	{"elementwise", "#b9dc8c"},
	{
		"sampling",
		"#f3b5d8",
	},
	{"collective", "#7fb6f0"},
	{"waiting", "#f58c85"},
	{"copy", "#d2b48f"},
	{"other", "#c4c4c4"},
}

// changes colour a differential graph, on a scale that red-green colour blindness does not confuse.
var changes = []role{
	{
		"−50% or more",
		"#6fa8e0",
	},
	{"−20%", "#a3c8ee"},
	{"−5%", "#d3e4f6"},
	{"same", "#e4e4e4"},
	{"+5%", "#fadbd2"},
	{"+20%", "#f6b09f"},
	{"+50% or more", "#ee7f6b"},
}

// changeOf returns a frame's place in changes.
func changeOf(f *frame) int {
	same, steps := len(changes)/2, 0
	for _, least := range []float64{0.05, 0.2, 0.5} {
		if f.after != f.before && math.Abs(float64(f.after-f.before)) >= least*float64(f.before) {
			steps++
		}
	}
	if f.after < f.before {
		return same - steps
	}
	return same + steps
}
