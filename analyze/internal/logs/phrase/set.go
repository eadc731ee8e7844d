package phrase

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"slices"
	"unicode"
)

const (
	// gramSize is the length of a gram: a run of folded letters that is compared as one uint64.
	gramSize = 8
	// minPhraseSize is the fewest folded letters in a phrase. The prefilter hashes that many.
	minPhraseSize = 5
	// minSizeForTwoEdits is the length from which a phrase stays distinctive even with two wrong letters.
	minSizeForTwoEdits = 28
)

// Set holds the phrases to look for. It is safe for concurrent use.
//
// A phrase that may have n edits gets n+1 anchors, which are grams of it that do not overlap. At least one anchor
// is then undamaged, so the search looks for anchors exactly, and compares the whole phrase only around them.
type Set struct {
	phrases []phrase
	filter  prefilter
	// anchorLists holds the anchors that share a word of the filter, and listOfWord says which list a word has.
	// The indirection keeps the large table small enough to stay in the processor's cache.
	anchorLists [][]anchor
	listOfWord  [1 << filterBits]uint16
	// verbatim holds the indexes of the phrases that are not folded.
	verbatim []int
}

type phrase struct {
	text           []byte // folded, unless the phrase is verbatim
	maxEdits       int
	firstMatchOnly bool
}

// anchor is the gram at an offset of a phrase.
type anchor struct {
	phrase, offset int
	// mask selects the bytes of gram that count, since a phrase may be shorter than a gram.
	gram, mask uint64
}

// Match is one occurrence of a phrase in a Text.
type Match struct {
	// Phrase is an index into the texts that were given to NewSet.
	Phrase int
	// FirstRow and LastRow differ if the phrase was wrapped.
	FirstRow, LastRow int

	start, end int32 // offsets in the folded text
}

// IsVerbatim reports whether a phrase must be matched byte for byte, because it is in a script that folding would
// drop, such as Chinese.
func IsVerbatim(text string) bool {
	return slices.ContainsFunc([]rune(text), func(r rune) bool { return r > unicode.MaxASCII && unicode.IsLetter(r) })
}

// Validate returns an error if a phrase is too short for a Set.
func Validate(text string) error {
	if !IsVerbatim(text) && len(Fold(text)) < minPhraseSize {
		return fmt.Errorf("%q has fewer than %d letters and digits", text, minPhraseSize)
	}
	return nil
}

var numberPattern = regexp.MustCompile(`\d\d|\b\d\b`)

// editsAllowed returns how many letters may be wrong in a phrase of a given folded size. A phrase with a number
// allows none, because a similar error code means something else.
func editsAllowed(text string, size int) int {
	switch {
	case numberPattern.MatchString(text) || size <= 2*gramSize:
		return 0
	case size < minSizeForTwoEdits:
		return 1
	}
	return 2
}

// NewSet returns a set of phrases, which must have passed Validate. The argument commonText is a sample of what fills
// most logs. Anchors avoid its grams, which makes the search faster and changes no result.
func NewSet(texts []string, commonText string) *Set {
	const commonTextWeight = 100 // A gram of the common text is far worse than one that two phrases share.
	s := &Set{anchorLists: [][]anchor{nil}}
	gramCosts := map[uint64]int{}
	addCosts := func(folded []byte, weight int) {
		for at := 0; at+gramSize <= len(folded); at++ {
			gramCosts[gramAt(folded, at)] += weight
		}
	}
	addCosts(Fold(commonText), commonTextWeight)
	for i, text := range texts {
		if IsVerbatim(text) {
			s.phrases = append(s.phrases, phrase{text: []byte(text)})
			s.verbatim = append(s.verbatim, i)
			continue
		}
		folded := Fold(text)
		s.phrases = append(s.phrases, phrase{text: folded, maxEdits: editsAllowed(text, len(folded))})
		addCosts(folded, 1)
	}
	for i := range s.phrases {
		if !slices.Contains(s.verbatim, i) {
			s.addAnchors(i, gramCosts)
		}
	}
	return s
}

// StopAtFirstMatch makes each call of Find report a phrase at most once. Call it before the set is shared.
func (s *Set) StopAtFirstMatch(index int) { s.phrases[index].firstMatchOnly = true }

// addAnchors chooses the rarest grams of a phrase as its anchors, and enters them in the filter.
func (s *Set) addAnchors(index int, gramCosts map[uint64]int) {
	p := s.phrases[index]
	offsets := []int{0}
	if len(p.text) >= gramSize {
		offsets, _ = rarestGrams(p.text, 0, p.maxEdits+1, gramCosts)
	}
	for _, offset := range offsets {
		text := p.text[offset:min(offset+gramSize, len(p.text))]
		a := anchor{phrase: index, offset: offset, gram: paddedGram(text), mask: math.MaxUint64 >> (64 - 8*len(text))}
		list := &s.listOfWord[wordIndex(a.gram)]
		if *list == 0 {
			*list = uint16(len(s.anchorLists))
			s.anchorLists = append(s.anchorLists, nil)
		}
		s.anchorLists[*list] = append(s.anchorLists[*list], a)
		s.filter.add(text)
	}
}

