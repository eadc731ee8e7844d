package analyze

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// Severity is how much a finding matters.
type Severity string

// The severities, least first.
const (
	Info    Severity = "info"
	Warning Severity = "warning"
	Error   Severity = "error"
)

var severities = []Severity{Info, Warning, Error}

// Valid reports whether s is one of the severities.
func (s Severity) Valid() bool { return slices.Contains(severities, s) }

// Compare is negative if s is less severe than the other, and 0 if it is as severe.
func (s Severity) Compare(other Severity) int {
	return slices.Index(severities, s) - slices.Index(severities, other)
}

// AtLeast reports whether s is as severe as the other, or more.
func (s Severity) AtLeast(other Severity) bool { return s.Compare(other) >= 0 }

// Finding is something that the user should know, with what to do about it.
type Finding struct {
	ID       string     `json:"id"`
	Severity Severity   `json:"severity"`
	Summary  string     `json:"summary"`
	Evidence []Evidence `json:"evidence"`
	Advice   string     `json:"advice"`
	// CostShare is the estimated share of all devices' time that it loses, where there is one.
	CostShare *float64 `json:"cost_share,omitempty"`

	// The rest is for findings from logs. Rank is the one that the fault began on.
	Rank trace.Optional `json:"rank,omitzero"`
	// Certainty is "proven" if a line says so, and "suggested" if it is inferred.
	Certainty string `json:"certainty,omitempty"`
	// Checks are what the logs do not settle.
	Checks []string `json:"checks,omitempty"`
}

// Evidence is one fact behind a finding.
type Evidence struct {
	Text   string         `json:"text"`
	Worker trace.Optional `json:"worker,omitzero"`
	// StartNS and EndNS say where on the worker's timeline to look.
	StartNS trace.Optional `json:"start_ns,omitzero"`
	EndNS   trace.Optional `json:"end_ns,omitzero"`

	// The rest is for a line of a log, which Text quotes. docs/diagnose.md lists the roles.
	File string `json:"file,omitempty"`
	Line int64  `json:"line,omitempty"`
	Role string `json:"role,omitempty"`
	// Note says what the line shows.
	Note string `json:"note,omitempty"`
	// Count is how many lines like it there are.
	Count int64          `json:"count,omitempty"`
	Rank  trace.Optional `json:"rank,omitzero"`
	// TraceOffsetNS is how long after a trace's first event the line was written.
	TraceOffsetNS trace.Optional `json:"trace_offset_ns,omitzero"`
}

// AnyFault reports whether any finding is a warning or an error.
func AnyFault(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity.AtLeast(Warning) })
}

// graverFirst orders by severity, and then by cost.
func graverFirst(a, b Finding) int {
	cost := func(f Finding) float64 { return *cmp.Or(f.CostShare, new(0.0)) }
	return cmp.Or(b.Severity.Compare(a.Severity), cmp.Compare(cost(b), cost(a)))
}

// harmlessWarnings are the ids of a trace's warnings that leave its totals right.
var harmlessWarnings = []string{"duplicate-input", "skipped-input"}

// Losses returns findings for all that the trace is known to lack. Call it
// after reading, since damage shows only then.
func Losses(reader *trace.Reader) []Finding {
	findings := []Finding{}
	for _, w := range reader.Warnings() {
		if w.ID == counter.MissingID {
			continue
		}
		severity := Warning
		if slices.Contains(harmlessWarnings, w.ID) {
			severity = Info
		}
		findings = append(findings, Finding{
			ID: w.ID, Severity: severity, Summary: w.Message, Evidence: []Evidence{}, Advice: w.Advice,
		})
	}
	var dropped int64
	var evidence []Evidence
	workers := inReportOrder(reader.Workers())
	labels := workerLabels(workers)
	for _, w := range workers {
		if w.Dropped > 0 {
			dropped += w.Dropped
			evidence = append(evidence, Evidence{Text: fmt.Sprintf("%s dropped %d", labels[w.ID], w.Dropped), Worker: trace.Some(int64(w.ID))})
		}
	}
	if dropped > 0 {
		findings = append(findings, Finding{
			ID: "dropped-records", Severity: Warning, Evidence: evidence,
			Summary: fmt.Sprintf("%d records were dropped so as not to stall a worker; busy time reads low and idle time high", dropped),
			Advice:  "Record fewer workers at once, or write the trace to a faster disk.",
		})
	}
	return append(findings, lateAttach(workers, labels)...)
}
