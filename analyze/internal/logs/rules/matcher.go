package rules

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
)

// maxRowsAbove is how far above a line Sign.Below is looked for. It covers a typical traceback.
const maxRowsAbove = 40

// Matcher decides whether a line in which the longest part of one of a sign's phrases was found matches the sign.
type Matcher struct {
	*Sign
	// before and after are the other parts of the phrase.
	before, after []literal
}

// HasConditions reports whether Matches has anything to check. If not, finding the phrase is enough.
func (m *Matcher) HasConditions() bool {
	return len(m.before)+len(m.after)+len(m.with)+len(m.unless)+len(m.notAfter)+len(m.below) > 0
}

// Matches checks the other parts of the phrase, and all of the sign's conditions but its Pattern,
// against the line that takes up the rows from first to last.
func (m *Matcher) Matches(text *phrase.Text, match phrase.Match, first, last int) bool {
	before, after := text.FoldedAround(match, first, last)
	raw := text.Raw(first, last)
	isBefore := func(l literal) bool { return containsInOrder(raw, before, []literal{l}) }
	switch {
	case slices.ContainsFunc(m.notAfter, isBefore):
		return false
	case !containsInOrder(raw, before, m.before) || !containsInOrder(raw, after, m.after):
		return false
	case containsAny(text, first, last, m.unless):
		return false
	case len(m.with) > 0 && !containsAny(text, first, last, m.with):
		return false
	}
	return len(m.below) == 0 || containsAny(text, max(first-maxRowsAbove, 0), last, m.below)
}

// literal is a phrase that is looked for without edits, in a line that is already of interest.
type literal struct {
	// text is folded, unless the literal is verbatim.
	text     []byte
	verbatim bool
	// rarest is the offset in text of the letter that is least common in logs.
	rarest int
}

// lettersByFrequency orders the folded letters, the most common first. Digits fold to the first few, and logs are
// full of them.
const lettersByFrequency = "olszgbe3467arntcdfvpuhkxyj"

// newLiterals folds each text. It fails for one of which nothing would remain.
func newLiterals(texts []string) ([]literal, error) {
	var literals []literal
	for _, text := range texts {
		l := literal{text: phrase.Fold(text), verbatim: phrase.IsVerbatim(text)}
		if l.verbatim {
			l.text = []byte(text)
		}
		if len(l.text) == 0 {
			return nil, fmt.Errorf("%q has no letter or digit", text)
		}
		for i, letter := range l.text {
			if strings.IndexByte(lettersByFrequency, letter) > strings.IndexByte(lettersByFrequency, l.text[l.rarest]) {
				l.rarest = i
			}
		}
		literals = append(literals, l)
	}
	return literals, nil
}

// isIn reports whether a text contains the literal. It searches for the literal's rarest letter, which is faster than
// bytes.Contains, since that stops at each copy of the first letter.
func (l literal) isIn(text []byte) bool {
	for from := l.rarest; from < len(text); from++ {
		at := bytes.IndexByte(text[from:], l.text[l.rarest])
		if at < 0 {
			return false
		}
		from += at
		if bytes.HasPrefix(text[from-l.rarest:], l.text) {
			return true
		}
	}
	return false
}

// containsAny reports whether the rows from first to last hold any of the literals.
func containsAny(text *phrase.Text, first, last int, literals []literal) bool {
	return slices.ContainsFunc(literals, func(l literal) bool {
		if l.verbatim {
			return bytes.Contains(text.Raw(first, last), l.text)
		}
		return l.isIn(text.Folded(first, last))
	})
}

// containsInOrder reports whether a folded text holds all the literals, one after another.
// A verbatim literal may be anywhere in the raw text.
func containsInOrder(raw, folded []byte, literals []literal) bool {
	for _, l := range literals {
		var found bool
		if l.verbatim {
			found = bytes.Contains(raw, l.text)
		} else {
			_, folded, found = bytes.Cut(folded, l.text)
		}
		if !found {
			return false
		}
	}
	return true
}
