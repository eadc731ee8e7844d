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

// MissingKVToken is sampled when some rank could not fetch the sequence's keys and values. That rank fills them
// with NaN, which reaches the logits in any layout.
const MissingKVToken = -1

// sample picks the next token, which at temperature 0 is the likeliest. It picks only printable ASCII, because
// random weights would otherwise write invalid UTF-8. Its random numbers depend only on the seed and the position,
// so batching and preemption do not change the answer.
func sample(chunk *Chunk, logits []float32) int32 {
	var buffer [VocabularySize]int32
	allowed := buffer[:0]
	for token := int32(' '); token <= '~'; token++ {
		allowed = append(allowed, token)
	}
	if chunk.MayEnd {
		allowed = append(allowed, BeginToken)
	}
	choice := slices.MaxFunc(allowed, func(a, b int32) int { return cmp.Compare(logits[a], logits[b]) })
	highest := logits[choice]
	if math.IsNaN(float64(highest)) {
		return MissingKVToken
	}
	if chunk.Temperature == 0 {
		return choice
	}
	random := rand.New(rand.NewPCG(chunk.Seed, uint64(chunk.Position+len(chunk.Tokens))))
	var total float64
	// This is weighted reservoir sampling: each token replaces the choice with its share of the weight so far.
	for _, token := range allowed {
		weight := math.Exp(float64((logits[token] - highest) / chunk.Temperature))
		total += weight
		if random.Float64()*total < weight {
			choice = token
		}
	}
	return choice
}
