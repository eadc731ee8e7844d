// Package model is a small Llama-style transformer, dense or with a mixture of
// experts, split over tensor-parallel ranks and pipeline stages. Its weights are
// random, so it computes real work and writes nonsense.
package model

import (
	"math"
	"math/rand/v2"
)

// These are the model's dimensions. 24 heads divide evenly among 1, 2, 3, 4, 6 or 8 ranks.
const (
	Heads      = 24
	MaxContext = 4096
	// VocabularySize is the 256 bytes and BeginToken, which also ends a turn of a chat.
	VocabularySize = 257
	BeginToken     = 256
	// ExpertsPerToken is how many experts each token uses. Together they are as large as a dense MLP.
	ExpertsPerToken = 2

	headSize         = 8
	hiddenSize       = Heads * headSize
	intermediateSize = 3 * hiddenSize
)

// Spec describes the model. The same Spec always gives the same weights.
type Spec struct {
	Seed    uint64
	Layers  int
	Experts int // It is 0 for a dense model.
	// ExpertSkew is the router's bias for the first expert over the last, in logits.
	ExpertSkew float64
}

// matrix is a row-major matrix. A weight matrix has one row for each output.
type matrix struct {
	rows, columns int
	values        []float32
}

func (m matrix) row(i int) []float32 { return m.values[i*m.columns : (i+1)*m.columns] }

// resize changes the matrix's dimensions, and reuses its memory if it can. The values are then undefined.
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
	experts                []feedForward // A dense layer has one, and no router.
	router                 matrix
	routerBias             []float32
}

// outerWeights holds the weights that come before and after the layers.
type outerWeights struct {
	embedding, head matrix
	finalNorm       []float32
}

// weightGenerator draws random weights from a seeded source, so every rank gets the same ones.
type weightGenerator struct{ *rand.Rand }

func (s weightGenerator) normal(rows, columns int, deviation float64) (m matrix) {
	m.resize(rows, columns)
	for i := range m.values {
		m.values[i] = float32(s.NormFloat64() * deviation)
	}
	return m
}

// linear returns the weights of a linear layer, scaled so that its outputs have about the variance of its inputs.
func (s weightGenerator) linear(rows, columns int) matrix {
	return s.normal(rows, columns, 1/math.Sqrt(float64(columns)))
}

// normGain returns the gain of an RMS norm, with values near 1.
func (s weightGenerator) normGain() []float32 {
	values := s.normal(1, hiddenSize, 0.1).values
	for i := range values {
		values[i]++
	}
	return values
}

func (s weightGenerator) feedForward(size int) feedForward {
	return feedForward{s.linear(size, hiddenSize), s.linear(size, hiddenSize), s.linear(hiddenSize, size)}
}

func (spec Spec) outerWeights() outerWeights {
	s := weightGenerator{rand.New(rand.NewPCG(spec.Seed, 0))}
	return outerWeights{s.normal(VocabularySize, hiddenSize, 1), s.linear(VocabularySize, hiddenSize), s.normGain()}
}

// layerWeights generates one layer's weights, without needing those of any other layer.
func (spec Spec) layerWeights(number int) layerWeights {
	s := weightGenerator{rand.New(rand.NewPCG(spec.Seed, uint64(1+number)))}
	l := layerWeights{
		attentionNorm: s.normGain(), mlpNorm: s.normGain(),
		query: s.linear(hiddenSize, hiddenSize), key: s.linear(hiddenSize, hiddenSize),
		value: s.linear(hiddenSize, hiddenSize), out: s.linear(hiddenSize, hiddenSize),
		router: s.linear(spec.Experts, hiddenSize),
	}
	if spec.Experts == 0 {
		l.experts = []feedForward{s.feedForward(intermediateSize)}
	}
	for e := range spec.Experts {
		l.experts = append(l.experts, s.feedForward(intermediateSize/ExpertsPerToken))
		l.routerBias = append(l.routerBias, float32(-spec.ExpertSkew*float64(e)/float64(spec.Experts-1)))
	}
	return l
}
