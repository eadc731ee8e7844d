package main

// These helpers read the traces that tests record. Every tier of tests uses them.

import (
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// analyzeTrace runs "analyze --json" with the given inputs and flags, and returns the whole report.
func analyzeTrace(t *testing.T, args ...string) (report reportjson.Report) {
	t.Helper()
	start(t, append([]string{"analyze", "--json"}, args...)...).wantExit(0).decodeStdout(&report)
	return report
}

// analyzeCompleteness runs "analyze --json" and drops the findings about performance, which depend on how busy the
// machine is. The findings that remain have no cost share, and say what the trace lacks.
func analyzeCompleteness(t *testing.T, args ...string) reportjson.Report {
	t.Helper()
	report := analyzeTrace(t, args...)
	report.Findings = slices.DeleteFunc(report.Findings, func(f finding.Finding) bool { return f.CostShare != nil })
	return report
}

// findingIDs returns the ids of a report's findings, in order. An id that repeats in a row is listed once.
func findingIDs(report reportjson.Report) (ids []string) {
	for _, f := range report.Findings {
		ids = append(ids, f.ID)
	}
	return slices.Compact(ids)
}

// eventsOf returns a trace's events of the given kinds, sorted by start time. With no kinds it returns all events.
func eventsOf(t *testing.T, path string, kinds ...trace.Kind) []trace.Event {
	t.Helper()
	return testenv.Events(t, testenv.Open(t, path), trace.Query{Columns: trace.AllColumns, Kinds: kinds})
}

// foldedStacksOf returns a trace's flame graph in the folded-stacks format.
func foldedStacksOf(t *testing.T, path string) string {
	t.Helper()
	return stdoutOf(t, "export", path, "--format", "folded")
}
