package model

import (
	"fmt"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/mesh"
)

const floatSize = 4

// Rank is one process's part of the model. It records each piece of work as it
// does it, and shows how an engine embeds the recorder.
type Rank struct {
	mesh     *mesh.Mesh
	recorder *recorder.Recorder
	labels   labels

	embedding, head matrix
	finalNorm       []float32
	layers          [layers]layerShard
	caches          map[int]*[layers][]float32 // by slot

	hidden, normed, wide, mixed, delta matrix
	scores                             []float32
	attributes, groupAttributes        []byte
	steps, collectives                 int64
}

// NewRank builds a rank's share of the weights that the seed gives.
func NewRank(seed uint64, m *mesh.Mesh, r *recorder.Recorder) *Rank {
	w := seededWeights(seed)
	rank := &Rank{
		mesh: m, recorder: r, labels: newLabels(r),
		embedding: w.embedding, head: w.head, finalNorm: w.finalNorm,
		caches: map[int]*[layers][]float32{}, scores: make([]float32, MaxContext),
		groupAttributes: fmt.Appendf(nil, `{"collective":"allreduce","dtype":"Float","group":"tp","group_size":%d}`, m.Size()),
	}
	for i, layer := range w.layers {
		rank.layers[i] = layer.shard(m.Rank(), m.Size())
	}
	return rank
}

// Lead runs a step on all ranks, from rank 0. It calls sample for each chunk that asks.
func (r *Rank) Lead(plan Plan, sample func(chunk int, logits []float32)) error {
	if err := r.mesh.Broadcast(plan.encode()); err != nil {
		return err
	}
	return r.step(plan, sample)
}

// Follow runs the steps that rank 0 leads, until a link breaks.
func (r *Rank) Follow() error {
	for {
		message, err := r.mesh.Receive()
		if err == nil {
			err = r.step(decodePlan(message), nil)
		}
		if err != nil {
			return err
		}
	}
}

func (r *Rank) step(plan Plan, sample func(chunk int, logits []float32)) error {
	began := r.recorder.Begin()
	r.steps++
	r.timed(r.labels.embedding, func() { r.embed(plan) })
	for i := range r.layers {
		if err := r.attentionBlock(plan, i); err != nil {
			return err
		}
		if err := r.mlpBlock(i); err != nil {
			return err
		}
	}
	if sample != nil {
		r.outputHead(plan, sample)
	}
	if began != 0 {
		r.attributes = fmt.Appendf(r.attributes[:0], `{"phase":%q,"requests":%d,"tokens":%d}`, plan.phase(), len(plan), plan.tokens())
		r.recorder.EndWith(began, r.labels.step, recorder.Details{Sequence: r.steps, Attributes: r.attributes})
	}
	return nil
}

func (r *Rank) timed(label recorder.Label, work func()) {
	began := r.recorder.Begin()
	work()
	r.recorder.End(began, label)
}

func (r *Rank) embed(plan Plan) {
	r.hidden.resize(plan.tokens(), hiddenSize)
	eachToken(plan, func(row int, chunk *Chunk, i int) { copy(r.hidden.row(row), r.embedding.row(int(chunk.Tokens[i]))) })
}

// eachToken visits the step's tokens, with their rows in the activations.
func eachToken(plan Plan, visit func(row int, chunk *Chunk, i int)) {
	row := 0
	for c := range plan {
		for i := range plan[c].Tokens {
			visit(row, &plan[c], i)
			row++
		}
	}
}

