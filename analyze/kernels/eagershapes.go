package kernels

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// eagerShapes learns the shapes of kernels from an eager trace, which has operators, and gives them to the same
// kernels in a trace that has none. The two traces may have different batch sizes, and a library picks another GEMM
// kernel for each size. So GEMMs are matched by their position in the layer, and other kernels by their name.
type eagerShapes struct {
	// byLaunch has the operation that a kernel ran with a grid and block.
	byLaunch operationIndex
	// perToken has the operation that a kernel would run for one token.
	perToken operationIndex
	// observedLayers is keyed by a text that describes the layer in full.
	observedLayers map[string]*observedLayer
	// widestProjection is the GEMM with the largest N. It is the output head, if the trace has that.
	widestProjection roofline.Projection

	// chooseLayers sets these.
	layers []roofline.Layer
	lmHead roofline.Projection
}

// observedLayer is a sequence of projections, and how often the eager trace ran it.
type observedLayer struct {
	roofline.Layer
	count int
}

// operationKey identifies one use of a kernel. Each operation is stored both with the kernel that ran before it,
// which tells more uses apart, and with a nil predecessor.
type operationKey struct {
	kernel, predecessor *kernelName
	grid, block         [3]int64
}

// learnedOperation is an operation that a kernel ran in the eager trace.
type learnedOperation struct {
	operation roofline.Operation
	operator  string
	// tokens is the number of tokens in its step, or 0 if that is unknown.
	tokens float64
	// ambiguous is set if another operation with a different cost had the same key.
	ambiguous bool
}

// operationIndex holds the learned operations.
type operationIndex map[operationKey]*learnedOperation

// sameCostTolerance lets two operations count as one if they differ only by a bias, or by a norm's weights.
const sameCostTolerance = 0.02

// record stores an operation. If the key is taken, it keeps the first one, and marks it ambiguous if they differ.
func (x operationIndex) record(key operationKey, learned learnedOperation) {
	first := x[key]
	if first == nil {
		x[key] = &learned
		return
	}
	anyBatch := roofline.Batch{Tokens: 1, SequenceLength: 1}
	firstCost, _ := first.operation.Cost(anyBatch)
	cost, _ := learned.operation.Cost(anyBatch)
	bytesDiffer := math.Abs(firstCost.Bytes-cost.Bytes) > sameCostTolerance*firstCost.Bytes
	flopsDiffer := math.Abs(firstCost.FLOPs-cost.FLOPs) > sameCostTolerance*firstCost.FLOPs
	if learned.ambiguous || bytesDiffer || flopsDiffer {
		first.ambiguous = true
	}
}

// lookUp returns the operation for a key, or else for the key without its predecessor.
// It returns nil if there is none, or if it is ambiguous.
func (x operationIndex) lookUp(key operationKey) *learnedOperation {
	learned := x[key]
	if learned == nil {
		key.predecessor = nil
		learned = x[key]
	}
	if learned == nil || learned.ambiguous {
		return nil
	}
	return learned
}

func newEagerShapes() *eagerShapes {
	return &eagerShapes{
		byLaunch:       operationIndex{},
		perToken:       operationIndex{},
		observedLayers: map[string]*observedLayer{},
	}
}

// isEmpty reports whether no kernel with shapes has been seen.
func (e *eagerShapes) isEmpty() bool {
	return len(e.byLaunch) == 0 && len(e.perToken) == 0 && e.widestProjection.N == 0
}

// merge adds what was learned from another worker.
func (e *eagerShapes) merge(other *eagerShapes) {
	for key, learned := range other.byLaunch {
		e.byLaunch.record(key, *learned)
	}
	for key, learned := range other.perToken {
		e.perToken.record(key, *learned)
	}
	for _, layer := range other.observedLayers {
		e.countLayer(layer.Layer, layer.count)
	}
	e.keepIfWidest(other.widestProjection)
}

// learn records the projections of one window of the eager trace, and the operations of its kernels.
func (e *eagerShapes) learn(window *layerWindow) {
	e.learnLayer(window)
	match := window.matchLayer(nil, roofline.Projection{})
	spansTwoSteps := window.followsAttention && window.endsInAttention && window.previousGridTokens != window.gridTokens
	for i, call := range window.calls {
		stepIsUnclear := spansTwoSteps && call.batch.Tokens == 0
		if call.source != FromOperator || stepIsUnclear {
			continue
		}
		tokens := window.tokensOf(i, match, 0)
		learned := learnedOperation{operation: call.operation, operator: call.operator, tokens: tokens}
		forOneToken, scales := scaleToTokens(call.operation, tokens, 1)
		for _, predecessor := range []*kernelName{window.kernelBefore(i), nil} {
			if call.Grid[0] > 0 {
				e.byLaunch.record(operationKey{call.kernelName, predecessor, call.Grid, call.Block}, learned)
			}
			if scales {
				key := operationKey{kernel: call.kernelName, predecessor: predecessor}
				e.perToken.record(key, learnedOperation{operation: forOneToken, operator: call.operator})
			}
		}
	}
}

