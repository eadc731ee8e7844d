package diagnose

import (
	"io"
	"slices"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/internal/finding"
)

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
