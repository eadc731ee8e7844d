package canvas

import (
	"slices"
	"testing"
)

func TestTextStaysTextAndInItsColumns(t *testing.T) {
	for text, want := range map[string]string{
		"注意力":           "注意力  |",
		"a注意力内核":        "a注意力…|",
		"注意力内核":         "注意力 …|",
		"\x1b[2J":       `\x1b[2J |`,
		"a\nb\u009b":    `a\nb\u0…|`,
		"e\u0301👍🏽\xff": "é👍\uFFFD    |",
	} {
		line := New(9, 1)
		line.Part(0, 0, 8, 1).Write(0, text, Style{})
		line.Put(8, '|', Style{})
		if line.Render(&Palette{}) != want {
			t.Errorf("%q is drawn as %q, want %q", text, line.Render(&Palette{}), want)
		}
	}
}

func TestWrapCountsColumns(t *testing.T) {
	if got := Wrap("one three 注意力内核", 9); !slices.Equal(got, []string{"one three", "注意力内", "核"}) {
		t.Errorf("%q", got)
	}
}