// rarestGrams returns the offsets of count grams in text[from:] that do not overlap and have the lowest total cost.
func rarestGrams(text []byte, from, count int, gramCosts map[uint64]int) (offsets []int, totalCost int) {
	const maxSkip = 16 // Trying only this many offsets for each gram bounds the work.
	for at := from; count > 0 && at <= min(len(text)-count*gramSize, from+maxSkip); at++ {
		rest, cost := rarestGrams(text, at+gramSize, count-1, gramCosts)
		cost += gramCosts[gramAt(text, at)]
		if offsets == nil || cost < totalCost {
			offsets = append([]int{at}, rest...)
			totalCost = cost
		}
	}
	return offsets, totalCost
}

func gramAt(text []byte, at int) uint64 { return binary.LittleEndian.Uint64(text[at:]) }

// Find appends to matches the phrases that begin in the rows [firstRow, endRow), in the order of their rows.
func (s *Set) Find(t *Text, firstRow, endRow int, matches []Match) []Match {
	from := len(matches)
	matches = s.findFolded(t, firstRow, endRow, matches)
	matches = s.findVerbatim(t, firstRow, endRow, matches)
	byRow := func(a, b Match) int { return a.FirstRow - b.FirstRow }
	if !slices.IsSortedFunc(matches[from:], byRow) {
		slices.SortStableFunc(matches[from:], byRow)
	}
	return matches
}

// findFolded is the part of Find for the phrases that are not verbatim.
func (s *Set) findFolded(t *Text, firstRow, endRow int, matches []Match) []Match {
	const overhang = 256 // The only undamaged anchor of a wrapped phrase may lie in a later row.
	start := int(t.rows[firstRow].folded)
	end := int(min(t.rows[endRow].folded+overhang, t.rows[t.RowCount()].folded))
	// matchedUpTo keeps a phrase from being reported again for each of its anchors.
	matchedUpTo := make([]int32, len(s.phrases))
	row := firstRow
	candidate := s.filter.nextCandidate(t.folded, start, end)
	for ; candidate <= end; candidate = s.filter.nextCandidate(t.folded, candidate+2, end) {
		for at := max(candidate-1, start); at <= candidate && at < end; at++ {
			gram := gramAt(t.folded, at)
			if !s.filter.mayBeginAnchor(gram) {
				continue
			}
			for int(t.rows[row+1].folded) <= at {
				row++
			}
			for _, a := range s.anchorLists[s.listOfWord[wordIndex(gram)]] {
				if gram&a.mask != a.gram || int(matchedUpTo[a.phrase]) > at {
					continue
				}
				match, ok := s.matchAround(t, a, at, row)
				if !ok {
					continue
				}
				matchedUpTo[a.phrase] = match.end
				if match.FirstRow >= firstRow && match.FirstRow < endRow {
					matches = append(matches, match)
					if s.phrases[a.phrase].firstMatchOnly {
						matchedUpTo[a.phrase] = math.MaxInt32
					}
				}
			}
		}
	}
	return matches
}

// findVerbatim is the part of Find for the verbatim phrases. It reports each at most once in a row.
func (s *Set) findVerbatim(t *Text, firstRow, endRow int, matches []Match) []Match {
	if firstRow == endRow || isASCII(t.Raw(firstRow, endRow-1)) {
		return matches
	}
	for _, i := range s.verbatim {
		for row := firstRow; row < endRow; row++ {
			at := bytes.Index(t.Raw(row, endRow-1), s.phrases[i].text)
			if at < 0 {
				break
			}
			row = t.RowAt(int(t.rows[row].raw) + at)
			rowStart := t.rows[row].folded
			matches = append(matches, Match{Phrase: i, FirstRow: row, LastRow: row, start: rowStart, end: rowStart})
		}
	}
	return matches
}

// isASCII reports whether no byte of a text has its high bit set. It tests 16 bytes at a time.
func isASCII(text []byte) bool {
	var bits uint64
	for ; len(text) >= 16; text = text[16:] {
		bits |= binary.LittleEndian.Uint64(text) | binary.LittleEndian.Uint64(text[8:])
	}
	return bits&0x8080808080808080 == 0 && !slices.ContainsFunc(text, func(c byte) bool { return c > unicode.MaxASCII })
}
