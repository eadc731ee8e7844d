package finding

import (
	"slices"
	"strings"
	"testing"
)

func TestBySeverityPutsTheMostSevereAndCostlyFirst(t *testing.T) {
	findings := []Finding{
		{ID: "costly info", Severity: Info, CostShare: new(0.9)},
		{ID: "warning of unknown cost", Severity: Warning},
		{ID: "costly warning", Severity: Warning, CostShare: new(0.2)},
		{ID: "error", Severity: Error},
	}
	slices.SortFunc(findings, BySeverity)
	var got []string
	for _, f := range findings {
		got = append(got, f.ID)
	}
	want := []string{"error", "costly warning", "warning of unknown cost", "costly info"}
	if !slices.Equal(got, want) {
		t.Errorf("got the order %q, want %q", got, want)
	}
}

func TestRegisterRefusesAnIDThatIsTaken(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("got no panic, want one")
		}
	}()
	Register(WorkerLost, "watch", "Another meaning.")
}

// hostile holds a terminal escape, a line break and a Markdown link in each text.
var hostile = Finding{
	ID:       "an-id",
	Severity: Warning,
	Summary:  "a\x1b[2J",
	Evidence: []Evidence{{File: "x.log", Line: 3, Text: "b\n[c](d)"}},
	Advice:   "<e>",
}

func TestTextCannotControlATerminal(t *testing.T) {
	var got strings.Builder
	hostile.WriteText(&got)
	want := "\nwarning  an-id  a\\x1b[2J\n         x.log:3: b\\n[c](d)\n         <e>\n"
	if got.String() != want {
		t.Errorf("got %q, want %q", got.String(), want)
	}
}

func TestMarkdownKeepsTextAsText(t *testing.T) {
	want := "- **warning** `an-id`: " + `a\\x1b\[2J` + "\n  - " + `x.log\:3\: b\\n\[c\](d)` + "\n  - " + `\<e\>` + "\n"
	if got := hostile.Markdown(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
