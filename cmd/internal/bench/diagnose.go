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

// FailureLine writes a failed request as a client's log would have it.
func FailureLine(failure *load.Failure, elapsed time.Duration) string {
	text := strings.Join(strings.Fields(failure.Error()), " ")
	return fmt.Sprintf(
		"ERROR request failed error=%q elapsed=%v reused_connection=%v",
		text,
		elapsed.Round(10*time.Microsecond),
		failure.ReusedConnection,
	)
}

// diagnoseFailures adds to a report the causes that its failed replies show. Each kind
// of reply is diagnosed alone, since a run can fail in several ways at once.
func diagnoseFailures(ctx context.Context, report *load.Report) error {
	const timeAfterSignal = 300 * time.Millisecond // The user is waiting, so the rarest replies may go without.
	began := time.Now()
	for _, level := range report.Levels {
		explained := map[string]int{} // requests, by the id of their cause
		for _, failed := range level.Errors {
			if ctx.Err() != nil && time.Since(began) > timeAfterSignal {
				break
			}
			cause, err := causeOf(context.WithoutCancel(ctx), failed, level)
			if err != nil {
				return err
			}
			if cause == nil {
				continue
			}
			explained[cause.ID] += failed.Count
			if !slices.ContainsFunc(report.Findings, func(f finding.Finding) bool { return f.ID == cause.ID }) {
				report.Findings = append(report.Findings, finding.Finding{
					ID: cause.ID, Severity: cause.Severity, Summary: cause.Summary, Advice: cause.Advice,
				})
			}
		}
		for i, f := range report.Findings {
			if explained[f.ID] > 0 {
				text := fmt.Sprintf(
					"%s: %d of %d requests, by their replies",
					level.Level(),
					explained[f.ID],
					level.Requests,
				)
				report.Findings[i].Evidence = append(report.Findings[i].Evidence, finding.Evidence{Text: text})
			}
		}
	}
	return nil
}

func causeOf(ctx context.Context, failed load.ErrorCount, level load.LevelReport) (*finding.Finding, error) {
	diagnoser, err := analyze.NewDiagnoser(ctx)
	if err != nil {
		return nil, err
	}
	log := fmt.Sprintf(
		"%s\nSuccessful requests: %d\nFailed requests: %d\n",
		FailureLine(&failed.Failure, time.Duration(failed.ElapsedNS)),
		level.Requests-level.Failed,
		level.Failed,
	)
	if err := diagnoser.Read(ctx, "replies", strings.NewReader(log)); err != nil {
		return nil, err
	}
	return diagnoser.Diagnose().RootCause, nil
}
