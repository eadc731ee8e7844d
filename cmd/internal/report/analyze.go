package report

import (
	"cmp"
	"context"
	"os"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/trace"
)

// Analysis is the settings of `kernelight analyze`.
type Analysis struct {
	analyze.Options
	Style    Style
	Markdown bool
	// Encoding names the encoding of text inputs and logs that have no byte order mark. It is UTF-8 if empty.
	Encoding string
	Logs     diagnose.Options
}

// Print analyzes the inputs and their logs, and writes the report to standard output.
func (a Analysis) Print(ctx context.Context, paths []string, out *console.Console) error {
	a.Logs.Encoding = a.Encoding
	var result *analyze.Report
	var diagnosis *analyze.Diagnosis
	err := Opener{Out: out, Encoding: a.Encoding}.WithTrace(ctx, paths, func(reader *trace.Reader) (err error) {
		diagnosis, err = diagnose.OfTrace(ctx, a.Logs, paths, reader, out)
		if err != nil {
			return err
		}
		result, err = analyze.Summarize(ctx, reader, a.Options)
		if err != nil {
			return err
		}
		// The report lists the losses too, but it may be going where nobody reads it.
		if a.Style.JSON || !console.IsTerminal(os.Stdout) {
			out.Warn(inspect.Losses(reader))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if diagnosis == nil {
		return a.write(result)
	}
	err = a.write(result.WithDiagnosis(diagnosis))
	if len(a.Logs.Paths) == 0 { // Nobody asked for the trace's own logs, so an unread one is only a finding.
		return err
	}
	return cmp.Or(diagnose.UnreadError(diagnosis), err)
}

// write prints a report in the chosen form, and returns ErrFinding if one of its findings is severe enough.
func (a Analysis) write(result *analyze.Report) error {
	if !a.Markdown {
		return a.Style.Print(result, result.Findings...)
	}
	if err := result.WriteMarkdown(os.Stdout); err != nil {
		return err
	}
	return a.Style.CheckFailOn(result.Findings)
}
