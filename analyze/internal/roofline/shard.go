package roofline

import "math"

// Shard is one rank's part of a model under tensor parallelism. Its products have no rows yet.
type Shard struct {
	*Model
	Ranks float64
}

// Projection is a product with the name that a person knows it by. Its zero value is one of unknown sizes.
type Projection struct {
	Name string
	Product
}

// Layer lists the products from one layer's attention to the next one's, in the order in which they run.
type Layer struct {
	Projections []Projection
	// Leading is how many of the last ones lead into attention.
	Leading    int
	HasExperts bool
}

func (s Shard) product(k, n float64, weights Element) Product {
	input := s.activations
	if weights.Arithmetic != input.Arithmetic {
		input = weights
	}
	return Product{Batch: 1, K: k, N: n, Input: input, Weight: weights, Into: s.activations}
}

func (s Shard) part(size float64) float64 { return math.Ceil(size / s.Ranks) }

// Layers returns the ways in which engines run the model's layers, the usual ones first.
func (s Shard) Layers() []Layer {
	if s.Latent {
		return nil
	}
	attention := func(name string, k, n float64) Projection {
		return Projection{name, s.product(k, n, s.attentionWeights)}
	}
	mlp := func(name string, k, n float64) Projection { return Projection{name, s.product(k, n, s.mlpWeights)} }
	q, kv, inner := s.part(s.heads)*s.headWidth, s.part(s.kvHeads)*s.headWidth, s.part(s.mlp)
	out, qkv, down := attention(
		"o_proj",
		q,
		s.hidden,
	), attention(
		"qkv_proj",
		s.hidden,
		q+2*kv,
	), mlp(
		"down_proj",
		inner,
		s.hidden,
	)
	var layers []Layer
	if s.experts > 0 {
		router := Projection{"router", s.product(s.hidden, s.experts, s.activations)}
		// Routing may be fused, and engines run a shared expert's products in different orders.
		for _, between := range [][]Projection{{router}, {}, {{}, {}, {}}, {{}, {}, {}, {}}} {
			layers = append(layers, Layer{append(append([]Projection{out}, between...), qkv), 1, true})
		}
	}
	if inner == 0 {
		return layers
	}
	return append(layers,
		Layer{[]Projection{out, mlp("gate_up_proj", s.hidden, 2*inner), down, qkv}, 1, false},
		Layer{[]Projection{
			out, mlp("gate_proj", s.hidden, inner), mlp("up_proj", s.hidden, inner), down,
			attention("q_proj", s.hidden, q), attention("k_proj", s.hidden, kv), attention("v_proj", s.hidden, kv),
		}, 3, false})
}

// Head is the product that gives logits.
func (s Shard) Head() Projection {
	if s.vocabulary == 0 {
		return Projection{}
	}
	return Projection{"lm_head", s.product(s.hidden, s.part(s.vocabulary), s.activations)}
}

// Attention is that of a layer with the given window.
func (s Shard) Attention(window, tokens float64) Attention {
	return Attention{
		Heads: s.part(s.heads), KVHeads: s.part(s.kvHeads), Width: s.headWidth, ValueWidth: s.headWidth,
		Query: s.activations, Cache: s.activations, Window: window, Lengths: Load{Tokens: tokens},
	}
}

// Experts returns the experts' products as so many kernels run them: one each, or one for both.
// A rank does the same work whether experts are split or dealt out whole.
func (s Shard) Experts(kernels int, tokens float64) (operations []Experts) {
	inner := s.part(s.expertMLP)
	var sizes [][2]float64
	switch {
	case s.experts == 0:
	case kernels == 1:
		sizes = [][2]float64{{s.hidden, 3 * inner}}
	case kernels == 2:
		sizes = [][2]float64{{s.hidden, 2 * inner}, {inner, s.hidden}}
	}
	for _, size := range sizes {
		p := s.product(size[0], size[1], s.expertWeights)
		p.M = tokens
		operations = append(operations, Experts{p, s.experts, s.chosen})
	}
	return operations
}

// Norm is the normalisation between blocks, which also reads and writes the residual.
func (s Shard) Norm(tokens float64) Pass {
	t := tensor{[]float64{tokens, s.hidden}, s.activations}
	return passOver(t, rmsNormFLOPs, 4*t.bytes())
}

// Activation is the gated unit of a dense layer.
func (s Shard) Activation(tokens float64) Pass {
	t := tensor{[]float64{tokens, 2 * s.part(s.mlp)}, s.activations}
	return passOver(t, 1, 1.5*t.bytes())
}
