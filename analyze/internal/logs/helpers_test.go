package logs_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze/internal/logs"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
)

// diagnoseAll diagnoses some logs, given by name.
func diagnoseAll(t *testing.T, texts map[string]string, ruleFiles ...string) *logs.Diagnosis {
	t.Helper()
	d, err := logs.NewDiagnoser(t.Context(), ruleFiles...)
	testenv.Must(t, err)
	for name, text := range texts {
		testenv.Must(t, d.Read(t.Context(), name, strings.NewReader(text)))
	}
	return d.Diagnose()
}

// diagnoseLog diagnoses one log, which it calls a.log.
func diagnoseLog(t *testing.T, log string, ruleFiles ...string) *logs.Diagnosis {
	t.Helper()
	return diagnoseAll(t, map[string]string{"a.log": log}, ruleFiles...)
}

// rootID returns the id of the root cause, or "" if there is none.
func rootID(d *logs.Diagnosis) string {
	if d.RootCause == nil {
		return ""
	}
	return d.RootCause.ID
}

// findingIDs returns the ids of all findings, separated by spaces.
func findingIDs(d *logs.Diagnosis) string {
	var ids []string
	for _, f := range d.Findings {
		ids = append(ids, f.ID)
	}
	return strings.Join(ids, " ")
}

func diagnosisText(t *testing.T, d *logs.Diagnosis) string {
	t.Helper()
	var text strings.Builder
	testenv.Must(t, d.WriteText(&text))
	return text.String()
}

// requireFindings stops the test unless the findings have the given ids, separated by spaces.
func requireFindings(t *testing.T, d *logs.Diagnosis, want string) {
	t.Helper()
	if got := findingIDs(d); got != want {
		t.Fatalf("got the findings %q, want %q:\n%s", got, want, diagnosisText(t, d))
	}
}

// hasEvidence reports whether a finding has evidence of a role whose "note | text" contains the words.
func hasEvidence(f *finding.Finding, role, words string) bool {
	return slices.ContainsFunc(f.Evidence, func(e finding.Evidence) bool {
		return e.Role == role && strings.Contains(e.Note+" | "+e.Text, words)
	})
}
