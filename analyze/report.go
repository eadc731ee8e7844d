// Package analyze finds what is slow or broken in an LLM server. Summarize reports on one trace,
// Diff compares two traces, and a Diagnoser finds the root cause of a failure in logs.
//
// The findings and the JSON of these results are stable. The package's Go names are not a stable API.
package analyze

import (
	"context"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/ranks"
	"github.com/kernelight/kernelight/analyze/internal/suite"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// Options adjusts Summarize.
type Options struct {
	// TopKernels is how many kernels the report lists. Zero means 10.
	TopKernels int
	// Collectives match the names of more kernels to count as collectives.
	Collectives []*regexp.Regexp
	// Detail makes the report's tables list everything, and not only what fits a screen.
	Detail bool
}

// Report is the result of `kernelight analyze`. Its JSON has every figure, and docs/analyze.md defines them.
type Report struct {
	// Findings lists the problems, in the order in which a reader should see them.
	Findings []finding.Finding
	// Workers is the number of workers that run the model.
	Workers int
	// DeviceNS is the summed duration of all kernels, copies and memsets.
	DeviceNS int64
	// Dropped is the number of records that were lost during capture.
	Dropped int64
	// HostOnly is set if the trace has no device work, so that its host operators were analyzed in place of kernels.
	HostOnly bool

	result *suite.Result
	detail bool
	// diagnosis is nil unless the report includes the server's logs. Its findings then come first in Findings.
	diagnosis *Diagnosis
}

// Summarize runs every analyzer on a trace. The report stays usable after the reader is closed.
func Summarize(ctx context.Context, reader *trace.Reader, options Options) (*Report, error) {
	result, err := suite.Analyze(ctx, reader, analyzer.Options{
		TopKernels:  options.TopKernels,
		Collectives: options.Collectives,
	})
	if err != nil {
		return nil, err
	}
	sums := analyzer.Get[*ranks.Analyzer](result.Run).Sums()
	return &Report{
		Findings: result.Findings,
		Workers:  len(result.Workers),
		DeviceNS: sums.DeviceNS,
		Dropped:  sums.Dropped,
		HostOnly: sums.HostOnly,
		result:   result,
		detail:   options.Detail,
	}, nil
}

// WithDiagnosis returns a copy of the report that also shows what the server's logs say.
// The logs' findings come first, because a failure matters more than slowness.
func (r *Report) WithDiagnosis(diagnosis *Diagnosis) *Report {
	combined := *r
	combined.diagnosis = diagnosis
	combined.Findings = append([]finding.Finding{}, slices.Concat(diagnosis.Findings, combined.traceFindings())...)
	return &combined
}

// traceFindings returns the findings that come from the trace, less those that the logs give too.
func (r *Report) traceFindings() []finding.Finding {
	if r.diagnosis == nil {
		return r.Findings
	}
	return r.result.FindingsNotIn(r.diagnosis.Findings)
}

// Sections returns the report's tables and notes, in order.
func (r *Report) Sections() []format.Section { return r.result.Sections(r.newView()) }

// newView returns a view of all workers and phases, at the report's level of detail.
func (r *Report) newView() *analyzer.View {
	return &analyzer.View{Limiter: format.Limiter{Detail: r.detail}}
}

// diagnosisField is the field that a report's JSON gains from WithDiagnosis.
type diagnosisField struct {
	Diagnosis *Diagnosis `json:"diagnosis,omitempty"`
}

// MarshalJSON returns the findings and the figures of every analyzer, as one object.
func (r *Report) MarshalJSON() ([]byte, error) {
	return r.result.JSON(r.Findings, diagnosisField{r.diagnosis})
}
