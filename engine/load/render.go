package load

import (
	"fmt"
	"io"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
)

// title names the model and the route, and says whether the run was interrupted.
func (r *Report) Title() string {
	title := collapseSpaces(r.Model) + " on " + r.Route
	if r.Interrupted {
		title += ", interrupted: requests that were under way are left out"
	}
	return title
}

// Tables returns the throughput table, the latency table and, if any request failed, the table of errors.
// It also works on a report that was decoded from JSON.
func (r *Report) Tables() []Table {
	tables := r.figureTables()
	if errors := r.errorTable(); len(errors.Rows) > 0 {
		tables = append(tables, Table{"Errors", errors})
	}
	return tables
}

// figureTables returns the tables that every report has.
func (r *Report) figureTables() []Table {
	return []Table{{"Throughput", r.throughputTable()}, {"Latency", r.latencyTable()}}
}

// throughputTable has one row for each level. It leaves out the optional columns that no level has a value for.
func (r *Report) throughputTable() format.Table {
	const offeredRate, acceptanceLength = "offered/s", "acceptance length"
	figures := format.NumericColumns(
		"requests", "failed", offeredRate, "req/s", "tok/s in", "tok/s out", "cache hits", acceptanceLength)
	table := format.Table{Columns: append(format.TextColumns("level"), figures...)}
	for _, level := range r.Levels {
		table.AddRow(
			level.Level().String(),
			format.Count(level.Requests),
			format.Count(level.Failed),
			format.OrUnknown(level.OfferedRate, format.Number),
			format.Number(level.RequestsPerSecond),
			format.OrUnknown(level.PromptTokensPerSecond, format.Number),
			format.OrUnknown(level.OutputTokensPerSecond, format.Number),
			format.OrUnknown(level.CacheHitRate, format.PrecisePercent),
			format.OrUnknown(level.AcceptanceLength, format.Number),
		)
	}
	table.DropUnknownColumns(offeredRate, acceptanceLength)
	return table
}

// latencyTable has one row for each latency that a level measured. Only a level's first row names the level.
func (r *Report) latencyTable() format.Table {
	figures := format.NumericColumns("p50", "p90", "p99", "count")
	table := format.Table{Columns: append(format.TextColumns("level", "latency"), figures...)}
	for _, level := range r.Levels {
		levelName := level.Level().String()
		addRow := func(name string, latency Latency) {
			if latency.Count == 0 {
				return
			}
			table.AddRow(levelName, name, percentileText(latency.P50NS), percentileText(latency.P90NS),
				percentileText(latency.P99NS), format.Count(latency.Count))
			levelName = ""
		}
		if level.LaterTurnTTFT.Count > 0 {
			addRow("TTFT, first turn", level.FirstTurnTTFT)
			addRow("TTFT, later turns", level.LaterTurnTTFT)
		} else {
			addRow("TTFT", level.FirstTurnTTFT)
		}
		addRow("TPOT", level.TimePerToken)
		addRow("end-to-end", level.EndToEnd)
	}
	return table
}

// percentileText formats a latency percentile, which is nil if it falls on a request that failed.
func percentileText(nanoseconds *int64) string {
	if nanoseconds == nil {
		return "failed"
	}
	return format.Duration(*nanoseconds)
}

// errorTable has one row for each group of similar failures in each level.
func (r *Report) errorTable() format.Table {
	table := format.Table{Columns: append(format.TextColumns("level", "error"), format.NumericColumns("requests")...)}
	for _, level := range r.Levels {
		for _, group := range level.Errors {
			table.AddRow(level.Level().String(), group.Error(), format.Count(group.Count))
		}
	}
	return table
}

// errorLines returns one printable line for each group of similar failures. Text and Markdown use
// these lines in place of errorTable, because a server's error is often too long for a column.
func (r *Report) errorLines() []string {
	const maxErrorCharacters = 400
	var lines []string
	for _, level := range r.Levels {
		for _, group := range level.Errors {
			note := "the first after " + format.Duration(group.ElapsedNS)
			if group.ReusedConnection {
				note += " on a reused connection"
			}
			if group.Varies {
				note += "; numbers or ids vary"
			}
			line := fmt.Sprintf("%s: %d × %.*s (%s)",
				level.Level(), group.Count, maxErrorCharacters, collapseSpaces(group.Error()), note)
			lines = append(lines, format.Printable(line))
		}
	}
	return lines
}

// collapseSpaces replaces each run of white space, including line breaks, with one space.
func collapseSpaces(text string) string {
	return strings.Join(strings.Fields(text), " ")
}

// WriteText writes the report for a terminal.
func (r *Report) WriteText(out io.Writer) error {
	var text strings.Builder
	fmt.Fprintln(&text, format.Printable(r.Title()))
	for _, table := range r.figureTables() {
		fmt.Fprint(&text, "\n", table.Text(""))
	}
	if lines := r.errorLines(); len(lines) > 0 {
		fmt.Fprintf(&text, "\nErrors\n  %s\n", strings.Join(lines, "\n  "))
	}
	for _, f := range r.Findings {
		f.WriteText(&text)
	}
	_, err := io.WriteString(out, text.String())
	return err
}

// WriteMarkdown writes the report as Markdown, for an issue or a wiki.
func (r *Report) WriteMarkdown(out io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "## %s\n", format.EscapeMarkdown(r.Title()))
	for _, table := range r.figureTables() {
		fmt.Fprint(&text, "\n", table.Markdown())
	}
	if lines := r.errorLines(); len(lines) > 0 {
		fmt.Fprintf(&text, "\n### Errors\n\n    %s\n", strings.Join(lines, "\n    "))
	}
	if len(r.Findings) > 0 {
		fmt.Fprint(&text, "\n### Findings\n\n")
	}
	for _, f := range r.Findings {
		text.WriteString(f.Markdown())
	}
	_, err := io.WriteString(out, text.String())
	return err
}
