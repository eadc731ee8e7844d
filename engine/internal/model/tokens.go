package model

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// Tokenize returns BeginToken and then a token for each byte.
func Tokenize(text string) []int32 {
	tokens := append(make([]int32, 0, len(text)+1), BeginToken)
	for _, b := range []byte(text) {
		tokens = append(tokens, int32(b))
	}
	return tokens
}

// Poisoned is sampled when a rank could not fetch the sequence's KV. That rank
// fills it with NaN, which reaches the logits through any layout.
const Poisoned = -1

// sample picks the next token; at temperature 0, the likeliest. It keeps to
// printable ASCII, since random weights would otherwise write invalid UTF-8. Its
// dice depend on the position alone, so batching and preemption change nothing.
func sample(chunk *Chunk, logits []float32) int32 {
	var room [Vocabulary]int32
	allowed := room[:0]
	for token := int32(' '); token <= '~'; token++ {
		allowed = append(allowed, token)
	}
	if chunk.MayEnd {
		allowed = append(allowed, BeginToken)
	}
	choice := slices.MaxFunc(allowed, func(a, b int32) int { return cmp.Compare(logits[a], logits[b]) })
	highest := logits[choice]
	if math.IsNaN(float64(highest)) {
		return Poisoned
	}
	if chunk.Temperature == 0 {
		return choice
	}
	random := rand.New(rand.NewPCG(chunk.Seed, uint64(chunk.Position+len(chunk.Tokens))))
	var total float64
	for _, token := range allowed { // each takes over with its share of the weight so far
		weight := math.Exp(float64((logits[token] - highest) / chunk.Temperature))
		total += weight
		if random.Float64()*total < weight {
			choice = token
		}
	}
	return choice
}
