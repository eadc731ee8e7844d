package kernels

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// maxWindowCalls is far more kernels than any layer has. It bounds memory in a trace that has no attention.
const maxWindowCalls = 4096

// layerWindow holds one worker's kernels from just after one layer's attention to the next layer's attention.
// A kernel in a CUDA graph has no operator, but its position between two attentions tells what it is.
type layerWindow struct {
	calls []kernelCall
	// gemms has the indexes in calls of the GEMMs.
	gemms []int
	// followsAttention and endsInAttention are false only at the edges of a capture, or if the window overflows.
	followsAttention, endsInAttention bool
	// gridTokens is the number of tokens that a kernel's grid gave in this window, or 0.
	gridTokens float64

	// These describe the previous window.
	previousGridTokens float64
	previousGEMMCount  int
	previousKernel     *kernelName

	// onComplete is called when the window has all its calls, before they are counted.
	onComplete func(*layerWindow)
}

// add appends a call. The first GEMM after an attention begins the next window.
func (w *layerWindow) add(call kernelCall) {
	beginsNextWindow := w.endsInAttention && call.LayerOp == kernelclass.OpGEMM
	if beginsNextWindow || len(w.calls) == maxWindowCalls {
		w.flush()
	}
	switch {
	case call.LayerOp == kernelclass.OpGEMM:
		w.gemms = append(w.gemms, len(w.calls))
	case call.LayerOp == kernelclass.OpAttention:
		w.endsInAttention = true
	case call.BlockPerToken && call.Grid[0] > 0:
		w.gridTokens = float64(call.Grid[0])
	}
	w.calls = append(w.calls, call)
}

// flush passes the window to onComplete, counts its calls at their call sites, and begins the next window.
func (w *layerWindow) flush() {
	if len(w.calls) == 0 {
		return
	}
	w.onComplete(w)
	for i := range w.calls {
		call := &w.calls[i]
		call.addCall(call)
	}
	*w = layerWindow{
		calls:              w.calls[:0],
		gemms:              w.gemms[:0],
		followsAttention:   w.endsInAttention,
		previousGridTokens: w.gridTokens,
		previousGEMMCount:  len(w.gemms),
		previousKernel:     w.calls[len(w.calls)-1].kernelName,
		onComplete:         w.onComplete,
	}
}

// kernelBefore returns the kernel that ran just before the i-th call, or nil if there was none.
func (w *layerWindow) kernelBefore(i int) *kernelName {
	if i == 0 {
		return w.previousKernel
	}
	return w.calls[i-1].kernelName
}