// scaleToTokens returns an operation on fromTokens tokens as it would be on toTokens tokens.
// It returns false if the operation's size does not follow from the number of tokens.
func scaleToTokens(operation roofline.Operation, fromTokens, toTokens float64) (roofline.Operation, bool) {
	switch scaled := operation.(type) {
	case roofline.VectorOp:
		hasRowsPerToken := fromTokens > 0 && toTokens > 0 && math.Mod(scaled.Rows, fromTokens) == 0
		scaled.Rows = scaled.Rows / fromTokens * toTokens
		return scaled, hasRowsPerToken
	case roofline.Attention:
		isPaged := scaled.Batch.QueryKeyPairs == 0
		scaled.Batch.Tokens = toTokens
		return scaled, isPaged
	}
	return nil, false
}

// learnLayer records the window's sequence of projections, if the window is a whole layer.
func (e *eagerShapes) learnLayer(window *layerWindow) {
	layer := roofline.Layer{HasExperts: window.hasExperts()}
	for _, i := range window.gemms {
		gemm, _ := window.calls[i].operation.(roofline.GEMM) // A GEMM without shapes keeps zero sizes.
		projection := roofline.Projection{Name: window.calls[i].operator, GEMM: gemm}
		layer.Projections = append(layer.Projections, projection)
		e.keepIfWidest(projection)
	}
	if !window.followsAttention || !window.endsInAttention || len(window.gemms) == 0 {
		return
	}
	layer.AttentionInputs = countAttentionInputs(window, layer.Projections)
	tokens := layer.Projections[len(layer.Projections)-1].M
	for n, projection := range layer.Projections {
		if projection.M == tokens && projection.BatchCount == 1 {
			layer.Projections[n].M = 0
		} else {
			layer.Projections[n] = roofline.Projection{} // Its rows are not the step's tokens, so it cannot be scaled.
		}
	}
	e.countLayer(layer, 1)
}

// countAttentionInputs returns how many of the window's last projections compute the queries, keys and values.
// Those have the same K, and only helper kernels run between them.
func countAttentionInputs(window *layerWindow, projections []roofline.Projection) (count int) {
	isNotHelper := func(call kernelCall) bool { return call.LayerOp != kernelclass.OpHelper }
	last := len(projections) - 1
	for n := last; n > 0 && projections[n].K == projections[last].K; n-- {
		count++
		sincePreviousGEMM := window.calls[window.gemms[n-1]+1 : window.gemms[n]]
		if slices.ContainsFunc(sincePreviousGEMM, isNotHelper) {
			break
		}
	}
	return count
}

// keepIfWidest makes a projection the widestProjection, if it is wider than all before it.
func (e *eagerShapes) keepIfWidest(projection roofline.Projection) {
	if projection.N > e.widestProjection.N {
		e.widestProjection = projection
	}
}

// countLayer records that a layer was seen so many more times.
func (e *eagerShapes) countLayer(layer roofline.Layer, count int) {
	key := fmt.Sprintf("%#v", layer)
	if e.observedLayers[key] == nil {
		e.observedLayers[key] = &observedLayer{Layer: layer}
	}
	e.observedLayers[key].count += count
}

// chooseLayers ends the learning. It keeps the most common layer of each length, unless that is only a more common
// layer with the output head in it. The output head is the widest projection, unless a kept layer has one as wide.
func (e *eagerShapes) chooseLayers() {
	mostCommonFirst := func(a, b string) int {
		return cmp.Or(cmp.Compare(e.observedLayers[b].count, e.observedLayers[a].count), cmp.Compare(a, b))
	}
	isWidest := func(projection roofline.Projection) bool { return projection.N == e.widestProjection.N }
	e.lmHead = e.widestProjection
	for _, key := range slices.SortedFunc(maps.Keys(e.observedLayers), mostCommonFirst) {
		layer := e.observedLayers[key].Layer
		explainsLayer := func(kept roofline.Layer) bool {
			extra := len(layer.Projections) - len(kept.Projections)
			return kept.HasExperts == layer.HasExperts && (extra == 0 || extra == 1)
		}
		if slices.ContainsFunc(e.layers, explainsLayer) {
			continue
		}
		e.layers = append(e.layers, layer)
		if slices.ContainsFunc(layer.Projections, isWidest) {
			e.lmHead = roofline.Projection{}
		}
	}
}

// assignShapes gives an operation to each call in the window that has none and that the eager trace explains.
// It only reads what was learned, so several workers may call it at once.
func (e *eagerShapes) assignShapes(window *layerWindow, defaultTokens float64) {
	match := window.matchLayer(e.layers, e.lmHead)
	window.assignProjections(match, FromEagerTrace, defaultTokens)
	for i, call := range window.calls {
		tokens := window.tokensOf(i, match, defaultTokens)
		predecessor := window.kernelBefore(i)

		// The tokens must agree too, where both are known, because a persistent kernel has one grid at every size.
		learned := e.byLaunch.lookUp(operationKey{call.kernelName, predecessor, call.Grid, call.Block})
		if learned != nil && (learned.tokens == tokens || learned.tokens == 0 || tokens == 0) {
			window.assign(i, learned.operation, FromEagerTrace, learned.operator)
			continue
		}
		learned = e.perToken.lookUp(operationKey{kernel: call.kernelName, predecessor: predecessor})
		if learned == nil {
			continue
		}
		if operation, scales := scaleToTokens(learned.operation, 1, tokens); scales {
			window.assign(i, operation, FromEagerTrace, learned.operator)
		}
	}
}
