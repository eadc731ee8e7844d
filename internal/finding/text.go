package finding

import (
	"fmt"
	"io"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
)

// textIndent aligns a finding's later lines with its id.
const textIndent = "         "

// WriteHeadline writes an empty line and then the finding's severity, id and summary, wrapped for a terminal.
func (f Finding) WriteHeadline(out io.Writer) {
	fmt.Fprintln(out)
	format.WriteWrapped(out, "", textIndent, f.headline())
}

func (f Finding) headline() string {
	return fmt.Sprintf("%-8s %s  %s", f.Severity, f.ID, f.Summary)
}

// WriteText writes an empty line and then the whole finding, for a terminal.
func (f Finding) WriteText(out io.Writer) {
	if len(f.Evidence) == 0 {
		// These summaries are also printed on standard error, unwrapped, so one search finds both.
		fmt.Fprintf(out, "\n%s\n", format.Printable(f.headline()))
	} else {
		f.WriteHeadline(out)
	}
	for _, evidence := range f.Evidence {
		format.WriteWrapped(out, textIndent, textIndent, evidence.String())
	}
	if f.Advice != "" {
		format.WriteWrapped(out, textIndent, textIndent, f.Advice)
	}
}

// Markdown returns the finding as one item of a Markdown list, with its evidence and advice nested in it.
func (f Finding) Markdown() string {
	var out strings.Builder
	fmt.Fprintf(&out, "- **%s** `%s`: %s\n", f.Severity, f.ID, format.EscapeMarkdown(f.Summary))
	for _, evidence := range f.Evidence {
		fmt.Fprintf(&out, "  - %s\n", format.EscapeMarkdown(evidence.String()))
	}
	if f.Advice != "" {
		fmt.Fprintf(&out, "  - %s\n", format.EscapeMarkdown(f.Advice))
	}
	return out.String()
}

// String returns the evidence's text, after its file and line if it quotes a log.
func (e Evidence) String() string {
	if e.Line > 0 {
		return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Text)
	}
	return e.Text
}