// callsOf returns the indexes of the calls that run the given layer operation.
func (w *layerWindow) callsOf(op kernelclass.LayerOp) (indexes []int) {
	for i := range w.calls {
		if w.calls[i].LayerOp == op {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// hasExperts reports whether the window runs the experts of an MoE layer.
func (w *layerWindow) hasExperts() bool {
	return slices.ContainsFunc(w.calls, func(call kernelCall) bool { return call.LayerOp == kernelclass.OpExpertGEMM })
}

// noLMHead is the value of layerMatch.lmHead for a window inside a step.
const noLMHead = -1

// layerMatch says which projection of the model each GEMM in a window is.
type layerMatch struct {
	// projections has one entry for each GEMM. It is nil if the GEMMs fit no layer.
	projections []roofline.Projection
	// nextLayerStart is the index of the first call of the next layer, which may be in the next step.
	nextLayerStart int
	// lmHead is the index of the output head among the GEMMs, or noLMHead.
	lmHead int
}

// matchLayer matches the window's GEMMs to the first of the layers that has as many projections.
// Failing that, it allows for the output head, which is one more GEMM in a window that spans two steps.
func (w *layerWindow) matchLayer(layers []roofline.Layer, lmHead roofline.Projection) layerMatch {
	if match, found := w.matchWithExtra(layers, nil); found {
		return match
	}
	if w.followsAttention {
		if match, found := w.matchWithExtra(layers, []roofline.Projection{lmHead}); found {
			return match
		}
	}
	unmatched := layerMatch{nextLayerStart: len(w.calls), lmHead: noLMHead}
	if w.endsInAttention {
		// The last GEMM before an attention belongs to that attention's layer.
		unmatched.nextLayerStart = 0
		if len(w.gemms) > 0 {
			unmatched.nextLayerStart = w.gemms[len(w.gemms)-1]
		}
	}
	return unmatched
}

// matchWithExtra finds the first layer that accounts for all the window's GEMMs, when lmHead runs between the end
// of that layer and the beginning of the next. lmHead has one projection, or none.
func (w *layerWindow) matchWithExtra(layers []roofline.Layer, lmHead []roofline.Projection) (layerMatch, bool) {
	hasExperts := w.hasExperts()
	for _, layer := range layers {
		ending, beginning, possible := w.visibleProjections(layer)
		expertsDisagree := w.followsAttention && layer.HasExperts != hasExperts
		if !possible || expertsDisagree || len(ending)+len(lmHead)+len(beginning) != len(w.gemms) {
			continue
		}
		match := layerMatch{
			projections:    slices.Concat(ending, lmHead, beginning),
			nextLayerStart: len(w.calls),
			lmHead:         noLMHead,
		}
		if len(lmHead) > 0 {
			match.lmHead = len(ending)
		}
		if len(beginning) > 0 {
			match.nextLayerStart = w.gemms[len(w.gemms)-len(beginning)]
		}
		return match, true
	}
	return layerMatch{}, false
}

// visibleProjections returns the projections that the window would hold if it were such a layer: those that end one
// layer, and those that begin the next. At the edges of a capture it holds only one of the two groups.
func (w *layerWindow) visibleProjections(
	layer roofline.Layer,
) (ending, beginning []roofline.Projection, possible bool) {
	split := len(layer.Projections) - layer.AttentionInputs
	ending, beginning = layer.Projections[:split], layer.Projections[split:]
	switch {
	case !w.followsAttention:
		return nil, beginning, w.endsInAttention
	case !w.endsInAttention:
		// So few GEMMs could also be the start of a longer layer, so the previous window must have had this one.
		return ending, nil, len(layer.Projections) == w.previousGEMMCount
	}
	return ending, beginning, true
}

// tokensOf returns how many tokens the i-th call worked on. It takes that from the call's step, or else from the grid
// of a kernel in the same layer, or else returns defaultTokens.
func (w *layerWindow) tokensOf(i int, match layerMatch, defaultTokens float64) float64 {
	call := &w.calls[i]
	isNormOfNextStep := match.lmHead != noLMHead && i > w.gemms[match.lmHead] && call.LayerOp == kernelclass.OpNorm
	gridTokens := w.previousGridTokens
	if i >= match.nextLayerStart || call.BlockPerToken || isNormOfNextStep {
		gridTokens = w.gridTokens
	}
	return cmp.Or(call.batch.Tokens, gridTokens, defaultTokens)
}

// assign gives the i-th call an operation, unless it already has one.
func (w *layerWindow) assign(i int, operation roofline.Operation, source ShapeSource, name string) {
	if call := &w.calls[i]; call.operation == nil {
		call.shapedOperation = shapedOperation{operation, source, name}
	}
}

// assignProjections gives each matched GEMM its projection, if the sizes and the number of tokens are known.
func (w *layerWindow) assignProjections(match layerMatch, source ShapeSource, defaultTokens float64) {
	for n, projection := range match.projections {
		i := w.gemms[n]
		projection.M = w.tokensOf(i, match, defaultTokens)
		if n == match.lmHead {
			projection.M = w.calls[i].batch.Requests // Only the last token of each request gets logits.
		}
		if projection.N > 0 && projection.M > 0 {
			w.assign(i, projection.GEMM, source, projection.Name)
		}
	}
}
