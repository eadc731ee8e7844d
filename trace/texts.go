package trace

import (
	"strings"
	"unicode/utf8"
)

// Texts is a column of strings: row i holds Values[IDs[i]].
type Texts struct {
	IDs    []int32
	Values []string

	index map[string]int32 // It maps each of Values to its id, and is built when rows are added.
	size  int              // It is the number of bytes in Values.
}

// At returns the string in a row, or "" if the column was not read.
func (t *Texts) At(row int) string {
	if len(t.IDs) == 0 {
		return ""
	}
	return t.Values[t.IDs[row]]
}

// intern returns the id of text, and adds a copy of it to the dictionary if it is new. So the caller may pass a view
// of a buffer. Id 0 is always the empty string.
func (t *Texts) intern(text string) int32 {
	if t.index == nil {
		t.index = make(map[string]int32, len(t.Values))
		for id, value := range t.Values {
			t.index[value] = int32(id)
		}
	}
	if len(t.Values) == 0 {
		t.Values = append(t.Values, "")
	}
	if text == "" {
		return 0
	}
	if id, ok := t.index[text]; ok {
		return id
	}
	if !utf8.ValidString(text) { // Arrow readers reject invalid UTF-8.
		return t.intern(strings.ToValidUTF8(text, "\uFFFD"))
	}
	text = strings.Clone(text)
	id := int32(len(t.Values))
	t.index[text] = id
	t.Values = append(t.Values, text)
	t.size += len(text)
	return id
}

// appendRows adds the given rows of another column. It looks up each distinct string only once.
func (t *Texts) appendRows(from *Texts, rows []int32) {
	if len(from.IDs) == 0 {
		t.intern("")
		t.IDs = append(t.IDs, make([]int32, len(rows))...)
		return
	}
	idPlusOne := make([]int32, len(from.Values))
	for _, row := range rows {
		old := from.IDs[row]
		if idPlusOne[old] == 0 {
			idPlusOne[old] = t.intern(from.Values[old]) + 1
		}
		t.IDs = append(t.IDs, idPlusOne[old]-1)
	}
}

// reset empties the column. It does not reuse the memory of Values, which a reader may share between batches.
func (t *Texts) reset() {
	t.IDs = t.IDs[:0]
	t.Values = nil
	t.size = 0
	clear(t.index)
}

// useSharedDictionary sets Values to a slice that others use too. Adding a string later copies the slice first.
func (t *Texts) useSharedDictionary(values []string) {
	t.Values = values[:len(values):len(values)]
	t.index = nil
}
