package page

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/internal/finding"
)

func benchSection(report *load.Report) section {
	if report == nil {
		return section{}
	}
	s := section{
		ID:    "bench",
		Title: "Load",
		Note:  fmt.Sprintf("As the client saw it: %s on %s.", report.Model, report.Route),
	}
	if report.Interrupted {
		s.Note += " It was interrupted, and requests that were under way are left out."
	}
	rates := table{
		Title: "Throughput",
		Head:  head("level||tokens/s out|tokens/s in|requests/s|requests|failed|cache hits"),
	}
	times := table{Title: "Latency", Head: head("level|until|p50|p90|p99|requests")}
	failures := table{Title: "Errors", Head: head("level|error|requests")}
	var most float64
	for _, l := range report.Levels {
		most = max(most, orZero(l.OutputTokensPerSecond))
	}
	for _, l := range report.Levels {
		level := name(l.Level().String())
		rates.Rows = append(
			rates.Rows,
			figures(
				[]cell{level, chart(bar{"compute", "tokens/s out", share(orZero(l.OutputTokensPerSecond), most)})},
				known(
					l.OutputTokensPerSecond,
					decimal,
				),
				known(l.PromptTokensPerSecond, decimal),
				decimal(l.RequestsPerSecond),
				count(l.Requests),
				count(l.Failed),
				known(l.CacheHitRate, percent),
			),
		)
		for i, latency := range []load.Latency{l.FirstTurnTTFT, l.LaterTurnTTFT, l.TimePerToken, l.EndToEnd} {
			if latency.Count > 0 {
				until := name(
					[]string{"the first token", "the first token, in later turns", "each further token", "the end"}[i],
				)
				times.Rows = append(
					times.Rows,
					figures(
						[]cell{level, until},
						orFailed(latency.P50NS),
						orFailed(latency.P90NS),
						orFailed(latency.P99NS),
						count(latency.Count),
					),
				)
			}
		}
		for _, e := range l.Errors {
			failures.Rows = append(
				failures.Rows,
				figures([]cell{level, {Text: e.Error(), Class: "name prose"}}, count(e.Count)),
			)
		}
	}
	s.Tables = []table{rates, times, failures}
	return s
}

// withBenchFindings adds a benchmark's findings. One whose id is there already only adds its evidence.
func withBenchFindings(findings []finding.Finding, report *load.Report) []finding.Finding {
	if report == nil {
		return findings
	}
	for _, f := range report.Findings {
		at := slices.IndexFunc(findings, func(known finding.Finding) bool { return known.ID == f.ID })
		if at < 0 {
			at = len(findings)
			findings = append(findings, finding.Finding{
				ID: f.ID, Severity: finding.Severity(f.Severity), Summary: f.Summary, Advice: f.Advice,
			})
		}
		for _, e := range f.Evidence {
			evidence := finding.Evidence{Text: "From the benchmark: " + e.Text}
			findings[at].Evidence = append(slices.Clip(findings[at].Evidence), evidence)
		}
	}
	return findings
}

// orFailed writes a percentile, which is null if it falls on a request that failed.
func orFailed(nanoseconds *int64) string {
	if nanoseconds == nil {
		return "failed"
	}
	return duration(*nanoseconds)
}
