package format

import (
	"fmt"
	"strings"
)

// Section is one titled part of a report. Text, Markdown, the terminal browser and HTML all draw the same sections.
// Its strings are plain text, and each renderer escapes them.
type Section struct {
	// ID names the section in links, such as "steps". It does not change when the title does.
	ID    string
	Title string
	// ShortTitle names the section in a navigation bar. If it is empty, Title does.
	ShortTitle string
	Tables     []Table
	// Notes are paragraphs that follow the tables.
	Notes []string
}

// AddTable appends the table, unless it has no rows.
func (s *Section) AddTable(table Table) {
	if len(table.Rows) > 0 {
		s.Tables = append(s.Tables, table)
	}
}

// AddNote appends a paragraph, formatted as by fmt.Sprintf.
func (s *Section) AddNote(message string, values ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(message, values...))
}

// IsEmpty reports whether the section has neither a table nor a note.
func (s *Section) IsEmpty() bool { return len(s.Tables) == 0 && len(s.Notes) == 0 }

// Text returns the section for a terminal, without the columns that are marked Extra.
func (s *Section) Text() string {
	var out strings.Builder
	WriteWrapped(&out, "", paragraphIndent, s.Title)
	for _, table := range s.Tables {
		if table.Title != "" {
			WriteParagraph(&out, table.Title)
		}
		out.WriteString(table.Text(paragraphIndent))
	}
	for _, note := range s.Notes {
		WriteParagraph(&out, note)
	}
	return out.String()
}

// Markdown returns the section in GitHub's Markdown, under a second-level heading.
func (s *Section) Markdown() string {
	var out strings.Builder
	fmt.Fprintf(&out, "## %s\n", EscapeMarkdown(s.Title))
	for _, table := range s.Tables {
		if table.Title != "" {
			fmt.Fprintf(&out, "\n### %s\n", EscapeMarkdown(table.Title))
		}
		if table.Help != "" {
			fmt.Fprintf(&out, "\n%s\n", EscapeMarkdown(table.Help))
		}
		out.WriteString("\n" + table.Markdown())
	}
	for _, note := range s.Notes {
		fmt.Fprintf(&out, "\n%s\n", EscapeMarkdown(note))
	}
	return out.String()
}

// Fact is one labelled line of a description. A fact with no label continues the one before it.
type Fact struct{ Label, Text string }

// Limiter shortens the lists of a report so that the report fits a screen.
type Limiter struct {
	// Detail turns the shortening off.
	Detail bool
	// Abridged records that some list was shortened, so that the report can say so.
	Abridged bool
}

// Exceeds reports whether a list of the given length must be shortened to fit the limit, and records it if so.
func (l *Limiter) Exceeds(length, limit int) bool {
	if l.Detail || length <= limit {
		return false
	}
	l.Abridged = true
	return true
}

// Limit returns the first limit items, or all of them if the limiter is set to Detail.
func Limit[T any](l *Limiter, items []T, limit int) []T {
	if l.Exceeds(len(items), limit) {
		return items[:limit]
	}
	return items
}
