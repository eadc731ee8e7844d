package rules

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
)

// Book is all the rules, ready to match. It is safe for concurrent use.
type Book struct {
	Rules []*Rule
	Signs []*Sign
	// Programs are in the order in which their advice is given.
	Programs []*Sign
	Phrases  *phrase.Set
	// Uses says, for each of the phrases, which signs it may be.
	Uses [][]Use

	texts []string
	known map[string]int
}

// Use is a sign's phrase. Its longest part is the one that was found; the others must be around it.
type Use struct {
	*Sign
	before, after []needle
}

// needle is looked for exactly, in a line that is already of interest.
type needle struct {
	text     []byte
	verbatim bool
	rarest   int // the offset of the letter that a search stops at least often
}

// byFrequency orders the folded letters, the commonest first. Digits fold to the first few, and logs are full of them.
const byFrequency = "olszgbe3467arntcdfvpuhkxyj"

// isIn is bytes.Contains, which would stop at each copy of the first letter.
func (n needle) isIn(text []byte) bool {
	for from := n.rarest; from < len(text); from++ {
		at := bytes.IndexByte(text[from:], n.text[n.rarest])
		if at < 0 {
			return false
		}
		from += at
		if bytes.HasPrefix(text[from-n.rarest:], n.text) {
			return true
		}
	}
	return false
}

func needles(texts []string) (found []needle, err error) {
	for _, text := range texts {
		n := needle{text: phrase.Fold(text), verbatim: phrase.IsVerbatim(text)}
		if n.verbatim {
			n.text = []byte(text)
		}
		if len(n.text) == 0 {
			return nil, fmt.Errorf("%q has no letter or digit", text)
		}
		for i, letter := range n.text {
			if strings.IndexByte(byFrequency, letter) > strings.IndexByte(byFrequency, n.text[n.rarest]) {
				n.rarest = i
			}
		}
		found = append(found, n)
	}
	return found, nil
}

// findProgramsOnce spares the search the phrases that only say who wrote a log, which are on most of its lines.
func (b *Book) findProgramsOnce() {
	for i, uses := range b.Uses {
		saysMore := func(u Use) bool { return u.Role != Program && u.Role != Client || !u.IsPlain() }
		if !slices.ContainsFunc(uses, saysMore) {
			b.Phrases.FindOnce(i)
		}
	}
}

// IsPlain reports whether finding the phrase is enough.
func (u *Use) IsPlain() bool {
	return len(u.before)+len(u.after)+len(u.with)+len(u.unless)+len(u.notAfter)+len(u.below) == 0
}

// Holds checks the other parts of the phrase, With and Unless in the rows from first to last, and Below above them.
func (u *Use) Holds(text *phrase.Text, hit phrase.Hit, first, last int) bool {
	const rowsAbove = 40
	before, after := text.Around(hit, first, last)
	raw := text.Raw(first, last)
	if slices.ContainsFunc(u.notAfter, func(n needle) bool { return inOrder(raw, before, []needle{n}) }) {
		return false
	}
	return inOrder(raw, before, u.before) && inOrder(raw, after, u.after) && !hasAny(text, first, last, u.unless) &&
		(len(u.with) == 0 || hasAny(text, first, last, u.with)) && (len(u.below) == 0 || hasAny(text, max(first-rowsAbove, 0), last, u.below))
}

func hasAny(text *phrase.Text, first, last int, needles []needle) bool {
	return slices.ContainsFunc(needles, func(n needle) bool {
		if n.verbatim {
			return bytes.Contains(text.Raw(first, last), n.text)
		}
		return n.isIn(text.Folded(first, last))
	})
}

func inOrder(raw, folded []byte, parts []needle) (found bool) {
	for _, part := range parts {
		if part.verbatim {
			found = bytes.Contains(raw, part.text)
		} else {
			_, folded, found = bytes.Cut(folded, part.text)
		}
		if !found {
			return false
		}
	}
	return true
}

func (b *Book) add(sign *Sign, rule *Rule, role Role) (err error) {
	if sign == nil || len(sign.Any) == 0 {
		return fmt.Errorf("a sign has no phrase under %q", "any")
	}
	sign.Rule, sign.Role, sign.Index = rule, role, len(b.Signs)
	b.Signs = append(b.Signs, sign)
	if sign.Pattern != "" {
		sign.Regexp, err = regexp.Compile(sign.Pattern)
		if err != nil {
			return err
		}
	}
	for into, texts := range map[*[]needle][]string{&sign.with: sign.With, &sign.unless: sign.Unless, &sign.notAfter: sign.NotAfter, &sign.below: sign.Below} {
		*into, err = needles(texts)
		if err != nil {
			return err
		}
	}
	for _, text := range sign.Any {
		if err := b.addPhrase(sign, text); err != nil {
			return err
		}
	}
	return nil
}

func (b *Book) addPhrase(sign *Sign, text string) error {
	parts := strings.Split(text, " * ")
	all, err := needles(parts)
	if err != nil {
		return err
	}
	key := 0
	for i := range all {
		if len(all[i].text) > len(all[key].text) {
			key = i
		}
	}
	if err := phrase.Check(parts[key]); err != nil {
		return err
	}
	index, known := b.known[string(all[key].text)]
	if !known {
		index = len(b.texts)
		b.known[string(all[key].text)], b.texts, b.Uses = index, append(b.texts, parts[key]), append(b.Uses, nil)
	}
	b.Uses[index] = append(b.Uses[index], Use{sign, all[:key], all[key+1:]})
	return nil
}
