package model

import (
	"math"
	"slices"
)

// referenceLogits is the textbook model in float64: unsharded, unbatched, with no
// cache, and sharing no kernel with the real one. It returns each position's logits.
func referenceLogits(spec Spec, tokens []int32) (logits [][]float64) {
	w := spec.outerWeights()
	norm := func(x []float64, gain []float32) (y []float64) {
		var squares float64
		for _, v := range x {
			squares += v * v
		}
		for i, v := range x {
			y = append(y, v/math.Sqrt(squares/hiddenSize+normEpsilon)*float64(gain[i]))
		}
		return y
	}
	rope := func(x []float64, position int) (y []float64) {
		for i := range x {
			angle := float64(position) / math.Pow(ropeBase, float64(2*(i%(headSize/2)))/headSize)
			partner := x[i^headSize/2]
			if i%headSize < headSize/2 {
				partner = -partner
			}
			y = append(y, x[i]*math.Cos(angle)+partner*math.Sin(angle))
		}
		return y
	}
	accumulate := func(to, values []float64) {
		for i, v := range values {
			to[i] += v
		}
	}

	hidden := make([][]float64, len(tokens))
	for p, token := range tokens {
		for _, v := range w.embedding.row(int(token)) {
			hidden[p] = append(hidden[p], float64(v))
		}
	}
	for number := range spec.Layers {
		l := spec.layerWeights(number)
		var keys, values [][]float64
		for p, x := range hidden {
			normed := norm(x, l.attentionNorm)
			query := rope(apply(l.query, normed), p)
			keys, values = append(keys, rope(apply(l.key, normed), p)), append(values, apply(l.value, normed))
			accumulate(x, apply(l.out, referenceAttention(query, keys, values)))

			normed = norm(x, l.mlpNorm)
			for e, share := range referenceRouting(apply(l.router, normed), l.routerBias) {
				gate, up := apply(l.experts[e].gate, normed), apply(l.experts[e].up, normed)
				for i, g := range gate {
					up[i] *= share * g / (1 + math.Exp(-g))
				}
				accumulate(x, apply(l.experts[e].down, up))
			}
		}
	}
	for _, x := range hidden {
		logits = append(logits, apply(w.head, norm(x, w.finalNorm)))
	}
	return logits
}

//go:norace
func apply(m matrix, x []float64) []float64 {
	y := make([]float64, m.rows)
	for o := range y {
		for i, weight := range m.row(o) {
			y[o] += float64(weight) * x[i]
		}
	}
	return y
}

//go:norace
func referenceAttention(query []float64, keys, values [][]float64) []float64 {
	mixed := make([]float64, hiddenSize)
	for i := range mixed {
		var total float64
		for p, key := range keys {
			var score float64
			for d := range headSize {
				score += query[i-i%headSize+d] * key[i-i%headSize+d]
			}
			weight := math.Exp(score / math.Sqrt(headSize))
			mixed[i], total = mixed[i]+weight*values[p][i], total+weight
		}
		mixed[i] /= total
	}
	return mixed
}

// referenceRouting returns the chosen experts' shares.
func referenceRouting(scores []float64, bias []float32) map[int]float64 {
	if len(scores) == 0 {
		return map[int]float64{0: 1}
	}
	for e := range scores {
		scores[e] = math.Exp(scores[e] + float64(bias[e]))
	}
	top := slices.Sorted(slices.Values(scores))[len(scores)-2:]
	return map[int]float64{
		slices.Index(scores, top[0]): top[0] / (top[0] + top[1]),
		slices.Index(scores, top[1]): top[1] / (top[0] + top[1]),
	}
}
