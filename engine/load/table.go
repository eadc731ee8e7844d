package load

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/text/language"
	textmessage "golang.org/x/text/message"
)

var english = textmessage.NewPrinter(language.English)

func itoa(n int64) string { return english.Sprint(n) }

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// durationText has three digits.
func durationText(ns int64) string {
	value, unit := float64(ns)/float64(time.Millisecond), " ms"
	if value >= 999.5 {
		value, unit = value/1000, " s"
	}
	return threeDigits(value) + unit
}

func threeDigits(value float64) string {
	switch {
	case value < 9.995:
		return strconv.FormatFloat(value, 'f', 2, 64)
	case value < 99.95:
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	return itoa(int64(value + 0.5))
}

// oneLine keeps a server's words from moving a terminal's cursor.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return '\ufffd'
		}
		return r
	}, strings.Join(strings.Fields(text), " "))
}

func known(value *float64, text func(float64) string) string {
	if value == nil {
		return "-"
	}
	return text(*value)
}

// tables returns the rates and the latencies, each under its heading row.
func (r *Report) tables() [2][][]string {
	rates := [][]string{
		{"level", "requests", "failed", "offered/s", "req/s", "tok/s in", "tok/s out", "cache hits", "accepted"},
	}
	times := [][]string{{"level", "latency", "p50", "p90", "p99", "count"}}
	for _, l := range r.Levels {
		rates = append(rates, []string{
			l.level.String(),
			itoa(int64(l.Requests)),
			itoa(int64(l.Failed)),
			known(l.OfferedRate, threeDigits),
			threeDigits(l.RequestsPerSecond),
			known(l.PromptTokensPerSecond, threeDigits),
			known(l.OutputTokensPerSecond, threeDigits),
			known(l.CacheHitRate, percent),
			known(l.AcceptanceLength, threeDigits),
		})
		name, first := l.level.String(), "first token"
		if l.LaterTurnTTFT.Count > 0 {
			first += ", first turn"
		}
		for i, latency := range []Latency{l.FirstTurnTTFT, l.LaterTurnTTFT, l.TimePerToken, l.EndToEnd} {
			if latency.Count == 0 {
				continue
			}
			row := []string{name, []string{first, "first token, later turns", "per token", "end to end"}[i]}
			for _, ns := range []*int64{latency.P50NS, latency.P90NS, latency.P99NS} {
				row = append(row, "failed")
				if ns != nil {
					row[len(row)-1] = durationText(*ns)
				}
			}
			times, name = append(times, append(row, itoa(int64(latency.Count)))), ""
		}
	}
	for _, optional := range []string{"offered/s", "accepted"} {
		column := slices.Index(rates[0], optional)
		if !slices.ContainsFunc(rates[1:], func(row []string) bool { return row[column] != "-" }) {
			for i, row := range rates {
				rates[i] = slices.Delete(row, column, column+1)
			}
		}
	}
	return [2][][]string{rates, times}
}

func (r *Report) title() string {
	title := oneLine(r.Model) + " on " + r.Route
	if r.Interrupted {
		title += ", interrupted: requests that were under way are left out"
	}
	return title
}

func (r *Report) errorLines() (lines []string) {
	for _, l := range r.Levels {
		for _, e := range l.Errors {
			how := ""
			if e.ReusedConnection {
				how = " on a reused connection"
			}
			if e.Varies {
				how += "; numbers or ids vary"
			}
			lines = append(
				lines,
				fmt.Sprintf(
					"%s: %d × %.400s (the first after %s%s)",
					l.level,
					e.Count,
					oneLine(e.Error()),
					durationText(e.ElapsedNS),
					how,
				),
			)
		}
	}
	return lines
}

func (f Finding) details() string {
	var parts []string
	for _, e := range f.Evidence {
		parts = append(parts, oneLine(e.Text))
	}
	return strings.Join(parts, "; ")
}

// WriteText writes the report for a terminal.
func (r *Report) WriteText(out io.Writer) error {
	var text strings.Builder
	fmt.Fprintln(&text, r.title())
	for _, rows := range r.tables() {
		fmt.Fprintln(&text)
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		for _, row := range rows {
			fmt.Fprintln(table, strings.Join(row, "\t"))
		}
		_ = table.Flush() // a Builder takes anything
	}
	if lines := r.errorLines(); len(lines) > 0 {
		fmt.Fprintf(&text, "\nErrors\n  %s\n", strings.Join(lines, "\n  "))
	}
	for _, f := range r.Findings {
		fmt.Fprintf(
			&text,
			"\n%-7s  %s\n%9s%s\n%9s%s\n",
			f.Severity,
			wrapped(f.ID+"  "+f.Summary),
			"",
			wrapped(f.details()+"."),
			"",
			wrapped(f.Advice),
		)
	}
	_, err := io.WriteString(out, text.String())
	return err
}

// fullLine is as many words as fit beside a finding's severity in 100 columns, and the space after them.
var fullLine = regexp.MustCompile(`(.{1,91}|\S+)(?: +|$)`)

func wrapped(text string) string {
	return strings.TrimSpace(fullLine.ReplaceAllString(text, "$1\n         "))
}

var markdownSyntax = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~$#!@:]")

// WriteMarkdown writes the report for an issue or a wiki.
func (r *Report) WriteMarkdown(out io.Writer) error {
	plain := func(text string) string { return markdownSyntax.ReplaceAllString(text, `\$0`) }
	var text strings.Builder
	fmt.Fprintf(&text, "## %s\n", plain(r.title()))
	for _, rows := range r.tables() {
		fmt.Fprintf(&text, "\n| %s |\n|%s\n", strings.Join(rows[0], " | "), strings.Repeat("---|", len(rows[0])))
		for _, row := range rows[1:] {
			fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
		}
	}
	if lines := r.errorLines(); len(lines) > 0 {
		fmt.Fprintf(&text, "\n### Errors\n\n    %s\n", strings.Join(lines, "\n    "))
	}
	if len(r.Findings) > 0 {
		fmt.Fprint(&text, "\n### Findings\n\n")
	}
	for _, f := range r.Findings {
		fmt.Fprintf(
			&text,
			"- **%s** `%s`: %s (%s). %s\n",
			f.Severity,
			f.ID,
			f.Summary,
			plain(f.details()),
			plain(f.Advice),
		)
	}
	_, err := io.WriteString(out, text.String())
	return err
}
