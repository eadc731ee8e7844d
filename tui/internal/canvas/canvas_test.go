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
		line.Rect(0, 0, 8, 1).Write(0, text, Style{})
		line.Put(8, '|', Style{})
		if got := line.Render(&Palette{}); got != want {
			t.Errorf("%q is drawn as %q, want %q", text, got, want)
		}
	}
}

func TestWrapCountsColumns(t *testing.T) {
	if got := Wrap("one three 注意力内核", 9); !slices.Equal(got, []string{"one three", "注意力内", "核"}) {
		t.Errorf("got the lines %q, want the long word broken after 8 columns", got)
	}
}

func TestTruncateStartKeepsTheEnd(t *testing.T) {
	for text, want := range map[string]string{"rank 3": "rank 3", "decode rank 3": "…ank 3", "注意力内核": "…内核"} {
		if got := TruncateStart(text, 6); got != want {
			t.Errorf("%q becomes %q, want %q", text, got, want)
		}
	}
}
