package roofline

import (
	"fmt"
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/modelconfig"
)

// Shard is the part of a model that one rank holds under tensor parallelism.
// It gives the operations that the rank runs, for kernels whose shapes the trace lacks.
type Shard struct {
	Config      *modelconfig.Config
	tensorRanks float64
	hiddenSize  float64

	activations                                 DType
	attentionWeights, mlpWeights, expertWeights DType
}

// NewShard returns one rank's part of a model whose layers are split over the given number of ranks.
func NewShard(config *modelconfig.Config, tensorRanks int) Shard {
	s := Shard{Config: config, tensorRanks: float64(tensorRanks), hiddenSize: float64(config.HiddenSize)}
	s.activations = bfloat16Type // Engines also serve a float32 checkpoint in 16 bits.
	if config.DType == "float16" {
		s.activations = float16Type
	}
	s.expertWeights = weightType(config.Quantization, s.activations)
	s.attentionWeights = weightType(config.Quantization, s.activations, "self_attn", "o_proj")
	s.mlpWeights = weightType(config.Quantization, s.activations, ".mlp")
	return s
}

// mxfp4Bits is the width of an MXFP4 weight with its share of the scale: 32 weights share one 8-bit scale.
const mxfp4Bits = 4.25

// weightType returns the type of the weights in the modules whose names end in one of the suffixes.
// Its arithmetic is that of the activations, unless the scheme quantizes those too.
func weightType(quantization *modelconfig.Quantization, activations DType, moduleSuffixes ...string) DType {
	if quantization == nil || quantization.Skips(moduleSuffixes...) {
		return activations
	}
	switch quantization.Scheme {
	case modelconfig.FP4:
		return float4Type
	case modelconfig.FP8:
		return float8Type
	case modelconfig.INT8:
		return int8Type
	case modelconfig.MXFP4:
		return DType{"mxfp4", mxfp4Bits / 8, activations.Arithmetic}
	}
	return DType{fmt.Sprintf("%g-bit", quantization.WeightBits), quantization.WeightBits / 8, activations.Arithmetic}
}

// Projection is one of a model's linear layers, such as qkv_proj. Its M is 0, because that depends on the step.
// The zero value is a projection of unknown sizes.
type Projection struct {
	Name string
	GEMM
}

// Layer lists the projections that run from one layer's attention to the next layer's attention, in order.
type Layer struct {
	Projections []Projection
	// AttentionInputs is how many of the last projections compute the next layer's queries, keys and values.
	AttentionInputs int
	HasExperts      bool
}

// gemm returns a GEMM with K×N weights of the given type, and no rows yet.
func (s Shard) gemm(k, n float64, weights DType) GEMM {
	input := s.activations
	if weights.Arithmetic != input.Arithmetic {
		input = weights // The input is quantized to match the weights.
	}
	return GEMM{BatchCount: 1, K: k, N: n, Input: input, Weight: weights, Output: s.activations}
}

// perRank returns one rank's share of a size that tensor parallelism splits, rounded up.
func (s Shard) perRank(size int) float64 { return math.Ceil(float64(size) / s.tensorRanks) }

// Layers returns the sequences of projections with which engines run the model's layers, the most common first.
// It returns nil for latent attention, whose projections differ from engine to engine.
func (s Shard) Layers() []Layer {
	if s.Config.LatentAttention {
		return nil
	}
	querySize := s.perRank(s.Config.AttentionHeads) * float64(s.Config.HeadDim)
	kvSize := s.perRank(s.Config.KVHeads) * float64(s.Config.HeadDim)
	attentionInput := func(name string, size float64) Projection {
		return Projection{name, s.gemm(s.hiddenSize, size, s.attentionWeights)}
	}
	qkv := attentionInput("qkv_proj", querySize+2*kvSize)
	output := Projection{"o_proj", s.gemm(querySize, s.hiddenSize, s.attentionWeights)}
	layers := s.expertLayers(output, qkv)

	innerSize := s.perRank(s.Config.IntermediateSize)
	if innerSize == 0 {
		return layers
	}
	mlpInput := func(name string, size float64) Projection {
		return Projection{name, s.gemm(s.hiddenSize, size, s.mlpWeights)}
	}
	down := Projection{"down_proj", s.gemm(innerSize, s.hiddenSize, s.mlpWeights)}
	fused := []Projection{output, mlpInput("gate_up_proj", 2*innerSize), down, qkv}
	separate := []Projection{
		output, mlpInput("gate_proj", innerSize), mlpInput("up_proj", innerSize), down,
		attentionInput("q_proj", querySize), attentionInput("k_proj", kvSize), attentionInput("v_proj", kvSize),
	}
	return append(layers,
		Layer{Projections: fused, AttentionInputs: 1},
		Layer{Projections: separate, AttentionInputs: 3},
	)
}

