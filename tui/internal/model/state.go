// Package model holds the data that the browser shows: the open trace, the layouts of its workers, and the results of
// the analyzers and the log rules.
package model

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// State is what every tab may know of the browser. The browser owns it, and gives each tab a copy.
type State struct {
	// Width and Height are the size of the area that a tab draws in.
	Width, Height int
	Data          *Dataset
	// Origin is the moment that is shown as time 0.
	Origin int64
	// Marked is the range that the user has marked on the timeline. It may be empty.
	Marked Period
	Labels *lanes.LabelCache

	// Analysis is nil until the analyzers have run. It covers AnalysisPeriod, which is all of Data unless that has
	// more events than AnalysisLimit.
	Analysis       *inspect.Inspection
	AnalysisPeriod Period
	AnalysisLimit  EventLimit
	Logs           Logs

	// IsLive is set if the events come from a running recording. IsFollowing is set while that is not paused, and
	// HasLiveWorkers while some worker is being recorded.
	IsLive, IsFollowing, HasLiveWorkers bool
	// ShowLetters adds a letter for each kernel family, for when colours are not enough.
	ShowLetters bool
}

// Logs is the diagnosis of the logs that go with the trace.
type Logs struct {
	// Exist is set if there are any such logs.
	Exist bool
	// Diagnosis is nil until the logs have been read, and if reading them failed with Err.
	Diagnosis *analyze.Diagnosis
	Err       error
}

// IsHealthy reports whether the logs have been read and show a healthy run.
func (l Logs) IsHealthy() bool { return l.Diagnosis != nil && l.Diagnosis.Status == "healthy" }

// Caveat returns a clause that says why the logs cannot be called healthy. It is empty if they can, or do not exist.
func (l Logs) Caveat() string {
	switch {
	case !l.Exist || l.IsHealthy():
		return ""
	case l.Err != nil:
		return "the logs could not be read"
	case l.Diagnosis == nil:
		return "the logs are still being read"
	}
	return "the logs do not show a healthy run"
}

// Findings returns the trace's findings and the root cause in the logs, most severe first.
func (s State) Findings() (findings []finding.Finding) {
	if s.Analysis != nil {
		findings = s.Analysis.Findings()
	}
	if s.Logs.Diagnosis == nil || len(s.Logs.Diagnosis.Findings) == 0 {
		return findings
	}
	rootCause := s.Logs.Diagnosis.Findings[0]
	if slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.ID == rootCause.ID }) {
		return findings // A trace that watch saved already holds the cause from its logs.
	}
	findings = append([]finding.Finding{rootCause}, findings...)
	slices.SortStableFunc(findings, func(a, b finding.Finding) int { return b.Severity.Compare(a.Severity) })
	return findings
}

// Scope is a period of a dataset that a tab describes. When it changes, the tab must compute its figures again.
type Scope struct {
	Data *Dataset
	Period
}

// Scope returns as much of the marked range as may be analysed. If nothing is marked, it returns the analysed period.
func (s State) Scope() Scope {
	if s.Marked.IsEmpty() {
		return Scope{Data: s.Data, Period: s.AnalysisPeriod}
	}
	return Scope{Data: s.Data, Period: s.Data.ShrinkToLimit(s.Marked, s.Marked.Middle(), s.AnalysisLimit)}
}

// DescribeScope returns a phrase that says which part of the trace a period is. It is empty if that is all of it.
func (s State) DescribeScope(p Period) string {
	switch {
	case p == s.Data.Period:
		return ""
	case s.IsFollowing:
		return "the last " + format.Duration(p.Length())
	case p == s.Marked:
		return "the marked " + s.DescribePeriod(p)
	}
	return "only " + s.DescribePeriod(p) + ", as the trace is large"
}

// DescribePeriod returns a period's length and its start on the timeline's ruler, such as "2.00 ms from 15.0 ms".
func (s State) DescribePeriod(p Period) string {
	return fmt.Sprintf("%s from %s", format.Duration(p.Length()), format.Duration(p.From-s.Origin))
}
