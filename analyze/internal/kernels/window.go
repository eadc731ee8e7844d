package kernels

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// maxWindow is far more kernels than any layer has. It bounds memory when nothing attends.
const maxWindow = 4096

// window is the kernels from one layer's attention to the next one's. A kernel
// in a graph has no operator, but its place between two attentions tells what it is.
type window struct {
	calls    []call
	products []int // indexes in calls
	// opened and closed say that attention came before it, and that it ends in attention.
	opened, closed bool
	// earlier and later are the tokens that grids gave, in the window before and in this one.
	earlier, later float64
	previous       *identity // of the call before the first
	period         int       // the products in the window before
	inspect        func(*window)
}

func (w *window) add(c call) {
	if w.closed && c.LayerOp == kernelclass.OpGEMM || len(w.calls) == maxWindow {
		w.flush()
	}
	switch {
	case c.LayerOp == kernelclass.OpGEMM:
		w.products = append(w.products, len(w.calls))
	case c.LayerOp == kernelclass.OpAttention:
		w.closed = true
	case c.BlockPerToken && c.Grid[0] > 0:
		w.later = float64(c.Grid[0])
	}
	w.calls = append(w.calls, c)
}

func (w *window) flush() {
	if len(w.calls) == 0 {
		return
	}
	w.inspect(w)
	for i := range w.calls {
		w.calls[i].count(&w.calls[i])
	}
	*w = window{
		calls: w.calls[:0], products: w.products[:0], opened: w.closed,
		earlier: w.later, previous: w.calls[len(w.calls)-1].identity, period: len(w.products), inspect: w.inspect,
	}
}

// before returns the kernel that ran before a call, or nil.
func (w *window) before(i int) *identity {
	if i == 0 {
		return w.previous
	}
	return w.calls[i-1].identity
}

func (w *window) withRole(role kernelclass.LayerOp) (indexes []int) {
	for i := range w.calls {
		if w.calls[i].LayerOp == role {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (w *window) hasExperts() bool {
	return slices.ContainsFunc(w.calls, func(c call) bool { return c.LayerOp == kernelclass.OpExpertGEMM })
}

// placement says which of a window's products are which.
type placement struct {
	projections []roofline.Projection // one for each product; nil if they fit no layer
	// turn is the first call that belongs to the later layer, which may be in a later step.
	turn int
	head int // the index of the output head among the products, or -1
}

// place fits the window's products to the first layer that has as many. Between two steps the output head is one more.
func (w *window) place(layers []roofline.Layer, head roofline.Projection) placement {
	count, experts := len(w.products), w.hasExperts()
	for _, heads := range []int{0, 1} {
		for _, layer := range layers {
			trailing, leading, possible := w.partsOf(layer)
			if !possible || count != len(trailing)+heads+len(leading) || w.opened && layer.HasExperts != experts ||
				!w.opened && heads > 0 {
				continue
			}
			p := placement{slices.Concat(trailing, []roofline.Projection{head}[:heads], leading), len(w.calls), -1}
			if heads > 0 {
				p.head = len(trailing)
			}
			if len(leading) > 0 {
				p.turn = w.products[count-len(leading)]
			}
			return p
		}
	}
	unplaced := placement{turn: len(w.calls), head: -1}
	if w.closed {
		unplaced.turn = slices.Max(append([]int{0}, w.products...))
	}
	return unplaced
}

// partsOf returns the products of a layer that the window could hold, which at the capture's edges is not all.
func (w *window) partsOf(layer roofline.Layer) (trailing, leading []roofline.Projection, possible bool) {
	cut := len(layer.Projections) - layer.Leading
	trailing, leading = layer.Projections[:cut], layer.Projections[cut:]
	switch {
	case !w.opened:
		return nil, leading, w.closed
	case !w.closed: // so few could be the start of a longer layer
		return trailing, nil, len(layer.Projections) == w.period
	}
	return trailing, leading, true
}

// tokens returns how many a call worked on, or 0.
func (w *window) tokens(i int, p placement, assumed float64) float64 {
	fromGrid := w.earlier
	nextStepsNorm := p.head >= 0 && i > w.products[p.head] && w.calls[i].LayerOp == kernelclass.OpNorm
	if i >= p.turn || w.calls[i].BlockPerToken || nextStepsNorm {
		fromGrid = w.later
	}
	return cmp.Or(w.calls[i].load.Tokens, fromGrid, assumed)
}

// lend gives a call an operation, unless it has one.
func (w *window) lend(i int, operation roofline.Operation, from source, title string) {
	if c := &w.calls[i]; c.operation == nil {
		c.sized = sized{operation, from, title}
	}
}

func (w *window) lendProducts(p placement, from source, assumed float64) {
	for n, projection := range p.projections {
		i := w.products[n]
		projection.M = w.tokens(i, p, assumed)
		if n == p.head { // only each request's last token gets logits
			projection.M = w.calls[i].load.Requests
		}
		if projection.N > 0 && projection.M > 0 {
			w.lend(i, projection.Product, from, projection.Name)
		}
	}
}
