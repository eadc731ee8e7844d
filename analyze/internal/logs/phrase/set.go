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
	gramSize  = 8 // of the pieces that are looked for exactly
	leastSize = 5
)

// Set is the phrases to look for. It is safe for concurrent use.
//
// A phrase that may have n edits has n+1 pieces, so that one is sure to be
// whole. A filter says where a piece may begin.
type Set struct {
	phrases []phrase
	filter  filter
	// anchors are listed by the filter's word, through a table small enough to stay in the processor's cache.
	anchors  [][]anchor
	listOf   [1 << filterBits]uint16
	verbatim []int
}

type phrase struct {
	text  []byte
	edits int
	once  bool
}

type anchor struct {
	phrase, offset int
	gram, mask     uint64 // a phrase may be shorter than a gram
}

// Hit is one phrase, found over the rows from First to Last.
type Hit struct {
	Phrase, First, Last int
	start, end          int32 // in the folded text
}

// IsVerbatim reports whether a phrase is in a script that folding would drop, such as Chinese.
func IsVerbatim(text string) bool {
	return slices.ContainsFunc([]rune(text), func(r rune) bool { return r > unicode.MaxASCII && unicode.IsLetter(r) })
}

// Check returns an error unless a set can hold the phrase.
func Check(text string) error {
	if !IsVerbatim(text) && len(Fold(text)) < leastSize {
		return fmt.Errorf("%q has fewer than %d letters and digits", text, leastSize)
	}
	return nil
}

var code = regexp.MustCompile(`\d\d|\b\d\b`)

// editsAllowed is 0 for a phrase with a number, since its neighbours mean other things.
func editsAllowed(text string, size int) int {
	switch {
	case code.MatchString(text) || size <= 2*gramSize:
		return 0
	case size < 28:
		return 1
	}
	return 2
}

// NewSet takes phrases that have passed Check. A hit names one by its index.
// Ordinary is text such as fills most logs, in which the search should seldom stop.
func NewSet(texts []string, ordinary string) *Set {
	const commonness = 100
	s := &Set{anchors: [][]anchor{nil}}
	uses := map[uint64]int{}
	count := func(folded []byte, weight int) {
		for at := 0; at+gramSize <= len(folded); at++ {
			uses[gramAt(folded, at)] += weight
		}
	}
	count(Fold(ordinary), commonness)
	for i, text := range texts {
		if IsVerbatim(text) {
			s.phrases, s.verbatim = append(s.phrases, phrase{text: []byte(text)}), append(s.verbatim, i)
			continue
		}
		folded := Fold(text)
		s.phrases = append(s.phrases, phrase{text: folded, edits: editsAllowed(text, len(folded))})
		count(folded, 1)
	}
	for i := range s.phrases {
		if !slices.Contains(s.verbatim, i) {
			s.index(i, uses)
		}
	}
	return s
}

// FindOnce lets Find stop looking for a phrase after its first hit. It must be called before the set is shared.
func (s *Set) FindOnce(index int) { s.phrases[index].once = true }

// index anchors each piece by a gram that is seldom used.
func (s *Set) index(i int, uses map[uint64]int) {
	p := s.phrases[i]
	places := []int{0}
	if len(p.text) >= gramSize {
		places, _ = rarestGrams(p.text, 0, p.edits+1, uses)
	}
	for _, at := range places {
		piece := p.text[at:min(at+gramSize, len(p.text))]
		a := anchor{i, at, padded(piece), math.MaxUint64 >> (64 - 8*len(piece))}
		list := &s.listOf[filterWord(a.gram)]
		if *list == 0 {
			*list = uint16(len(s.anchors))
			s.anchors = append(s.anchors, nil)
		}
		s.anchors[*list] = append(s.anchors[*list], a)
		s.filter.add(piece)
	}
}

// rarestGrams places so many that do not overlap. It looks only a little way on, which bounds the work.
func rarestGrams(text []byte, from, count int, uses map[uint64]int) (places []int, total int) {
	const reach = 16
	for at := from; count > 0 && at <= min(len(text)-count*gramSize, from+reach); at++ {
		rest, sum := rarestGrams(text, at+gramSize, count-1, uses)
		sum += uses[gramAt(text, at)]
		if places == nil || sum < total {
			places, total = append([]int{at}, rest...), sum
		}
	}
	return places, total
}

func gramAt(text []byte, at int) uint64 { return binary.LittleEndian.Uint64(text[at:]) }

// Find appends the hits that begin in the rows from first up to limit, in the order of their rows.
func (s *Set) Find(t *Text, first, limit int, hits []Hit) []Hit {
	const overhang = 256 // a phrase's only whole piece may be in a later row
	from := len(hits)
	end := int(min(t.rows[limit].folded+overhang, t.rows[t.Len()].folded))
	foundUpTo := make([]int32, len(s.phrases))
	start, row := int(t.rows[first].folded), first
	for next := s.filter.next(t.folded, start, end); next <= end; next = s.filter.next(t.folded, next+2, end) {
		for at := max(next-1, start); at <= next && at < end; at++ {
			gram := gramAt(t.folded, at)
			if !s.filter.begins(gram) {
				continue
			}
			for int(t.rows[row+1].folded) <= at {
				row++
			}
			for _, a := range s.anchors[s.listOf[filterWord(gram)]] {
				if gram&a.mask != a.gram || int(foundUpTo[a.phrase]) > at {
					continue
				}
				if hit, ok := s.confirm(t, a, at, row); ok {
					foundUpTo[a.phrase] = hit.end
					if hit.First >= first && hit.First < limit {
						hits = append(hits, hit)
						if s.phrases[a.phrase].once {
							foundUpTo[a.phrase] = math.MaxInt32
						}
					}
				}
			}
		}
	}
	hits = s.findVerbatim(t, first, limit, hits)
	if byRow := func(a, b Hit) int { return a.First - b.First }; !slices.IsSortedFunc(hits[from:], byRow) {
		slices.SortStableFunc(hits[from:], byRow)
	}
	return hits
}

func (s *Set) findVerbatim(t *Text, first, limit int, hits []Hit) []Hit {
	if first == limit || isASCII(t.Raw(first, limit-1)) {
		return hits
	}
	for _, i := range s.verbatim {
		for row := first; row < limit; row++ {
			at := bytes.Index(t.Raw(row, limit-1), s.phrases[i].text)
			if at < 0 {
				break
			}
			row = t.RowAt(int(t.rows[row].raw) + at)
			hits = append(
				hits,
				Hit{Phrase: i, First: row, Last: row, start: t.rows[row].folded, end: t.rows[row].folded},
			)
		}
	}
	return hits
}

func isASCII(text []byte) bool {
	var bits uint64
	for ; len(text) >= 16; text = text[16:] {
		bits |= binary.LittleEndian.Uint64(text) | binary.LittleEndian.Uint64(text[8:])
	}
	return bits&0x8080808080808080 == 0 && !slices.ContainsFunc(text, func(c byte) bool { return c > unicode.MaxASCII })
}
