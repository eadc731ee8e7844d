package phrase

import (
	"encoding/binary"
	"slices"
)

const (
	// filterBits sets the filter's size, 128 KiB, which fits in the processor's L2 cache.
	filterBits = 14
	// hashMultiplier is 2^64 divided by the golden ratio, as in Fibonacci hashing.
	hashMultiplier = 0x9e3779b97f4a7c15
)

// prefilter is a Bloom filter that quickly rules out most positions of a text as the start of any anchor.
//
// The first five letters of a gram choose a word, and its first seven choose a bit in each half of that word.
// Only every second position of a text is tested. So the low half holds the grams that begin an anchor,
// and the high half holds those that begin one letter into an anchor.
type prefilter [1 << filterBits]uint64

// wordIndex hashes the first five letters of a gram. The low bits of a product depend only on the low bits of its
// factors, so one multiplication serves both this and bitIndex.
func wordIndex(gram uint64) uint64 {
	return gram * hashMultiplier >> (8*minPhraseSize - filterBits) & (1<<filterBits - 1)
}

// bitIndex hashes the first seven letters of a gram to a number below 32.
func bitIndex(gram uint64) uint64 { return gram * hashMultiplier >> (8*(gramSize-1) - 5) & 31 }

// paddedGram returns the first gram of a text, filled up with zeros if the text is shorter than a gram.
func paddedGram(text []byte) uint64 { return gramAt(slices.Concat(text, make([]byte, gramSize)), 0) }

// add makes the filter pass an anchor's text, whether it begins at an even or an odd position.
func (f *prefilter) add(anchorText []byte) {
	const lowHalf, highHalf = 0, 32
	f.setBits(anchorText, lowHalf)
	if len(anchorText) > minPhraseSize {
		f.setBits(anchorText[1:], highHalf)
		return
	}
	// Without its first letter the anchor is too short to choose a word, so add every letter that may follow it.
	// That includes zero, with which a folded text ends.
	for next := range 128 {
		if next == 0 || byte(byteFoldings[next]) == byte(next) {
			f.setBits(append(slices.Clone(anchorText[1:]), byte(next)), highHalf)
		}
	}
}

// setBits sets the bit for a text in the half of its word that begins at shift.
// A text that is too short to choose a bit sets the whole half.
func (f *prefilter) setBits(text []byte, shift int) {
	gram := paddedGram(text)
	bits := uint64(1<<32 - 1)
	if len(text) >= gramSize-1 {
		bits = 1 << bitIndex(gram)
	}
	f[wordIndex(gram)] |= bits << shift
}

// lookUp returns a gram's bit in each half of its word, as bits 0 and 32.
func (f *prefilter) lookUp(gram uint64) uint64 {
	return f[wordIndex(gram)] >> bitIndex(gram) & (1<<32 | 1)
}

// mayBeginAnchor reports whether an anchor may begin with a gram.
func (f *prefilter) mayBeginAnchor(gram uint64) bool { return f.lookUp(gram)&1 != 0 }

// nextCandidate tests every second position from at to last. It returns the first at which, or just before which, an
// anchor may begin, or else a position beyond last. Most of a search's time is spent here, so the loop is unrolled.
func (f *prefilter) nextCandidate(folded []byte, at, last int) int {
	for ; at+6 <= last; at += 8 {
		window := (*[gramSize + 6]byte)(folded[at:])
		switch {
		case f.lookUp(binary.LittleEndian.Uint64(window[0:])) != 0:
			return at
		case f.lookUp(binary.LittleEndian.Uint64(window[2:])) != 0:
			return at + 2
		case f.lookUp(binary.LittleEndian.Uint64(window[4:])) != 0:
			return at + 4
		case f.lookUp(binary.LittleEndian.Uint64(window[6:])) != 0:
			return at + 6
		}
	}
	for at <= last && f.lookUp(gramAt(folded, at)) == 0 {
		at += 2
	}
	return at
}
