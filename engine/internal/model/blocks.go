package model

import (
	"strconv"

	"github.com/kernelight/kernelight/collector/recorder"
)

// attentionBlock runs one layer's self-attention over this rank's heads, and adds the result to the hidden states.
func (r *Rank) attentionBlock(plan Plan, layer int) error {
	defer r.recorder.End(r.recorder.Begin(), r.labels.attentionBlock)
	w := &r.layers[layer]
	// Each row of r.projected will hold the queries, the keys and the values, each this wide.
	width := r.cache.width
	r.recordKernel(r.labels.norm, func() { rmsNorm(&r.normed, r.hidden, w.attentionNorm) })
	r.linear(r.labels.qkv, &r.projected, r.normed, w.qkv)
	r.recordKernel(r.labels.rope, func() {
		plan.eachToken(func(row int, _ *Chunk, position int) { applyRoPE(r.projected.row(row)[:2*width], position) })
	})

	start := r.recorder.Begin()
	plan.eachToken(func(row int, chunk *Chunk, position int) {
		copy(r.cache.token(chunk.Blocks, layer, position), r.projected.row(row)[width:])
	})
	copied := int64(r.projected.rows * 2 * width * floatSize)
	r.recorder.EndWith(start, r.labels.cacheCopy, recorder.Details{Bytes: copied})

	r.recordKernel(r.labels.attention, func() {
		r.activated.resize(r.projected.rows, width)
		plan.eachToken(func(row int, chunk *Chunk, position int) {
			if position == chunk.Position {
				r.pages = r.pages[:0]
				for _, block := range chunk.Blocks[:BlocksFor(position+len(chunk.Tokens))] {
					r.pages = append(r.pages, r.cache.page(block, layer))
				}
			}
			attention(r.activated.row(row), r.projected.row(row)[:width], r.pages, position+1, r.scores)
		})
	})
	r.linear(r.labels.out, &r.blockOutput, r.activated, w.out)
	return r.addResidual()
}

// feedForwardBlock runs one layer's MLP or its mixture of experts, and adds the result to the hidden states.
func (r *Rank) feedForwardBlock(layer int) error {
	w := &r.layers[layer]
	if w.router.rows > 0 {
		return r.expertsBlock(w)
	}
	defer r.recorder.End(r.recorder.Begin(), r.labels.mlpBlock)
	r.recordKernel(r.labels.norm, func() { rmsNorm(&r.normed, r.hidden, w.mlpNorm) })
	r.linear(r.labels.gateUp, &r.projected, r.normed, w.experts[0].gateUp)
	r.recordKernel(r.labels.silu, func() { siluMultiply(&r.activated, r.projected) })
	r.linear(r.labels.down, &r.blockOutput, r.activated, w.experts[0].down)
	return r.addResidual()
}

// addResidual allreduces a block's output over the tensor-parallel group, and adds it to the hidden states.
func (r *Rank) addResidual() error {
	if r.tensorGroup.Size() > 1 {
		start := r.recorder.Begin()
		if err := r.tensorGroup.AllReduce(r.blockOutput.values); err != nil {
			return err
		}
		r.collectiveCount++
		r.recorder.EndWith(start, r.labels.allReduce, recorder.Details{
			Bytes:      r.blockOutput.bytes(),
			Sequence:   r.collectiveCount,
			Attributes: r.groupAttributes,
		})
	}
	r.recordKernel(r.labels.residual, func() { add(r.hidden.values, r.blockOutput.values) })
	return nil
}

// linear multiplies the input by a weight matrix. It records the kernel, and around it an operator with the shapes.
func (r *Rank) linear(labels linearLabels, out *matrix, in, w matrix) {
	start := r.recorder.Begin()
	r.recordKernel(labels.kernel, func() { matmul(out, in, w) })
	if start == 0 { // Nothing is being recorded.
		return
	}
	// Formatting with fmt would cost more than recording the event.
	r.attributes = append(r.attributes[:0], `{"shapes":[`...)
	r.attributes = appendShape(r.attributes, in)
	r.attributes = append(r.attributes, ',')
	r.attributes = appendShape(r.attributes, w)
	r.attributes = append(r.attributes, `],"dtypes":["float","float"]}`...)
	r.recorder.EndWith(start, labels.operator, recorder.Details{Attributes: r.attributes})
}

// sampleTokens runs the output head, and returns one token for each chunk. A token is meaningful only if its chunk
// has Sample set.
func (r *Rank) sampleTokens(plan Plan) []int32 {
	tokens := make([]int32, len(plan))
	var chunks, rows []int
	end := 0
	for c, chunk := range plan {
		end += len(chunk.Tokens)
		if chunk.Sample {
			chunks = append(chunks, c)
			rows = append(rows, end-1)
		}
	}
	if len(chunks) == 0 {
		return tokens
	}
	defer r.recorder.End(r.recorder.Begin(), r.labels.headBlock)
	start := r.recorder.Begin()
	r.blockOutput.resize(len(rows), hiddenSize)
	for i, row := range rows {
		copy(r.blockOutput.row(i), r.hidden.row(row))
	}
	r.recorder.EndWith(start, r.labels.gatherCopy, recorder.Details{Bytes: r.blockOutput.bytes()})
	r.recordKernel(r.labels.norm, func() { rmsNorm(&r.normed, r.blockOutput, r.finalNorm) })
	r.linear(r.labels.head, &r.projected, r.normed, r.head)
	r.recordKernel(r.labels.sample, func() {
		for i, c := range chunks {
			tokens[c] = r.sample(&plan[c], r.projected.row(i))
		}
	})
	return tokens
}

// appendShape appends the matrix's dimensions as a JSON list.
func appendShape(text []byte, m matrix) []byte {
	text = append(text, '[')
	text = strconv.AppendInt(text, int64(m.rows), 10)
	text = append(text, ',')
	text = strconv.AppendInt(text, int64(m.columns), 10)
	return append(text, ']')
}
