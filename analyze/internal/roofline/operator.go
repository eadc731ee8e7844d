package roofline

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

var productOperator = regexp.MustCompile(
	`(?i)mm(_activation)?$|gemm|matmul|linear|_proj$|wvsplitk|^aten::(addmv|mv|dot)_?$|^aten::\w*mm_$|^triton_tem`,
)

// OfOperator returns what a kernel did for the operator that launched it, or
// nil if there is no formula. The attributes hold the operator's shapes and dtypes.
func OfOperator(operator, attributes, kernel string, class kernelclass.Class) Operation {
	f := class.Family
	tensors := tensorsOf(attributes, listElement(operator, kernel))
	if len(tensors) == 0 {
		return nil
	}
	switch role := class.LayerOp; {
	case role == kernelclass.OpHelper:
		return nil
	case (role == kernelclass.OpGEMM || role == kernelclass.OpExpertGEMM || f == kernelclass.Other) && productOperator.MatchString(operator):
		return productOf(operator, tensors)
	case role == kernelclass.OpAttention:
		return attentionOf(operator, tensors)
	case role == kernelclass.OpRopeOrCacheWrite && kernelclass.IsRopeOrCacheWrite(operator):
		return positioning(operator, tensors)
	case role == kernelclass.OpNorm && namedAfter(operator, f):
		return normalisation(operator, tensors)
	case reductionOperator.MatchString(operator) && reductionKernel.MatchString(kernel):
		return reduction(operator, tensors[0])
	case f != kernelclass.Elementwise && f != kernelclass.Copy:
		return nil
	case strings.HasPrefix(operator, "aten::"):
		return elementwise(operator, tensors)
	case namedAfter(operator, f): // a custom operator takes its outputs as arguments
		return passOver(largest(tensors), 1, totalBytes(tensors))
	}
	return nil
}

func productOf(operator string, tensors []tensor) Operation {
	if strings.HasPrefix(operator, "aten::") {
		return torchProduct(operator, tensors)
	}
	// Packed weights have sizes that say nothing of the product's.
	tensors = slices.DeleteFunc(tensors, func(t tensor) bool { return t.rank() < 2 })
	if len(tensors) < 2 ||
		slices.ContainsFunc(tensors[:2], func(t tensor) bool { return !t.isFloat() && t.Element != int8s }) {
		return nil
	}
	if len(tensors) >= 3 { // the output may come first
		out := tensors[0]
		if p, ok := linear(tensors[1], tensors[2]); ok && p.N == out.last(1) && p.M*p.N == out.elements() {
			p.Into = out.Element
			return p
		}
	}
	if p, ok := linear(tensors[0], tensors[1]); ok {
		return p
	}
	return nil
}

// linear multiplies rows by one matrix of weights, which may be stored transposed.
func linear(input, weight tensor) (Product, bool) {
	k := input.last(1)
	p := Product{
		Batch: 1, M: input.elements() / k, K: k, N: weight.elements() / k,
		Input: input.Element, Weight: weight.Element, Into: input.Element,
	}
	if p.Into.Size < 2 {
		p.Into = bfloat16 // nothing accumulates in eight bits
	}
	return p, weight.rank() <= 2 && slices.Contains(weight.sizes, k)
}

func torchProduct(operator string, tensors []tensor) Operation {
	var addend float64
	if strings.Contains(operator, "add") && len(tensors) > 2 {
		addend, tensors = tensors[0].bytes(), tensors[1:]
	}
	if len(tensors) < 2 {
		return nil
	}
	left, right, batch := tensors[0], tensors[1], 1.0
	if left.rank() == 3 && right.rank() == 3 && left.sizes[0] == right.sizes[0] {
		batch, left.sizes, right.sizes = left.sizes[0], left.sizes[1:], right.sizes[1:]
	}
	p, ok := linear(left, right)
	if !ok {
		return nil
	}
	p.Batch, p.Addend = batch, addend
	return p
}

var headsBeforeTokens = regexp.MustCompile(`scaled_dot_product|cudnn_attention`)

// attentionOf takes queries, keys and values from the first three tensors.
func attentionOf(operator string, tensors []tensor) Operation {
	backward := strings.Contains(strings.ToLower(operator), "backward")
	if backward {
		tensors = tensors[1:] // the output's gradient
	}
	if len(tensors) < 3 {
		return nil
	}
	q, k, v := tensors[0], tensors[1], tensors[2]
	if q.rank() < 3 || q.rank() > k.rank() || k.rank() > 4 || k.rank() != v.rank() || q.last(1) != k.last(1) {
		return nil
	}
	heads, tokens := 2, 3 // counted from the end
	if q.rank() == 4 && headsBeforeTokens.MatchString(operator) {
		heads, tokens = 3, 2
	}
	a := Attention{
		Heads: q.last(heads), KVHeads: k.last(heads), Width: q.last(1), ValueWidth: v.last(1),
		Query: q.Element, Cache: k.Element, Backward: backward,
	}
	if q.Size < k.Size { // queries are quantised only to match the cache
		a.Cache = q.Element
	}
	a.Lengths.Tokens = q.elements() / a.Heads / a.Width
	if q.rank() == 4 && !strings.Contains(operator, "kvcache") {
		queries, keys := q.last(tokens), k.last(tokens)
		a.Lengths = causal(q.sizes[0], queries, keys)
		if queries != keys {
			a.Lengths.Pairs = q.sizes[0] * queries * keys
		}
	}
	if a.KVHeads > a.Heads {
		return nil
	}
	return a
}

func namedAfter(operator string, f kernelclass.Family) bool {
	return kernelclass.FamilyOf(trace.Kernel.String(), operator) == f
}
