package roofline

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

var gemmOperator = regexp.MustCompile(
	`(?i)mm(_activation)?$|gemm|matmul|linear|_proj$|wvsplitk|^aten::(addmv|mv|dot)_?$|^aten::\w*mm_$|^triton_tem`,
)

// FromOperator returns the operation that a kernel ran for the PyTorch operator that launched it, or nil if there is
// no formula for the pair. The attributes are the operator's, and hold the shapes and dtypes of its inputs.
func FromOperator(operator, attributes, kernel string, class kernelclass.Class) Operation {
	tensors := parseTensors(attributes, concatenatedDType(operator, kernel))
	if len(tensors) == 0 || class.LayerOp == kernelclass.OpHelper {
		return nil
	}
	mayBeGEMM := class.LayerOp == kernelclass.OpGEMM || class.LayerOp == kernelclass.OpExpertGEMM ||
		class.Family == kernelclass.Other
	switch {
	case mayBeGEMM && gemmOperator.MatchString(operator):
		return gemmOf(operator, tensors)
	case class.LayerOp == kernelclass.OpAttention:
		return attentionOf(operator, tensors)
	case class.LayerOp == kernelclass.OpRopeOrCacheWrite && kernelclass.IsRopeOrCacheWrite(operator):
		return ropeOrCacheWriteOf(operator, tensors)
	case class.LayerOp == kernelclass.OpNorm && isOfFamily(operator, class.Family):
		return normOf(operator, tensors)
	case reductionOperator.MatchString(operator) && reductionKernel.MatchString(kernel):
		return reductionOf(operator, tensors[0])
	case class.Family != kernelclass.Elementwise && class.Family != kernelclass.Copy:
		return nil
	case strings.HasPrefix(operator, "aten::"):
		return elementwiseOf(operator, tensors)
	case isOfFamily(operator, class.Family):
		// A custom operator takes its outputs as arguments, so its tensors are all its traffic.
		return newVectorOp(largestTensor(tensors), 1, totalBytes(tensors))
	}
	return nil
}

// isOfFamily reports whether a custom operator's name puts it in the family. If not, the operator
// wraps several kinds of work, and its shapes do not describe any one kernel.
func isOfFamily(operator string, family kernelclass.Family) bool {
	return kernelclass.FamilyOf(trace.Kernel.String(), operator) == family
}

// gemmOf returns the GEMM that an operator runs on these tensors, or nil if their shapes do not give one.
func gemmOf(operator string, tensors []tensor) Operation {
	if strings.HasPrefix(operator, "aten::") {
		return atenGEMMOf(operator, tensors)
	}
	matrices := slices.DeleteFunc(tensors, func(t tensor) bool { return t.rank() < 2 })
	// The shape of packed weights says nothing about the sizes of the GEMM.
	isPacked := func(t tensor) bool { return !t.isFloat() && t.DType != int8Type }
	if len(matrices) < 2 || slices.ContainsFunc(matrices[:2], isPacked) {
		return nil
	}
	if len(matrices) >= 3 {
		output := matrices[0] // A custom operator may take its output as its first argument.
		gemm, fits := linearGEMM(matrices[1], matrices[2])
		if fits && gemm.N == output.sizeFromEnd(1) && gemm.M*gemm.N == output.elements() {
			gemm.Output = output.DType
			return gemm
		}
	}
	if gemm, fits := linearGEMM(matrices[0], matrices[1]); fits {
		return gemm
	}
	return nil
}

// linearGEMM returns the GEMM of an input with one matrix of weights, which may be stored transposed.
// It returns false if their shapes do not fit together.
func linearGEMM(input, weight tensor) (GEMM, bool) {
	k := input.sizeFromEnd(1)
	gemm := GEMM{
		BatchCount: 1, M: input.elements() / k, K: k, N: weight.elements() / k,
		Input: input.DType, Weight: weight.DType, Output: input.DType,
	}
	if gemm.Output.Size < bfloat16Type.Size {
		gemm.Output = bfloat16Type // No GEMM accumulates in eight bits.
	}
	return gemm, weight.rank() <= 2 && slices.Contains(weight.shape, k)
}

// atenGEMMOf is gemmOf for PyTorch's own operators, such as mm, addmm and bmm.
func atenGEMMOf(operator string, tensors []tensor) Operation {
	var biasBytes float64
	if strings.Contains(operator, "add") && len(tensors) > 2 {
		biasBytes = tensors[0].bytes()
		tensors = tensors[1:]
	}
	if len(tensors) < 2 {
		return nil
	}
	left, right := tensors[0], tensors[1]
	batchCount := 1.0
	if left.rank() == 3 && right.rank() == 3 && left.shape[0] == right.shape[0] {
		batchCount = left.shape[0]
		left.shape = left.shape[1:]
		right.shape = right.shape[1:]
	}
	gemm, fits := linearGEMM(left, right)
	if !fits {
		return nil
	}
	gemm.BatchCount = batchCount
	gemm.BiasBytes = biasBytes
	return gemm
}

// headsFirstOperator matches the operators whose tensors are [batch, heads, tokens, dim].
// Those of the other attention operators are [batch, tokens, heads, dim] or [tokens, heads, dim].
var headsFirstOperator = regexp.MustCompile(`scaled_dot_product|cudnn_attention`)

// attentionOf returns the attention whose queries, keys and values are the first three tensors,
// or nil if they cannot be.
func attentionOf(operator string, tensors []tensor) Operation {
	backward := strings.Contains(strings.ToLower(operator), "backward")
	if backward {
		tensors = tensors[1:] // The gradient of the output comes first.
	}
	if len(tensors) < 3 {
		return nil
	}
	query, key, value := tensors[0], tensors[1], tensors[2]
	ranksFit := query.rank() >= 3 && query.rank() <= key.rank() && key.rank() <= 4 && key.rank() == value.rank()
	if !ranksFit || query.sizeFromEnd(1) != key.sizeFromEnd(1) {
		return nil
	}
	hasBatchAxis := query.rank() == 4
	headAxis, tokenAxis := 2, 3 // These count from the end.
	if hasBatchAxis && headsFirstOperator.MatchString(operator) {
		headAxis, tokenAxis = 3, 2
	}
	attention := Attention{
		Heads:        query.sizeFromEnd(headAxis),
		KVHeads:      key.sizeFromEnd(headAxis),
		HeadDim:      query.sizeFromEnd(1),
		ValueHeadDim: value.sizeFromEnd(1),
		Query:        query.DType,
		KVCache:      key.DType,
		Backward:     backward,
	}
	if attention.KVHeads > attention.Heads {
		return nil
	}
	if query.Size < key.Size {
		attention.KVCache = query.DType // Queries are quantized only to match the KV cache.
	}
	attention.Batch.Tokens = query.elements() / attention.Heads / attention.HeadDim
	if hasBatchAxis && !strings.Contains(operator, "kvcache") {
		requests := query.shape[0]
		queries, keys := query.sizeFromEnd(tokenAxis), key.sizeFromEnd(tokenAxis)
		attention.Batch = causalBatch(requests, queries, keys)
		if queries != keys {
			attention.Batch.QueryKeyPairs = requests * queries * keys
		}
	}
	return attention
}
