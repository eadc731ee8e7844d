package model

import "math"

// routing holds the tokens that each expert gets in one layer.
type routing struct {
	byExpert      [][]assignment
	input, output matrix
}

// assignment sends one token, given by its row, to an expert, whose output is scaled by weight.
type assignment struct {
	row    int
	weight float32
}

// expertsBlock runs a mixture-of-experts block. Every rank routes every token, and then runs only its own experts.
// Under expert parallelism, the other ranks therefore wait in the allreduce for the rank with the most tokens.
func (r *Rank) expertsBlock(w *layerShard) error {
	defer r.recorder.End(r.recorder.Begin(), r.labels.moeBlock)
	r.recordKernel(r.labels.norm, func() { rmsNorm(&r.normed, r.hidden, w.mlpNorm) })
	r.linear(r.labels.router, &r.projected, r.normed, w.router)
	r.recordKernel(r.labels.topK, func() { r.routing.selectTopExperts(r.projected, w.routerBias) })
	r.recordKernel(r.labels.experts, func() {
		r.blockOutput.resize(r.normed.rows, hiddenSize)
		clear(r.blockOutput.values)
		for e, expert := range w.experts {
			if expert.down.rows > 0 {
				r.runExpert(expert, r.routing.byExpert[e])
			}
		}
	})
	return r.addResidual()
}

// selectTopExperts assigns each token to its two highest-scoring experts, weighted by the softmax of those two
// scores.
func (r *routing) selectTopExperts(logits matrix, bias []float32) {
	if r.byExpert == nil {
		r.byExpert = make([][]assignment, len(bias))
	}
	for e := range r.byExpert {
		r.byExpert[e] = r.byExpert[e][:0]
	}
	for row := range logits.rows {
		scores := logits.row(row)
		add(scores, bias)
		best, second := 0, 1
		for e := 1; e < len(scores); e++ {
			if scores[e] > scores[best] {
				best, second = e, best
			} else if scores[e] > scores[second] {
				second = e
			}
		}
		share := float32(1 / (1 + math.Exp(float64(scores[second]-scores[best]))))
		r.byExpert[best] = append(r.byExpert[best], assignment{row, share})
		r.byExpert[second] = append(r.byExpert[second], assignment{row, 1 - share})
	}
}

// runExpert runs one expert on its tokens, and adds the weighted results to the block's output.
func (r *Rank) runExpert(expert expertShard, tokens []assignment) {
	input, output := &r.routing.input, &r.routing.output
	input.resize(len(tokens), hiddenSize)
	for i, token := range tokens {
		copy(input.row(i), r.normed.row(token.row))
	}
	matmul(&r.projected, *input, expert.gateUp)
	siluMultiply(&r.activated, r.projected)
	matmul(output, r.activated, expert.down)
	for i, token := range tokens {
		sum := r.blockOutput.row(token.row)
		for j, value := range output.row(i) {
			sum[j] += token.weight * value
		}
	}
}
