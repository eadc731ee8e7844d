package report

import (
	"cmp"
	"context"
	"os"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// Analysis is the work of analyze.
type Analysis struct {
	analyze.Options
	Style Style
	Logs  diagnose.Options
}

// Print reports on the inputs, and on their logs.
func (a Analysis) Print(ctx context.Context, paths []string, out *console.Console) error {
	var report *analyze.Report
	var diagnosis *analyze.Diagnosis
	err := Opener{Out: out}.With(ctx, paths, func(reader *trace.Reader) (err error) {
		diagnosis, err = diagnose.OfTrace(ctx, a.Logs, paths, reader, out)
		if err != nil {
			return err
		}
		report, err = analyze.Summarize(ctx, reader, a.Options)
		if err == nil && (a.Style.JSON || !console.IsTerminal(os.Stdout)) {
			out.Warn(analyze.Losses(reader)) // the report says it too, but may go where nobody looks
		}
		return err
	})
	if err != nil {
		return err
	}
	if diagnosis != nil {
		if diagnosis.Status != "healthy" || finding.AnyAtLeast(diagnosis.Findings, finding.Warning) {
			report = report.BesideFailure()
		}
		both := diagnose.Combine(report, diagnosis)
		printErr := a.Style.Print(both, both.Findings...)
		if len(a.Logs.Paths) == 0 { // Nobody asked for the trace's own logs, so a finding on them is enough.
			return printErr
		}
		return cmp.Or(diagnose.Incomplete(diagnosis), printErr)
	}
	return a.Style.Print(report, report.Findings...)
}
