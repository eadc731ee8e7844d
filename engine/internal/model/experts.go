package model

import "math"

// routing holds the tokens that each expert gets in one layer.
type routing struct {
	byExpert      [][]assignment
	input, output matrix
}

type assignment struct {
	row    int
	weight float32
}

// expertsBlock has every rank route every token. A rank then does only its own
// experts' work, so with whole experts the others wait for it in the allreduce.
func (r *Rank) expertsBlock(w *layerShard) error {
	defer r.recorder.End(r.recorder.Begin(), r.labels.moeBlock)
	r.timed(r.labels.norm, func() { rmsNorm(&r.normed, r.hidden, w.mlpNorm) })
	r.linear(r.labels.router, &r.wide, r.normed, w.router)
	r.timed(r.labels.topK, func() { r.routing.choose(r.wide, w.routerBias) })
	r.timed(r.labels.experts, func() {
		r.delta.resize(r.normed.rows, hiddenSize)
		clear(r.delta.values)
		for e, expert := range w.experts {
			if expert.down.rows > 0 {
				r.runExpert(expert, r.routing.byExpert[e])
			}
		}
	})
	return r.addDelta()
}

// choose gives each token its two likeliest experts, weighted by their softmax.
func (routing *routing) choose(logits matrix, bias []float32) {
	if routing.byExpert == nil {
		routing.byExpert = make([][]assignment, len(bias))
	}
	for e := range routing.byExpert {
		routing.byExpert[e] = routing.byExpert[e][:0]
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
		routing.byExpert[best] = append(routing.byExpert[best], assignment{row, share})
		routing.byExpert[second] = append(routing.byExpert[second], assignment{row, 1 - share})
	}
}

func (r *Rank) runExpert(expert expertShard, tokens []assignment) {
	input, output := &r.routing.input, &r.routing.output
	input.resize(len(tokens), hiddenSize)
	for i, token := range tokens {
		copy(input.row(i), r.normed.row(token.row))
	}
	multiply(&r.wide, *input, expert.gateUp)
	siluMultiply(&r.mixed, r.wide)
	multiply(output, r.mixed, expert.down)
	for i, token := range tokens {
		sum := r.delta.row(token.row)
		for j, value := range output.row(i) {
			sum[j] += token.weight * value
		}
	}
}