func (r *Rank) attentionBlock(plan Plan, layer int) error {
	defer r.recorder.End(r.recorder.Begin(), r.labels.attentionBlock)
	w := &r.layers[layer]
	width := w.qkv.rows / 3
	r.timed(r.labels.norm, func() { rmsNorm(&r.normed, r.hidden, w.attentionNorm) })
	r.linear(r.labels.qkv, &r.wide, r.normed, w.qkv)
	r.timed(r.labels.rope, func() {
		eachToken(plan, func(row int, chunk *Chunk, i int) { rotate(r.wide.row(row)[:2*width], chunk.Position+i) })
	})

	began := r.recorder.Begin()
	eachToken(plan, func(row int, chunk *Chunk, i int) {
		cache := r.cache(chunk.Slot, layer)
		*cache = append((*cache)[:(chunk.Position+i)*2*width], r.wide.row(row)[width:]...)
	})
	r.recorder.EndWith(began, r.labels.cacheCopy, recorder.Details{Bytes: int64(r.wide.rows * 2 * width * floatSize)})

	r.timed(r.labels.attention, func() {
		r.mixed.resize(r.wide.rows, width)
		eachToken(plan, func(row int, chunk *Chunk, i int) {
			attend(r.mixed.row(row), r.wide.row(row)[:width], (*r.cache(chunk.Slot, layer))[:(chunk.Position+i+1)*2*width], r.scores)
		})
	})
	r.linear(r.labels.out, &r.delta, r.mixed, w.out)
	return r.addDelta()
}

func (r *Rank) cache(slot, layer int) *[]float32 {
	if r.caches[slot] == nil {
		r.caches[slot] = new([layers][]float32)
	}
	return &r.caches[slot][layer]
}

func (r *Rank) mlpBlock(layer int) error {
	defer r.recorder.End(r.recorder.Begin(), r.labels.mlpBlock)
	w := &r.layers[layer]
	r.timed(r.labels.norm, func() { rmsNorm(&r.normed, r.hidden, w.mlpNorm) })
	r.linear(r.labels.gateUp, &r.wide, r.normed, w.gateUp)
	r.timed(r.labels.silu, func() { siluMultiply(&r.mixed, r.wide) })
	r.linear(r.labels.down, &r.delta, r.mixed, w.down)
	return r.addDelta()
}

// addDelta sums a block's output over the ranks, and adds it to the residual stream.
func (r *Rank) addDelta() error {
	if r.mesh.Size() > 1 {
		began := r.recorder.Begin()
		if err := r.mesh.AllReduce(r.delta.values); err != nil {
			return err
		}
		r.collectives++
		r.recorder.EndWith(began, r.labels.allReduce, recorder.Details{
			Bytes: int64(len(r.delta.values) * floatSize), Sequence: r.collectives, Attributes: r.groupAttributes,
		})
	}
	r.timed(r.labels.residual, func() { add(r.hidden.values, r.delta.values) })
	return nil
}

func (r *Rank) linear(labels linearLabels, out *matrix, in, w matrix) {
	began := r.recorder.Begin()
	r.timed(labels.kernel, func() { multiply(out, in, w) })
	if began != 0 {
		r.attributes = fmt.Appendf(r.attributes[:0], `{"shapes":[[%d,%d],[%d,%d]],"dtypes":["float","float"]}`, in.rows, in.columns, w.rows, w.columns)
		r.recorder.EndWith(began, labels.operator, recorder.Details{Attributes: r.attributes})
	}
}

func (r *Rank) outputHead(plan Plan, sample func(chunk int, logits []float32)) {
	var chunks, rows []int
	end := 0
	for c, chunk := range plan {
		if end += len(chunk.Tokens); chunk.Sample {
			chunks, rows = append(chunks, c), append(rows, end-1)
		}
	}
	if len(chunks) == 0 {
		return
	}
	defer r.recorder.End(r.recorder.Begin(), r.labels.headBlock)
	began := r.recorder.Begin()
	r.delta.resize(len(rows), hiddenSize)
	for i, row := range rows {
		copy(r.delta.row(i), r.hidden.row(row))
	}
	r.recorder.EndWith(began, r.labels.gatherCopy, recorder.Details{Bytes: int64(len(r.delta.values) * floatSize)})
	r.timed(r.labels.norm, func() { rmsNorm(&r.normed, r.delta, r.finalNorm) })
	r.linear(r.labels.head, &r.wide, r.normed, r.head)
	r.timed(r.labels.sample, func() {
		for i, chunk := range chunks {
			sample(chunk, r.wide.row(i))
		}
	})
}
