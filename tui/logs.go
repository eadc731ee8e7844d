package tui

import (
	"context"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/internal/finding"
)

// rediagnoseAfter is how often the logs of a live recording are read again.
const rediagnoseAfter = 5 * time.Second

// logs is what the logs that go with the trace show.
type logs struct {
	diagnosis   *analyze.Diagnosis // nil until they are read
	failure     error
	diagnosedAt time.Time
}

// planDiagnosis reads the logs whichever tab is shown, since a failure in them belongs in the headline.
func (b *browser) planDiagnosis() {
	due := b.logs.diagnosedAt.IsZero() || b.live.following && time.Since(b.logs.diagnosedAt) > rediagnoseAfter
	if b.options.Diagnose == nil || !due || b.jobs.has("logs") {
		return
	}
	reader := b.run.reader
	b.start("logs", func(ctx context.Context) (func(), error) {
		diagnosis, err := b.options.Diagnose(ctx, reader)
		return func() { b.logs = logs{diagnosis, err, time.Now()} }, nil
	})
}

// logStatus says why the logs cannot be called healthy, as a clause. It is "" if they can, or if there are none.
func (b *browser) logStatus() string {
	switch {
	case b.options.Diagnose == nil:
		return ""
	case b.logs.failure != nil:
		return "the logs could not be read"
	case b.logs.diagnosis == nil:
		return "the logs are still being read"
	case b.logs.diagnosis.Status != "healthy":
		return "the logs do not show a healthy run"
	}
	return ""
}

// allFindings returns the root cause that the logs show and the trace's findings, the gravest first.
func (b *browser) allFindings() (findings []finding.Finding) {
	if b.study.Inspection != nil {
		findings = b.study.Findings()
	}
	if b.logs.diagnosis == nil || len(b.logs.diagnosis.Findings) == 0 {
		return findings
	}
	root := b.logs.diagnosis.Findings[0]
	if slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.ID == root.ID }) {
		return findings // A trace from watch is marked with the cause in its logs.
	}
	findings = append([]finding.Finding{root}, findings...)
	slices.SortStableFunc(findings, func(x, y finding.Finding) int { return y.Severity.Compare(x.Severity) })
	return findings
}
