package roofline

import (
	"fmt"
	"math"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
)

// Product multiplies an M×K matrix by a K×N one, Batch times.
type Product struct {
	Batch, M, K, N      float64
	Input, Weight, Into Element
	Addend              float64 // bytes
}

// Work counts a multiplication and an addition for each term.
func (p Product) Work(Load) (Work, bool) {
	return Work{
		FLOPs: 2 * p.Batch * p.M * p.K * p.N,
		Bytes: p.Batch*(p.M*p.K*p.Input.Size+p.K*p.N*p.Weight.Size+p.M*p.N*p.Into.Size) + p.Addend,
	}, true
}

// Precision is the input's, since narrower weights are widened to it.
func (p Product) Precision() hardware.Precision { return p.Input.Arithmetic }

func (p Product) String() string {
	text := fmt.Sprintf("%s by %s %s", joinSizes(p.M, p.K), joinSizes(p.K, p.N), p.Weight.Name)
	if p.Batch != 1 {
		return fmt.Sprintf("%.0f × %s", p.Batch, text)
	}
	return text
}

// Experts sends each of a product's rows through Chosen of Count experts' weights.
type Experts struct {
	Product
	Count, Chosen float64
}

// Work assumes even routing, which decides how many experts' weights are read.
func (e Experts) Work(load Load) (Work, bool) {
	reached := e.Count * (1 - math.Pow(1-e.Chosen/e.Count, e.M))
	each := e.Product
	each.Batch, each.M = reached, e.M*e.Chosen/reached
	return each.Work(load)
}

func (e Experts) String() string {
	return fmt.Sprintf("%s, %.0f of %.0f experts", e.Product, e.Chosen, e.Count)
}

// Attention is scaled dot-product attention.
type Attention struct {
	Heads, KVHeads, Width, ValueWidth float64
	Query, Cache                      Element
	// Lengths is what the shapes give. With a paged cache that is only Tokens, and the step must give the rest.
	Lengths  Load
	Window   float64 // the most keys that a query sees, or 0
	Backward bool
}

// Work counts the two products, of queries with keys and of scores with values.
func (a Attention) Work(load Load) (Work, bool) {
	if a.Lengths.Pairs > 0 {
		load = a.Lengths
	}
	load = load.Or(a.Lengths).withLengths()
	if load.Pairs == 0 {
		return Work{}, false
	}
	if a.Window > 0 {
		load.Pairs, load.Keys = min(
			load.Pairs,
			load.Tokens*a.Window,
		), min(
			load.Keys,
			load.Tokens+load.Requests*(a.Window-1),
		)
	}
	widths := a.Width + a.ValueWidth
	work := Work{
		FLOPs: 2 * load.Pairs * a.Heads * widths,
		Bytes: load.Tokens*a.Heads*widths*a.Query.Size + load.Keys*a.KVHeads*widths*a.Cache.Size,
	}
	if a.Backward { // five products for two, and a gradient for each tensor
		work = Work{2.5 * work.FLOPs, 2 * work.Bytes}
	}
	return work, true
}

// Precision is the queries'.
func (a Attention) Precision() hardware.Precision { return a.Query.Arithmetic }

func (a Attention) String() string {
	text := fmt.Sprintf("%.0f:%.0f heads of %.0f %s", a.Heads, a.KVHeads, a.Width, a.Cache.Name)
	if l := a.Lengths; l.Pairs > 0 {
		text = fmt.Sprintf("%s tokens, %s", joinSizes(l.Requests, l.Tokens/l.Requests), text)
	} else if l.Tokens > 0 {
		text = fmt.Sprintf("%.0f tokens, %s", l.Tokens, text)
	}
	if a.Window > 0 {
		text += fmt.Sprintf(", window %.0f", a.Window)
	}
	return text
}

// Pass reads and writes whole tensors on the vector units: a normalisation, or an elementwise operator.
type Pass struct {
	Rows, Columns float64 // of its largest tensor
	Element       Element
	PerRow        Work
}

// Work is in proportion to the rows.
func (p Pass) Work(Load) (Work, bool) {
	return Work{p.Rows * p.PerRow.FLOPs, p.Rows * p.PerRow.Bytes}, true
}

// Precision is FP32 for all narrower types, which these kernels widen.
func (p Pass) Precision() hardware.Precision { return min(p.Element.Arithmetic, hardware.FP32) }

func (p Pass) String() string { return joinSizes(p.Rows, p.Columns) + " " + p.Element.Name }
