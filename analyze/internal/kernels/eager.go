package kernels

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// eagerLender sizes kernels by their counterparts in a trace that has operators.
// That trace's batch need not be the same, so matrix products, for which a library
// picks another kernel at each size, are matched by their place in the layer.
type eagerLender struct {
	mu sync.Mutex // while it learns
	// sameLaunch holds what a kernel did with a grid, and perToken what it did for each token.
	sameLaunch, perToken map[loanKey]*loan
	sightings            map[string]*sighting
	widest               roofline.Projection

	layers []roofline.Layer
	head   roofline.Projection
}

// loanKey is known both with the kernel that ran before, which tells more uses apart, and without.
type loanKey struct {
	kernel, after *identity
	grid, block   [3]int64
}

type loan struct {
	sized
	tokens    float64
	ambiguous bool
}

type sighting struct {
	roofline.Layer
	count int
}

func newEagerLender() *eagerLender {
	return &eagerLender{
		sameLaunch: map[loanKey]*loan{},
		perToken:   map[loanKey]*loan{},
		sightings:  map[string]*sighting{},
	}
}

func (e *eagerLender) learn(w *window) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.learnLayer(w)
	p := w.place(nil, roofline.Projection{})
	for i, c := range w.calls {
		eitherStep := w.opened && w.closed && w.earlier != w.later && c.load.Tokens == 0
		if c.source != fromOperator || eitherStep {
			continue
		}
		l := loan{sized: sized{c.operation, fromEager, c.operator}, tokens: w.tokens(i, p, 0)}
		for _, after := range []*identity{w.before(i), nil} {
			if c.Grid[0] > 0 {
				record(e.sameLaunch, loanKey{c.identity, after, c.Grid, c.Block}, l)
			}
			if each, ok := resized(l.operation, l.tokens, 1); ok {
				record(
					e.perToken,
					loanKey{kernel: c.identity, after: after},
					loan{sized: sized{each, fromEager, c.operator}},
				)
			}
		}
	}
}

func record(loans map[loanKey]*loan, key loanKey, l loan) {
	known := loans[key]
	if known == nil {
		loans[key] = &l
		return
	}
	anyLoad := roofline.Load{Tokens: 1, Cached: 1}
	a, _ := known.operation.Work(anyLoad)
	b, _ := l.operation.Work(anyLoad)
	const tolerance = 0.02 // a bias, or a norm's weights
	known.ambiguous = known.ambiguous || math.Abs(a.Bytes-b.Bytes) > tolerance*a.Bytes ||
		math.Abs(a.FLOPs-b.FLOPs) > tolerance*a.FLOPs
}

// resized returns an operation for another number of tokens, if it grows with them.
func resized(operation roofline.Operation, from, to float64) (roofline.Operation, bool) {
	switch op := operation.(type) {
	case roofline.Pass:
		grows := from > 0 && to > 0 && math.Mod(op.Rows, from) == 0
		op.Rows = op.Rows / from * to
		return op, grows
	case roofline.Attention:
		paged := op.Lengths.Pairs == 0
		op.Lengths.Tokens = to
		return op, paged
	}
	return nil, false
}

func (e *eagerLender) learnLayer(w *window) {
	layer := roofline.Layer{HasExperts: w.hasExperts()}
	for _, i := range w.products {
		product, _ := w.calls[i].operation.(roofline.Product)
		layer.Projections = append(layer.Projections, roofline.Projection{Name: w.calls[i].operator, Product: product})
		if product.N > e.widest.N {
			e.widest = layer.Projections[len(layer.Projections)-1]
		}
	}
	if !w.opened || !w.closed || len(w.products) == 0 {
		return
	}
	last := layer.Projections[len(w.products)-1]
	for n := len(w.products) - 1; n > 0 && layer.Projections[n].K == last.K; n-- {
		layer.Leading++
		if slices.ContainsFunc(
			w.calls[w.products[n-1]+1:w.products[n]],
			func(c call) bool { return c.LayerOp != kernelclass.OpHelper },
		) {
			break
		}
	}
	for n := range layer.Projections {
		if p := &layer.Projections[n]; p.M == last.M && p.Batch == 1 {
			p.M = 0
		} else { // its rows are not the step's tokens
			*p = roofline.Projection{}
		}
	}
	key := fmt.Sprintf("%#v", layer)
	if e.sightings[key] == nil {
		e.sightings[key] = &sighting{Layer: layer}
	}
	e.sightings[key].count++
}

// conclude keeps the commonest layer of each length, unless it is a commoner one with the output head in it.
func (e *eagerLender) conclude() {
	commonestFirst := func(a, b string) int {
		return cmp.Or(cmp.Compare(e.sightings[b].count, e.sightings[a].count), cmp.Compare(a, b))
	}
	e.head = e.widest
	for _, key := range slices.SortedFunc(maps.Keys(e.sightings), commonestFirst) {
		layer := e.sightings[key].Layer
		if slices.ContainsFunc(e.layers, func(kept roofline.Layer) bool {
			extra := len(layer.Projections) - len(kept.Projections)
			return kept.HasExperts == layer.HasExperts && (extra == 0 || extra == 1)
		}) {
			continue
		}
		e.layers = append(e.layers, layer)
		if slices.ContainsFunc(layer.Projections, func(p roofline.Projection) bool { return p.N == e.widest.N }) {
			e.head = roofline.Projection{}
		}
	}
}

func (e *eagerLender) lend(w *window, assumed float64) {
	p := w.place(e.layers, e.head)
	w.lendProducts(p, fromEager, assumed)
	for i, c := range w.calls {
		tokens := w.tokens(i, p, assumed)
		// A persistent kernel has the same grid at every size.
		if l := find(
			e.sameLaunch,
			loanKey{c.identity, w.before(i), c.Grid, c.Block},
		); l != nil &&
			(l.tokens == tokens || l.tokens*tokens == 0) {
			w.lend(i, l.operation, fromEager, l.title)
		} else if l := find(
			e.perToken,
			loanKey{kernel: c.identity, after: w.before(i)},
		); l != nil {
			if operation, ok := resized(l.operation, 1, tokens); ok {
				w.lend(i, operation, fromEager, l.title)
			}
		}
	}
}

func find(loans map[loanKey]*loan, key loanKey) *loan {
	l := loans[key]
	if l == nil {
		key.after = nil
		l = loans[key]
	}
	if l == nil || l.ambiguous {
		return nil
	}
	return l
}
