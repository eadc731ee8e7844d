package model

import (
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

// Sample picks the next token; at temperature 0, the likeliest. It keeps to
// printable ASCII, since random weights would otherwise write invalid UTF-8.
func Sample(logits []float32, temperature float64, random *rand.Rand) byte {
	const first, last = ' ', '~'
	logits = logits[first : last+1]
	highest := slices.Max(logits)
	choice := slices.Index(logits, highest)
	if temperature == 0 {
		return byte(first + choice)
	}
	var total float64
	for i, logit := range logits { // each takes over with its share of the weight so far
		weight := math.Exp(float64(logit-highest) / temperature)
		if total += weight; random.Float64()*total < weight {
			choice = i
		}
	}
	return byte(first + choice)
}