// expertLayers returns the sequences of projections in a layer with experts, or nil for a dense model.
// Each sequence begins with the attention's output projection and ends with the next layer's qkv projection.
func (s Shard) expertLayers(output, qkv Projection) (layers []Layer) {
	if s.Config.Experts == 0 {
		return nil
	}
	router := Projection{"router", s.gemm(s.hiddenSize, float64(s.Config.Experts), s.activations)}
	// The router may be fused into another kernel. A shared expert adds two or three projections, which engines
	// run in different orders, so those and the router get no sizes.
	for _, middle := range [][]Projection{{router}, nil, make([]Projection, 3), make([]Projection, 4)} {
		projections := slices.Concat([]Projection{output}, middle, []Projection{qkv})
		layers = append(layers, Layer{Projections: projections, AttentionInputs: 1, HasExperts: true})
	}
	return layers
}

// LMHead returns the projection that computes the logits. It has no sizes if the config gives no vocabulary size.
func (s Shard) LMHead() Projection {
	if s.Config.VocabularySize == 0 {
		return Projection{}
	}
	return Projection{"lm_head", s.gemm(s.hiddenSize, s.perRank(s.Config.VocabularySize), s.activations)}
}

// Attention returns the attention over so many tokens in a layer with the given sliding window, which may be 0.
func (s Shard) Attention(slidingWindow, tokens float64) Attention {
	return Attention{
		Heads:         s.perRank(s.Config.AttentionHeads),
		KVHeads:       s.perRank(s.Config.KVHeads),
		HeadDim:       float64(s.Config.HeadDim),
		ValueHeadDim:  float64(s.Config.HeadDim),
		Query:         s.activations,
		KVCache:       s.activations,
		SlidingWindow: slidingWindow,
		Batch:         Batch{Tokens: tokens},
	}
}

// ExpertGEMMs returns the operation of each kernel in a layer whose experts run as so many kernels. One kernel runs
// the gate, up and down projections together, and two kernels run the down projection apart. For any other number
// it returns nil. A rank does the same work whether each expert is split over the ranks or held whole by one.
func (s Shard) ExpertGEMMs(kernels int, tokens float64) []ExpertGEMM {
	if s.Config.Experts == 0 {
		return nil
	}
	expertGEMM := func(k, n float64) ExpertGEMM {
		gemm := s.gemm(k, n, s.expertWeights)
		gemm.M = tokens
		return ExpertGEMM{gemm, float64(s.Config.Experts), float64(s.Config.ExpertsPerToken)}
	}
	innerSize := s.perRank(s.Config.ExpertIntermediateSize)
	switch kernels {
	case 1:
		return []ExpertGEMM{expertGEMM(s.hiddenSize, 3*innerSize)}
	case 2:
		return []ExpertGEMM{expertGEMM(s.hiddenSize, 2*innerSize), expertGEMM(innerSize, s.hiddenSize)}
	}
	return nil
}

// Norm returns the RMS norm before an attention or an MLP, which also reads and writes the residual.
func (s Shard) Norm(tokens float64) VectorOp {
	input := tensor{[]float64{tokens, s.hiddenSize}, s.activations}
	return newVectorOp(input, rmsNormFLOPs, residualNormTensors*input.bytes())
}

// Activation returns the gated activation of a dense MLP. It reads the gate and up projections' outputs,
// and writes half as much.
func (s Shard) Activation(tokens float64) VectorOp {
	input := tensor{[]float64{tokens, 2 * s.perRank(s.Config.IntermediateSize)}, s.activations}
	return newVectorOp(input, 1, input.bytes()+input.bytes()/2)
}
