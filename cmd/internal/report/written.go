package report

import (
	"context"
	"fmt"
	"io"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// TraceSummary describes a trace that a command has just written.
type TraceSummary struct {
	Trace           string            `json:"trace"`
	Workers         int               `json:"workers"`
	Events          int64             `json:"events"`
	Dropped         int64             `json:"dropped"`
	Findings        []finding.Finding `json:"findings"`
	MissingCounters []string          `json:"missing_counters"`

	counterSamples int64
}

// SummarizeTrace describes the trace at path, and warns on the console of anything that it has lost.
func SummarizeTrace(path string, out *console.Console) (TraceSummary, error) {
	reader, err := trace.Open(path)
	if err != nil {
		return TraceSummary{}, err
	}
	defer reader.Close()
	result := TraceSummary{
		Trace:           path,
		Events:          reader.Len(),
		Findings:        inspect.Losses(reader),
		MissingCounters: inspect.MissingCounters(reader),
	}
	for _, worker := range reader.Workers() {
		result.Dropped += worker.Dropped
		if worker.Role != trace.HostRole && worker.Role != trace.ClientRole {
			result.Workers++
		}
	}
	query := trace.Query{Kinds: []trace.Kind{trace.Counter}}
	err = reader.Scan(context.Background(), query, func(batch *trace.Batch) error {
		result.counterSamples += int64(batch.Len())
		return nil
	})
	out.Warn(result.Findings)
	return result, err
}

// PrintTraceSummary prints the summary of the trace at path as the result of a command.
func (s Style) PrintTraceSummary(path string, out *console.Console) error {
	result, err := SummarizeTrace(path, out)
	if err != nil {
		return err
	}
	for _, note := range result.MissingCounters {
		out.Printf("note: %s", note)
	}
	return s.Print(result, result.Findings...)
}

// Lines returns a sentence on what the trace holds, and one on what to do next or on why there is nothing to do.
func (w TraceSummary) Lines() (contents, next string) {
	path := format.Printable(console.QuotePath(w.Trace))
	contents = fmt.Sprintf("Wrote %s: %s, %s, %s dropped.", path, format.CountOf(w.Workers, "worker", "workers"),
		format.CountOf(w.Events, "event", "events"), format.Count(w.Dropped))
	switch w.Events {
	case 0:
		return contents, "It is empty: the workers did no work while they were recorded."
	case w.counterSamples:
		return contents, "It holds only counters: the workers did no work while they were recorded."
	}
	return contents, "Next: kernelight analyze " + path
}

// WriteText writes the two sentences of Lines.
func (w TraceSummary) WriteText(out io.Writer) error {
	contents, next := w.Lines()
	_, err := fmt.Fprintf(out, "%s\n%s\n", contents, next)
	return err
}
