package load

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// title names the model and the route, and says whether the run was interrupted.
func (r *Report) title() string {
	title := collapseSpaces(r.Model) + " on " + r.Route
	if r.Interrupted {
		title += ", interrupted: requests that were under way are left out"
	}
	return title
}

// Section returns the report's throughput, latency and errors for another renderer, such as the HTML page.
// It also works on a report that was decoded from JSON.
func (r *Report) Section() format.Section {
	section := format.Section{ID: "bench", Title: "Load"}
	section.AddTable(r.withThroughputChart(r.throughputTable()))
	section.AddTable(r.latencyTable())
	section.AddTable(r.errorTable())
	section.AddNote("As the client saw it: %s.", r.title())
	return section
}

// figureTables returns the tables that the text and Markdown reports have.
func (r *Report) figureTables() []format.Table {
	return []format.Table{r.throughputTable(), r.latencyTable()}
}

// withThroughputChart adds to the throughput table a bar for each level's output tokens a second.
func (r *Report) withThroughputChart(table format.Table) format.Table {
	rates := make([]float64, len(r.Levels))
	var maxRate float64
	for i, level := range r.Levels {
		if level.OutputTokensPerSecond != nil {
			rates[i] = *level.OutputTokensPerSecond
		}
		maxRate = max(maxRate, rates[i])
	}
	table.Columns = slices.Insert(table.Columns, 1, format.ChartColumn(0))
	for i, rate := range rates {
		bar := format.Bar{Class: format.ComputeBar, Label: "tok/s out", Share: stats.Share(rate, maxRate)}
		table.Rows[i] = slices.Insert(table.Rows[i], 1, format.Cell{Bars: []format.Bar{bar}})
	}
	return table
}

// throughputTable has one row for each level. It leaves out the optional columns that no level has a value for.
func (r *Report) throughputTable() format.Table {
	const offeredRate, acceptanceLength = "offered/s", "acceptance length"
	figures := format.NumericColumns(
		"requests", "failed", offeredRate, "req/s", "tok/s in", "tok/s out", "cache hits", acceptanceLength)
	table := format.Table{Title: "Throughput", Columns: append(format.TextColumns("level"), figures...)}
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
	table := format.Table{
		Title:   "Latency",
		Help:    "TTFT is the time to first token, and TPOT is the time per output token after the first.",
		Columns: append(format.TextColumns("level", "latency"), figures...),
	}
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
	columns := []format.Column{{Name: "level"}, {Name: "error", Style: format.Prose}, {Name: "requests", Numeric: true}}
	table := format.Table{Title: "Errors", Columns: columns}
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
	fmt.Fprintln(&text, format.Printable(r.title()))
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
	fmt.Fprintf(&text, "## %s\n", format.EscapeMarkdown(r.title()))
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
