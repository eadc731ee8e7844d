// Package model is a small Llama-style transformer, dense or with a mixture of
// experts, split over tensor-parallel ranks and pipeline stages. Its weights are
// random, so it computes real work and writes nonsense.
package model

import (
	"math"
	"math/rand/v2"
)

// The model's dimensions. 24 heads divide evenly among 1, 2, 3, 4, 6 or 8 ranks.
const (
	Heads      = 24
	MaxContext = 4096
	// Vocabulary is the 256 bytes and BeginToken, which also ends a turn of a chat.
	Vocabulary = 257
	BeginToken = 256
	// ExpertsPerToken together are as large as the dense block.
	ExpertsPerToken = 2

	headSize     = 8
	hiddenSize   = Heads * headSize
	expandedSize = 3 * hiddenSize
)

// Shape decides the weights.
type Shape struct {
	Seed    uint64
	Layers  int
	Experts int // 0 for a dense model
	// ExpertSkew is the router's bias for the first expert over the last, in logits.
	ExpertSkew float64
}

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

type feedForward struct{ gate, up, down matrix }

type layerWeights struct {
	attentionNorm, mlpNorm []float32
	query, key, value, out matrix
	experts                []feedForward // a dense layer has one, and no router
	router                 matrix
	routerBias             []float32
}

// ends are the weights before and after the layers.
type ends struct {
	embedding, head matrix
	finalNorm       []float32
}

// source gives the same weights on every rank.
type source struct{ *rand.Rand }

func (s source) normal(rows, columns int, deviation float64) (m matrix) {
	m.resize(rows, columns)
	for i := range m.values {
		m.values[i] = float32(s.NormFloat64() * deviation)
	}
	return m
}

func (s source) linear(rows, columns int) matrix {
	return s.normal(rows, columns, 1/math.Sqrt(float64(columns)))
}

func (s source) gain() []float32 {
	values := s.normal(1, hiddenSize, 0.1).values
	for i := range values {
		values[i]++
	}
	return values
}

func (s source) feedForward(size int) feedForward {
	return feedForward{s.linear(size, hiddenSize), s.linear(size, hiddenSize), s.linear(hiddenSize, size)}
}

func (shape Shape) ends() ends {
	s := source{rand.New(rand.NewPCG(shape.Seed, 0))}
	return ends{s.normal(Vocabulary, hiddenSize, 1), s.linear(Vocabulary, hiddenSize), s.gain()}
}

func (shape Shape) layer(number int) layerWeights {
	s := source{rand.New(rand.NewPCG(shape.Seed, uint64(1+number)))}
	l := layerWeights{
		attentionNorm: s.gain(), mlpNorm: s.gain(),
		query: s.linear(hiddenSize, hiddenSize), key: s.linear(hiddenSize, hiddenSize),
		value: s.linear(hiddenSize, hiddenSize), out: s.linear(hiddenSize, hiddenSize),
		router: s.linear(shape.Experts, hiddenSize),
	}
	if shape.Experts == 0 {
		l.experts = []feedForward{s.feedForward(expandedSize)}
	}
	for e := range shape.Experts {
		l.experts = append(l.experts, s.feedForward(expandedSize/ExpertsPerToken))
		l.routerBias = append(l.routerBias, float32(-shape.ExpertSkew*float64(e)/float64(shape.Experts-1)))
	}
	return l
}
