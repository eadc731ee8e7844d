package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/internal/finding"
)

// FailureLine formats a failed request as a line of a client's log, which the log rules can then diagnose.
func FailureLine(failure *load.Failure, elapsed time.Duration) string {
	text := strings.Join(strings.Fields(failure.Error()), " ")
	return fmt.Sprintf("ERROR request failed error=%q elapsed=%v reused_connection=%v",
		text, elapsed.Round(10*time.Microsecond), failure.ReusedConnection)
}

// diagnoseFailures adds a finding to the report for each cause that its failed requests show.
// Each group of failures is diagnosed alone, since a run can fail in several ways at once.
func diagnoseFailures(ctx context.Context, report *load.Report) error {
	// After an interrupt the user is waiting, so the rarest failures may go without a diagnosis.
	const maxTimeAfterInterrupt = 300 * time.Millisecond
	began := time.Now()
	for _, level := range report.Levels {
		requestsByCause := map[string]int{}
		for _, group := range level.Errors {
			if ctx.Err() != nil && time.Since(began) > maxTimeAfterInterrupt {
				break
			}
			cause, err := diagnoseGroup(context.WithoutCancel(ctx), group, level)
			if err != nil {
				return err
			}
			if cause == nil {
				continue
			}
			requestsByCause[cause.ID] += group.Count
			if !slices.ContainsFunc(report.Findings, func(f finding.Finding) bool { return f.ID == cause.ID }) {
				report.Findings = append(report.Findings, finding.Finding{
					ID: cause.ID, Severity: cause.Severity, Summary: cause.Summary, Advice: cause.Advice,
				})
			}
		}
		for i, f := range report.Findings {
			if count := requestsByCause[f.ID]; count > 0 {
				text := fmt.Sprintf("%s: %d of %d requests, by their replies", level.Level(), count, level.Requests)
				report.Findings[i].Evidence = append(report.Findings[i].Evidence, finding.Evidence{Text: text})
			}
		}
	}
	return nil
}

// diagnoseGroup returns the root cause that the log rules find for a group of failures, or nil if they find none.
func diagnoseGroup(ctx context.Context, group load.ErrorCount, level load.LevelReport) (*finding.Finding, error) {
	diagnoser, err := analyze.NewDiagnoser(ctx)
	if err != nil {
		return nil, err
	}
	line := FailureLine(&group.Failure, time.Duration(group.ElapsedNS))
	log := fmt.Sprintf("%s\nSuccessful requests: %d\nFailed requests: %d\n",
		line, level.Requests-level.Failed, level.Failed)
	if err := diagnoser.Read(ctx, "replies", strings.NewReader(log)); err != nil {
		return nil, err
	}
	return diagnoser.Diagnose().RootCause, nil
}
