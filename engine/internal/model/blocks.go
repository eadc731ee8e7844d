package model

import (
	"strconv"

	"github.com/kernelight/kernelight/collector/recorder"
)

func (r *Rank) attentionBlock(plan Plan, layer int) error {
	defer r.recorder.End(r.recorder.Begin(), r.labels.attentionBlock)
	w, width := &r.layers[layer], r.cache.width
	r.timed(r.labels.norm, func() { rmsNorm(&r.normed, r.hidden, w.attentionNorm) })
	r.linear(r.labels.qkv, &r.wide, r.normed, w.qkv)
	r.timed(r.labels.rope, func() {
		plan.eachToken(func(row int, _ *Chunk, position int) { rotate(r.wide.row(row)[:2*width], position) })
	})

	began := r.recorder.Begin()
	plan.eachToken(func(row int, chunk *Chunk, position int) {
		copy(r.cache.token(chunk.Blocks, layer, position), r.wide.row(row)[width:])
	})
	r.recorder.EndWith(began, r.labels.cacheCopy, recorder.Details{Bytes: int64(r.wide.rows * 2 * width * floatSize)})

	r.timed(r.labels.attention, func() {
		r.mixed.resize(r.wide.rows, width)
		plan.eachToken(func(row int, chunk *Chunk, position int) {
			if position == chunk.Position {
				r.pages = r.pages[:0]
				for _, block := range chunk.Blocks[:BlocksFor(position+len(chunk.Tokens))] {
					r.pages = append(r.pages, r.cache.page(block, layer))
				}
			}
			attend(r.mixed.row(row), r.wide.row(row)[:width], r.pages, position+1, r.scores)
		})
	})
	r.linear(r.labels.out, &r.delta, r.mixed, w.out)
	return r.addDelta()
}

func (r *Rank) feedForwardBlock(layer int) error {
	w := &r.layers[layer]
	if w.router.rows > 0 {
		return r.expertsBlock(w)
	}
	defer r.recorder.End(r.recorder.Begin(), r.labels.mlpBlock)
	r.timed(r.labels.norm, func() { rmsNorm(&r.normed, r.hidden, w.mlpNorm) })
	r.linear(r.labels.gateUp, &r.wide, r.normed, w.experts[0].gateUp)
	r.timed(r.labels.silu, func() { siluMultiply(&r.mixed, r.wide) })
	r.linear(r.labels.down, &r.delta, r.mixed, w.experts[0].down)
	return r.addDelta()
}

// addDelta sums a block's output over the ranks, and adds it to the residual stream.
func (r *Rank) addDelta() error {
	if r.group.Size() > 1 {
		began := r.recorder.Begin()
		if err := r.group.AllReduce(r.delta.values); err != nil {
			return err
		}
		r.collectives++
		r.recorder.EndWith(
			began,
			r.labels.allReduce,
			recorder.Details{Bytes: r.delta.bytes(), Sequence: r.collectives, Attributes: r.groupAttributes},
		)
	}
	r.timed(r.labels.residual, func() { add(r.hidden.values, r.delta.values) })
	return nil
}

func (r *Rank) linear(labels linearLabels, out *matrix, in, w matrix) {
	began := r.recorder.Begin()
	r.timed(labels.kernel, func() { multiply(out, in, w) })
	if began == 0 {
		return
	}
	text := r.attributes[:0] // not fmt, which would cost more than the event
	for i, size := range [...]int{in.rows, in.columns, w.rows, w.columns} {
		text = strconv.AppendInt(append(text, [...]string{`{"shapes":[[`, ",", "],[", ","}[i]...), int64(size), 10)
	}
	r.attributes = append(text, `]],"dtypes":["float","float"]}`...) //nolint:gocritic // text is r.attributes
	r.recorder.EndWith(began, labels.operator, recorder.Details{Attributes: r.attributes})
}

// outputHead returns a token for each chunk, which means nothing unless the chunk asked for one.
func (r *Rank) outputHead(plan Plan) []int32 {
	tokens := make([]int32, len(plan))
	var chunks, rows []int
	end := 0
	for c, chunk := range plan {
		end += len(chunk.Tokens)
		if chunk.Sample {
			chunks, rows = append(chunks, c), append(rows, end-1)
		}
	}
	if len(chunks) == 0 {
		return tokens
	}
	defer r.recorder.End(r.recorder.Begin(), r.labels.headBlock)
	began := r.recorder.Begin()
	r.delta.resize(len(rows), hiddenSize)
	for i, row := range rows {
		copy(r.delta.row(i), r.hidden.row(row))
	}
	r.recorder.EndWith(began, r.labels.gatherCopy, recorder.Details{Bytes: r.delta.bytes()})
	r.timed(r.labels.norm, func() { rmsNorm(&r.normed, r.delta, r.finalNorm) })
	r.linear(r.labels.head, &r.wide, r.normed, r.head)
	r.timed(r.labels.sample, func() {
		for i, c := range chunks {
			tokens[c] = r.sample(&plan[c], r.wide.row(i))
		}
	})
	return tokens
}
