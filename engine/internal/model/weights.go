// Package model is a small Llama-style transformer, split over tensor-parallel
// ranks. Its weights are random, so it computes real work and writes nonsense.
package model

import (
	"math"
	"math/rand/v2"
)

// The model's dimensions. 24 heads divide evenly among 1, 2, 3, 4, 6 or 8 ranks.
const (
	Heads      = 24
	MaxContext = 4096
	// Vocabulary is the 256 bytes and BeginToken.
	Vocabulary = 257
	BeginToken = 256

	layers       = 4
	headSize     = 8
	hiddenSize   = Heads * headSize
	expandedSize = 3 * hiddenSize
)

// matrix has a row for each output.
type matrix struct {
	rows, columns int
	values        []float32
}

func (m matrix) row(i int) []float32 { return m.values[i*m.columns : (i+1)*m.columns] }

// resize keeps the matrix's memory, and not its values.
func (m *matrix) resize(rows, columns int) {
	if cap(m.values) < rows*columns {
		m.values = make([]float32, rows*columns)
	}
	m.rows, m.columns, m.values = rows, columns, m.values[:rows*columns]
}

type layerWeights struct {
	attentionNorm, mlpNorm []float32
	query, key, value, out matrix
	gate, up, down         matrix
}

type weights struct {
	embedding, head matrix
	finalNorm       []float32
	layers          [layers]layerWeights
}

// seededWeights gives the same weights on every rank.
func seededWeights(seed uint64) *weights {
	random := rand.New(rand.NewPCG(seed, 0))
	normal := func(rows, columns int, deviation float64) (m matrix) {
		m.resize(rows, columns)
		for i := range m.values {
			m.values[i] = float32(random.NormFloat64() * deviation)
		}
		return m
	}
	linear := func(rows, columns int) matrix { return normal(rows, columns, 1/math.Sqrt(float64(columns))) }
	gain := func() []float32 {
		values := normal(1, hiddenSize, 0.1).values
		for i := range values {
			values[i]++
		}
		return values
	}
	w := &weights{embedding: normal(Vocabulary, hiddenSize, 1), head: linear(Vocabulary, hiddenSize), finalNorm: gain()}
	for i := range w.layers {
		w.layers[i] = layerWeights{
			attentionNorm: gain(), mlpNorm: gain(),
			query: linear(hiddenSize, hiddenSize), key: linear(hiddenSize, hiddenSize),
			value: linear(hiddenSize, hiddenSize), out: linear(hiddenSize, hiddenSize),
			gate: linear(expandedSize, hiddenSize), up: linear(expandedSize, hiddenSize), down: linear(hiddenSize, expandedSize),
		}
	}
	return w
}

// layerShard is one rank's part of a layer. The first product of each pair is
// split by outputs and the second by inputs, so one allreduce joins each pair.
type layerShard struct {
	attentionNorm, mlpNorm []float32
	qkv, out, gateUp, down matrix
}

func (l layerWeights) shard(rank, ranks int) layerShard {
	someOutputs := func(stacked ...matrix) (part matrix) {
		for _, m := range stacked {
			size := len(m.values) / ranks
			part = matrix{part.rows + m.rows/ranks, m.columns, append(part.values, m.values[rank*size:(rank+1)*size]...)}
		}
		return part
	}
	someInputs := func(m matrix) (part matrix) {
		part.resize(m.rows, m.columns/ranks)
		for i := range m.rows {
			copy(part.row(i), m.row(i)[rank*part.columns:])
		}
		return part
	}
	return layerShard{
		attentionNorm: l.attentionNorm, mlpNorm: l.mlpNorm,
		qkv: someOutputs(l.query, l.key, l.value), out: someInputs(l.out),
		gateUp: someOutputs(l.gate, l.up), down: someInputs(l.down),
	}
}
