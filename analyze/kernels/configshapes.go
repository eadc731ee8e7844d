package kernels

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// unknownLayer is the value of configSizer.layer until the start of a step has been seen.
const unknownLayer = -1

// configSizer gives one worker's kernels their shapes from a model config.
type configSizer struct {
	shard         roofline.Shard
	tensorRanks   int
	layers        []roofline.Layer
	defaultTokens float64

	// layer is the index in its step of the latest attention, and batch is that step's batch.
	layer int
	batch *roofline.Batch
	// passesByDepth counts the finished forward passes by their number of layers.
	passesByDepth map[int]int
}

func newConfigSizer(shard roofline.Shard, tensorRanks, defaultTokens int) *configSizer {
	return &configSizer{
		shard:         shard,
		tensorRanks:   tensorRanks,
		layers:        shard.Layers(),
		defaultTokens: float64(defaultTokens),
		layer:         unknownLayer,
		passesByDepth: map[int]int{},
	}
}

// assignShapes gives an operation to each call in the window that has none and that the config explains.
func (s *configSizer) assignShapes(window *layerWindow) {
	match := window.matchLayer(s.layers, s.shard.LMHead())
	window.assignProjections(match, FromModelConfig, s.defaultTokens)
	s.assignExperts(window, match)
	s.assignAttention(window, match)
	if match.projections != nil {
		s.assignNormsAndActivations(window, match)
	}
}

// assignNormsAndActivations sizes the norms over the hidden states, and the activation of a dense MLP.
func (s *configSizer) assignNormsAndActivations(window *layerWindow, match layerMatch) {
	isDense := !window.hasExperts()
	// Any norms after the start of the next layer are of queries and keys, which have other sizes.
	for i, call := range window.calls[:match.nextLayerStart] {
		tokens := window.tokensOf(i, match, s.defaultTokens)
		if tokens == 0 {
			continue
		}
		if call.LayerOp == kernelclass.OpNorm {
			window.assign(i, s.shard.Norm(tokens), FromModelConfig, "norm")
		} else if call.LayerOp == kernelclass.OpActivation && isDense {
			window.assign(i, s.shard.Activation(tokens), FromModelConfig, "activation")
		}
	}
}

// assignExperts sizes the experts' GEMMs, if the window holds all of a layer's.
func (s *configSizer) assignExperts(window *layerWindow, match layerMatch) {
	calls := window.callsOf(kernelclass.OpExpertGEMM)
	if len(calls) == 0 || !window.followsAttention {
		return
	}
	tokens := window.tokensOf(calls[0], match, s.defaultTokens)
	if tokens == 0 {
		return
	}
	for n, operation := range s.shard.ExpertGEMMs(len(calls), tokens) {
		window.assign(calls[n], operation, FromModelConfig, "experts")
	}
}

// assignAttention sizes the window's attention. If that has shapes already, it only adds the layer's sliding window.
func (s *configSizer) assignAttention(window *layerWindow, match layerMatch) {
	calls := window.callsOf(kernelclass.OpAttention)
	if len(calls) == 0 {
		return
	}
	call := &window.calls[calls[0]]
	s.advanceLayer(call, match)
	slidingWindow, known := s.slidingWindow()
	// In a mixed step, two kernels may share the attention in unknown parts.
	if !known || len(calls) > 1 {
		return
	}
	if attention, hasShapes := call.operation.(roofline.Attention); hasShapes {
		attention.SlidingWindow = slidingWindow
		call.operation = attention
	} else if !s.shard.Config.LatentAttention {
		tokens := window.tokensOf(calls[0], match, s.defaultTokens)
		window.assign(calls[0], s.shard.Attention(slidingWindow, tokens), FromModelConfig, "attention")
	}
}

// advanceLayer moves the count of layers on to the given attention call, and restarts it if the call begins a step.
func (s *configSizer) advanceLayer(attention *kernelCall, match layerMatch) {
	beginsStep := match.lmHead != noLMHead || attention.inStep && attention.batch != s.batch
	if beginsStep {
		s.passesByDepth[s.layer+1]++
		s.layer = 0
	} else if s.layer != unknownLayer {
		s.layer++
	}
	s.batch = attention.batch
}

// slidingWindow returns the sliding window of the current layer, or 0 if it has full attention.
// It returns false if layers differ and the current layer's index is not known.
func (s *configSizer) slidingWindow() (tokens float64, known bool) {
	windows := s.shard.Config.SlidingWindows
	switch {
	case len(windows) == 0:
		return 0, true
	case s.layer != unknownLayer:
		return float64(windows[s.layer%len(windows)]), true
	}
	return float64(windows[0]), slices.Min(windows) == slices.Max(windows)
}

// maxDraftLayers is how many layers speculative decoding may add to a step.
const maxDraftLayers = 4

// mismatchedLayers returns the number of layers in the worker's passes if the config cannot explain it, or else 0.
// holdsAllLayers is false in a pipeline, where a worker runs fewer layers than the model has.
func (s *configSizer) mismatchedLayers(holdsAllLayers bool) int {
	// The usual depth is the one with the most layers in all, because draft passes are many but shallow.
	usual := 0
	for _, depth := range slices.Sorted(maps.Keys(s.passesByDepth)) {
		if depth*s.passesByDepth[depth] >= usual*s.passesByDepth[usual] {
			usual = depth
		}
	}
	if usual == 0 {
		// No pass was seen from start to end, and the capture may have cut the last one short.
		usual = s.layer + 1
		holdsAllLayers = false
	}
	expected := s.shard.Config.Layers
	if expected == 0 {
		return 0
	}
	tooMany := usual > expected+maxDraftLayers && usual%expected != 0
	tooFew := usual < expected && holdsAllLayers
	if tooMany || tooFew {
		return usual
	}
	return 0
}

// inferTensorRanks returns a worker's tensor-parallel size, from the ranks of the workers in the same replica.
func inferTensorRanks(worker trace.Worker, all []trace.Worker) int {
	sizes := map[string]int{}
	for _, other := range all {
		if other.Role == worker.Role && other.Replica == worker.Replica {
			for parallelism, rank := range other.Ranks {
				sizes[parallelism] = max(sizes[parallelism], rank+1)
			}
		}
	}
	tensorGroups := max(cmp.Or(sizes["pp"], 1)*cmp.Or(sizes["dp"], 1), 1)
	return max(sizes["tp"], int(worker.WorldSize.Or(0))/tensorGroups, 1)
}
