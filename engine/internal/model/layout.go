package model

// Layout says how the model is spread. Ranks are numbered stage by stage.
type Layout struct {
	Tensor int32   `json:"tensor"` // ranks in each stage
	Split  []int32 `json:"split"`  // layers in each stage
}

// Ranks returns the number of processes.
func (l Layout) Ranks() int { return int(l.Tensor) * len(l.Split) }

func (l Layout) firstLayer(stage int) (first int) {
	for _, layers := range l.Split[:stage] {
		first += int(layers)
	}
	return first
}

func (l Layout) stageOf(layer int) (stage int) {
	for l.firstLayer(stage+1) <= layer {
		stage++
	}
	return stage
}

// layerShard is one rank's part of a layer. The first product of each pair is
// split by outputs and the second by inputs, so one allreduce joins each pair.
type layerShard struct {
	attentionNorm, mlpNorm []float32
	qkv, out, router       matrix
	routerBias             []float32
	experts                []expertShard
}

// expertShard is empty for an expert that is on another rank.
type expertShard struct{ gateUp, down matrix }

// shard gives a rank a slice of every expert, or with wholeExperts a run of whole ones.
func (l layerWeights) shard(rank, ranks int, wholeExperts bool) layerShard {
	shard := layerShard{
		attentionNorm: l.attentionNorm, mlpNorm: l.mlpNorm, router: l.router, routerBias: l.routerBias,
		qkv: someOutputs(rank, ranks, l.query, l.key, l.value), out: someInputs(rank, ranks, l.out),
		experts: make([]expertShard, len(l.experts)),
	}
	for e, expert := range l.experts {
		switch {
		case !wholeExperts:
			shard.experts[e] = expertShard{
				someOutputs(rank, ranks, expert.gate, expert.up),
				someInputs(rank, ranks, expert.down),
			}
		case e*ranks/len(l.experts) == rank:
			shard.experts[e] = expertShard{someOutputs(0, 1, expert.gate, expert.up), expert.down}
		}
	}
	return shard
}

func someOutputs(rank, ranks int, stacked ...matrix) (part matrix) {
	for _, m := range stacked {
		size := len(m.values) / ranks
		part = matrix{part.rows + m.rows/ranks, m.columns, append(part.values, m.values[rank*size:(rank+1)*size]...)}
	}
	return part
}

func someInputs(rank, ranks int, m matrix) (part matrix) {
	part.resize(m.rows, m.columns/ranks)
	for i := range m.rows {
		copy(part.row(i), m.row(i)[rank*part.columns:])
	}
	return part
}
