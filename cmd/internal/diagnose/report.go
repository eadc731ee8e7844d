package diagnose

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// OrOwn falls back on the logs that a lone trace holds. Nobody asked for those unless rules were named, so
// they are optional: their failure to be read is only a warning.
func (o Options) OrOwn(inputs []string) (resolved Options, optional bool, err error) {
	if len(o.Paths) > 0 {
		return o, false, nil
	}
	if len(inputs) == 1 && trace.IsTrace(inputs[0]) {
		folder := filepath.Join(inputs[0], "logs")
		if entries, _ := os.ReadDir(folder); len(entries) > 0 {
			o.Paths = []string{folder}
		}
	}
	if len(o.Rules) > 0 && o.Paths == nil {
		return o, false, errors.New("--rules goes with --logs, or with a trace that holds logs")
	}
	return o, len(o.Rules) == 0, nil
}

// Reader returns During for these logs, or nil if there are none.
func (o Options) Reader(out *console.Console) func(context.Context, *trace.Reader) (*analyze.Diagnosis, error) {
	if len(o.Paths) == 0 {
		return nil
	}
	return func(ctx context.Context, reader *trace.Reader) (*analyze.Diagnosis, error) {
		return During(ctx, o, reader, out)
	}
}

// During diagnoses logs that were written while a trace was recorded.
func During(
	ctx context.Context,
	options Options,
	reader *trace.Reader,
	out *console.Console,
) (*analyze.Diagnosis, error) {
	diagnoser, err := Read(ctx, options, out)
	if err != nil {
		return nil, err
	}
	return diagnoser.DiagnoseDuring(ctx, reader)
}

// OfTrace is During for the logs that were named, or else for the trace's own. Where
// those are optional, the result is nil unless they show something.
func OfTrace(
	ctx context.Context,
	options Options,
	inputs []string,
	reader *trace.Reader,
	out *console.Console,
) (*analyze.Diagnosis, error) {
	options, optional, err := options.OrOwn(inputs)
	if err != nil || len(options.Paths) == 0 {
		return nil, err
	}
	diagnosis, err := During(ctx, options, reader, out)
	if !optional {
		return diagnosis, err
	}
	if err != nil && ctx.Err() == nil {
		out.Say("warning: the trace's logs are left out: %v", err)
	}
	if err != nil || diagnosis.Status == "healthy" {
		return nil, ctx.Err()
	}
	return diagnosis, nil
}

// Report is a trace's report with what its logs show.
type Report struct {
	*analyze.Report
	// Findings are the logs' and then the trace's.
	Findings  []finding.Finding  `json:"findings"`
	Diagnosis *analyze.Diagnosis `json:"diagnosis"`
}

// Combine returns both as one result.
func Combine(report *analyze.Report, diagnosis *analyze.Diagnosis) Report {
	own := *report
	own.Findings = NotRepeating(diagnosis, report.Findings)
	return Report{&own, append(slices.Clone(diagnosis.Findings), own.Findings...), diagnosis}
}

// NotRepeating leaves out the findings that a diagnosis has too, as a trace from watch is marked with its logs' cause.
func NotRepeating(diagnosis *analyze.Diagnosis, findings []finding.Finding) []finding.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(marked finding.Finding) bool {
		return slices.ContainsFunc(diagnosis.Findings, func(f finding.Finding) bool { return f.ID == marked.ID })
	})
}

// WriteText writes the diagnosis first, since a failure matters more than slowness.
func (r Report) WriteText(out io.Writer) error {
	if err := r.Diagnosis.WriteText(out); err != nil {
		return err
	}
	if _, err := io.WriteString(out, "\n"); err != nil {
		return err
	}
	return r.Report.WriteText(out)
}
