package roofline

import (
	"fmt"
	"math"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
)

// GEMM multiplies an M×K input by a K×N matrix of weights. A batched GEMM does that BatchCount times.
type GEMM struct {
	BatchCount, M, K, N   float64
	Input, Weight, Output DType
	// BiasBytes is the size of the tensor that is added to the result, or 0.
	BiasBytes float64
}

// Cost counts one multiplication and one addition for each term, and each of the three matrices once.
func (g GEMM) Cost(Batch) (Cost, bool) {
	matrixBytes := g.M*g.K*g.Input.Size + g.K*g.N*g.Weight.Size + g.M*g.N*g.Output.Size
	return Cost{FLOPs: 2 * g.BatchCount * g.M * g.K * g.N, Bytes: g.BatchCount*matrixBytes + g.BiasBytes}, true
}

// Precision returns the precision of the input, because narrower weights are widened to it.
func (g GEMM) Precision() hardware.Precision { return g.Input.Arithmetic }

// String describes the sizes as in "2×3 by 3×5 bf16".
func (g GEMM) String() string {
	text := fmt.Sprintf("%s by %s %s", formatShape(g.M, g.K), formatShape(g.K, g.N), g.Weight.Name)
	if g.BatchCount != 1 {
		return fmt.Sprintf("%.0f × %s", g.BatchCount, text)
	}
	return text
}

// ExpertGEMM is a GEMM in a mixture of experts. Each of its M tokens goes through the weights of several experts.
type ExpertGEMM struct {
	GEMM
	Experts, ExpertsPerToken float64
}

// Cost assumes that tokens are routed uniformly at random, which decides how many experts' weights are read.
func (e ExpertGEMM) Cost(batch Batch) (Cost, bool) {
	activeExperts := e.Experts * (1 - math.Pow(1-e.ExpertsPerToken/e.Experts, e.M))
	batched := e.GEMM
	batched.BatchCount = activeExperts
	batched.M = e.M * e.ExpertsPerToken / activeExperts
	return batched.Cost(batch)
}

// String describes the sizes as in "2×3 by 3×5 bf16, 2 of 8 experts".
func (e ExpertGEMM) String() string {
	return fmt.Sprintf("%s, %.0f of %.0f experts", e.GEMM, e.ExpertsPerToken, e.Experts)
}

// Attention is scaled dot-product attention.
type Attention struct {
	Heads, KVHeads, HeadDim, ValueHeadDim float64
	Query, KVCache                        DType
	// Batch is what the operator's shapes give. With a paged KV cache that is only Tokens,
	// and the step must give the rest.
	Batch Batch
	// SlidingWindow is the most keys that one query sees, or 0 if there is no limit.
	SlidingWindow float64
	// Backward is set for the backward pass of training.
	Backward bool
}

// The backward pass of attention has five GEMMs where the forward pass has two, and a gradient for each tensor.
const (
	backwardFLOPsRatio = 2.5
	backwardBytesRatio = 2
)

// Cost counts the two GEMMs of attention: queries with keys, and scores with values.
// It returns false if neither the shapes nor the step's batch give the lengths of the sequences.
func (a Attention) Cost(batch Batch) (Cost, bool) {
	if a.Batch.QueryKeyPairs > 0 {
		batch = a.Batch
	}
	batch = batch.Or(a.Batch).withEstimatedKeys()
	if batch.QueryKeyPairs == 0 {
		return Cost{}, false
	}
	if a.SlidingWindow > 0 {
		batch.QueryKeyPairs = min(batch.QueryKeyPairs, batch.Tokens*a.SlidingWindow)
		batch.Keys = min(batch.Keys, batch.Tokens+batch.Requests*(a.SlidingWindow-1))
	}
	bothDims := a.HeadDim + a.ValueHeadDim
	cost := Cost{
		FLOPs: 2 * batch.QueryKeyPairs * a.Heads * bothDims,
		Bytes: batch.Tokens*a.Heads*bothDims*a.Query.Size + batch.Keys*a.KVHeads*bothDims*a.KVCache.Size,
	}
	if a.Backward {
		cost.FLOPs *= backwardFLOPsRatio
		cost.Bytes *= backwardBytesRatio
	}
	return cost, true
}

// Precision returns the precision of the queries.
func (a Attention) Precision() hardware.Precision { return a.Query.Arithmetic }

// String describes the sizes as in "2×16 tokens, 32:8 heads of 128 bf16".
func (a Attention) String() string {
	text := fmt.Sprintf("%.0f:%.0f heads of %.0f %s", a.Heads, a.KVHeads, a.HeadDim, a.KVCache.Name)
	if a.Batch.QueryKeyPairs > 0 {
		text = fmt.Sprintf("%s tokens, %s", formatShape(a.Batch.Requests, a.Batch.Tokens/a.Batch.Requests), text)
	} else if a.Batch.Tokens > 0 {
		text = fmt.Sprintf("%.0f tokens, %s", a.Batch.Tokens, text)
	}
	if a.SlidingWindow > 0 {
		text += fmt.Sprintf(", window %.0f", a.SlidingWindow)
	}
	return text
}

// VectorOp reads and writes whole tensors and does not use the matrix units.
// It is a normalization, a reduction, a copy or an elementwise operator.
type VectorOp struct {
	// Rows, Columns and DType describe its largest tensor.
	Rows, Columns float64
	DType         DType
	PerRow        Cost
}

// Cost is proportional to the number of rows.
func (v VectorOp) Cost(Batch) (Cost, bool) {
	return Cost{FLOPs: v.Rows * v.PerRow.FLOPs, Bytes: v.Rows * v.PerRow.Bytes}, true
}

// Precision returns FP64 for that type, and FP32 for all narrower ones, because these kernels widen their input.
func (v VectorOp) Precision() hardware.Precision {
	if v.DType.Arithmetic == hardware.FP64 {
		return hardware.FP64
	}
	return hardware.FP32
}

// String describes the sizes as in "2×8 bf16".
func (v VectorOp) String() string { return formatShape(v.Rows, v.Columns) + " " + v.DType.Name }
