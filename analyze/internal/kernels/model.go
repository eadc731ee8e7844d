package kernels

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// modelLender sizes one worker's kernels from a model's configuration.
type modelLender struct {
	shard   roofline.Shard
	layers  []roofline.Layer
	assumed float64 // tokens

	// layer counts attentions since the step began. It is -1 until a beginning has been seen.
	layer int
	load  *roofline.Load
	// depths counts the finished passes by their number of layers.
	depths map[int]int
}

func newModelLender(shard roofline.Shard, tokens float64) *modelLender {
	return &modelLender{shard: shard, layers: shard.Layers(), assumed: tokens, layer: -1, depths: map[int]int{}}
}

func (m *modelLender) lend(w *window) {
	p := w.place(m.layers, m.shard.Head())
	w.lendProducts(p, fromModel, m.assumed)
	m.lendExperts(w, p)
	m.lendAttention(w, p)
	if p.projections == nil {
		return
	}
	dense := !w.hasExperts()
	for i, c := range w.calls[:p.turn] { // later norms are of queries and keys
		switch tokens := w.tokens(i, p, m.assumed); {
		case tokens == 0:
		case c.LayerOp == kernelclass.OpNorm:
			w.lend(i, m.shard.Norm(tokens), fromModel, "norm")
		case c.LayerOp == kernelclass.OpActivation && dense:
			w.lend(i, m.shard.Activation(tokens), fromModel, "activation")
		}
	}
}

func (m *modelLender) lendExperts(w *window, p placement) {
	kernels := w.withRole(kernelclass.OpExpertGEMM)
	if len(kernels) == 0 || !w.opened {
		return
	}
	if tokens := w.tokens(kernels[0], p, m.assumed); tokens > 0 {
		for n, operation := range m.shard.Experts(len(kernels), tokens) {
			w.lend(kernels[n], operation, fromModel, "experts")
		}
	}
}

func (m *modelLender) lendAttention(w *window, p placement) {
	kernels := w.withRole(kernelclass.OpAttention)
	if len(kernels) == 0 {
		return
	}
	c := &w.calls[kernels[0]]
	if p.head >= 0 || c.inStep && c.load != m.load {
		m.depths[m.layer+1]++
		m.layer = 0
	} else if m.layer >= 0 {
		m.layer++
	}
	m.load = c.load
	window, known := m.window()
	switch own, hasOwn := c.operation.(roofline.Attention); {
	case !known || len(kernels) > 1: // two kernels share a mixed step in unknown parts
	case hasOwn:
		own.Window = window
		c.operation = own
	case !m.shard.Latent:
		w.lend(kernels[0], m.shard.Attention(window, w.tokens(kernels[0], p, m.assumed)), fromModel, "attention")
	}
}

// otherDepth returns how many layers the passes have, if that cannot be the model's number; or else 0.
func (m *modelLender) otherDepth(holdsAllLayers bool) int {
	usual := 0
	for _, depth := range slices.Sorted(maps.Keys(m.depths)) {
		if depth*m.depths[depth] >= usual*m.depths[usual] { // by layers, since drafts are many but shallow
			usual = depth
		}
	}
	if usual == 0 { // the last pass may be cut short
		usual, holdsAllLayers = m.layer+1, false
	}
	const mostDraftLayers = 4
	want := m.shard.Depth
	if want > 0 && (usual > want+mostDraftLayers && usual%want != 0 || usual < want && holdsAllLayers) {
		return usual
	}
	return 0
}

func (m *modelLender) window() (window float64, known bool) {
	windows := m.shard.Windows
	switch {
	case len(windows) == 0:
		return 0, true
	case m.layer >= 0:
		return windows[m.layer%len(windows)], true
	}
	return windows[0], slices.Min(windows) == slices.Max(windows)
}

// tensorRanks infers how many ranks share each of a worker's layers, from the workers that hold the same copy of the model.
func tensorRanks(worker trace.Worker, all []trace.Worker) int {
	seen := map[string]int{}
	for _, other := range all {
		if other.Role == worker.Role && other.Replica == worker.Replica {
			for kind, rank := range other.Ranks {
				seen[kind] = max(seen[kind], rank+1)
			}
		}
	}
	others := cmp.Or(seen["pp"], 1) * cmp.Or(seen["dp"], 1)
	return max(seen["tp"], int(worker.WorldSize.Or(0))/max(others, 1), 1)
}
