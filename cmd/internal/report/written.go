package report

import (
	"context"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// Written is what a command says of the trace that it wrote.
type Written struct {
	Trace           string            `json:"trace"`
	Workers         int               `json:"workers"`
	Events          int64             `json:"events"`
	Dropped         int64             `json:"dropped"`
	Findings        []finding.Finding `json:"findings"`
	MissingCounters []string          `json:"missing_counters"`

	idle bool // it holds counters at most
}

// Describe reads a new trace, and warns of what it has lost.
func Describe(path string, out *console.Console) (Written, error) {
	reader, err := trace.Open(path)
	if err != nil {
		return Written{}, err
	}
	defer reader.Close()
	result := Written{
		Trace:           path,
		Events:          reader.Len(),
		Findings:        analyze.Losses(reader),
		MissingCounters: analyze.MissingCounters(reader),
	}
	for _, worker := range reader.Workers() {
		result.Dropped += worker.Dropped
		if worker.Role != trace.HostRole && worker.Role != trace.ClientRole {
			result.Workers++
		}
	}
	var samples int64
	err = reader.Scan(
		context.Background(),
		trace.Query{Kinds: []trace.Kind{trace.Counter}},
		func(batch *trace.Batch) error {
			samples += int64(batch.Len())
			return nil
		},
	)
	result.idle = samples == result.Events
	out.Warn(result.Findings)
	return result, err
}

// PrintWritten makes a new trace the result of a command.
func (s Style) PrintWritten(path string, out *console.Console) error {
	result, err := Describe(path, out)
	if err != nil {
		return err
	}
	for _, note := range result.MissingCounters {
		out.Say("note: %s", note)
	}
	return s.Print(result, result.Findings...)
}

// Lines says what the trace holds, and what to do next.
func (w Written) Lines() (holds, next string) {
	path := format.Printable(console.QuotePath(w.Trace))
	next = "Next: kernelight analyze " + path
	if w.Events == 0 {
		next = "It is empty: the workers did no work while they were recorded."
	} else if w.idle {
		next = "It holds only counters: the workers did no work while they were recorded."
	}
	events := humanize.Comma(w.Events) + " " + english.PluralWord(int(min(w.Events, 2)), "event", "")
	return fmt.Sprintf(
		"Wrote %s: %s, %s, %s dropped.",
		path,
		english.Plural(w.Workers, "worker", ""),
		events,
		humanize.Comma(w.Dropped),
	), next
}

// WriteText writes both lines.
func (w Written) WriteText(out io.Writer) error {
	holds, next := w.Lines()
	_, err := fmt.Fprintf(out, "%s\n%s\n", holds, next)
	return err
}
