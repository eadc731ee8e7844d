package analyze_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/logtext"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// logCase is a model-labelled incident.
type logCase struct {
	name      string
	logs      map[string]string
	RootCause string `json:"root_cause"`
	Also      []string
	Rank      trace.Optional
	Evidence  struct {
		File string
		Line int64
	}
}

func logCases(t *testing.T) (cases []logCase) {
	t.Helper()
	labels, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "logs/cases"), "*", "expected.json"))
	for _, label := range labels {
		c := logCase{name: filepath.Base(filepath.Dir(label)), logs: map[string]string{}}
		testenv.Must(t, json.Unmarshal([]byte(textOfFile(t, label)), &c))
		paths, _ := filepath.Glob(filepath.Join(filepath.Dir(label), "*.log"))
		for _, path := range paths {
			c.logs[filepath.Base(path)] = textOfFile(t, path)
		}
		cases = append(cases, c)
	}
	if len(cases) == 0 {
		t.Fatal("there are no cases")
	}
	return cases
}

func textOfFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	return string(text)
}

func (c logCase) rewritten(change func(name, log string) string) map[string]string {
	logs := map[string]string{}
	for name, log := range c.logs {
		logs[name] = change(name, log)
	}
	return logs
}

func TestEachLogCaseGivesItsCauseLineAndRank(t *testing.T) {
	for _, c := range logCases(t) {
		d := diagnoseAll(t, c.logs)
		if rootID(d) != c.RootCause || c.RootCause == "" && (d.Status != "healthy" || len(d.Findings) > 0) {
			t.Errorf("%s: want %q:\n%s", c.name, c.RootCause, diagnosisText(t, d))
		} else if root := d.RootCause; root != nil {
			unasked := slices.ContainsFunc(
				d.Findings[1:],
				func(f finding.Finding) bool { return !slices.Contains(c.Also, f.ID) },
			)
			if first := root.Evidence[0]; first.File != c.Evidence.File || first.Line != c.Evidence.Line ||
				trace.OptionalFrom(root.Rank) != c.Rank ||
				unasked {
				t.Errorf("%s: want %v and rank %v:\n%s", c.name, c.Evidence, c.Rank, diagnosisText(t, d))
			}
		}
	}
}

func TestEachLogCaseIsFoundAmongHealthyLines(t *testing.T) {
	lines := 100_000
	if testenv.Race() { // where each case would take two seconds
		lines = 9000
	}
	healthy := logtext.NewHealthy(1, time.Date(2026, 1, 5, 3, 0, 0, 0, time.UTC))
	before, after := string(healthy.Append(nil, lines*4/5)), string(healthy.Append(nil, lines/5))
	for _, c := range logCases(t) {
		d := diagnoseAll(t, c.rewritten(func(name, log string) string {
			if name != c.Evidence.File && c.RootCause != "" {
				return log
			}
			return before + log + after
		}))
		if rootID(d) != c.RootCause || d.RootCause == nil && d.Status != "healthy" ||
			d.RootCause != nil && d.RootCause.Evidence[0].Line != c.Evidence.Line+int64(lines*4/5) {
			t.Errorf("%s: want %q:\n%s", c.name, c.RootCause, diagnosisText(t, d))
		}
	}
}

func TestDamagedLogCasesGiveTheirCauseOrNone(t *testing.T) {
	seeds, right, all := uint64(100), 0, 0
	if testenv.Race() {
		seeds = 4
	}
	for _, c := range logCases(t) {
		for seed := range seeds {
			d := diagnoseAll(t, c.rewritten(func(_, log string) string { return logtext.Damage(log, seed) }))
			all++
			switch {
			case rootID(d) == c.RootCause:
				right++
			case d.Status != "unexplained":
				t.Errorf("%s, seed %d: want %q or unknown:\n%s", c.name, seed, c.RootCause, diagnosisText(t, d))
			default:
				t.Logf("%s, seed %d: unknown", c.name, seed)
			}
		}
	}
	t.Logf("%d of %d are right", right, all)
	if 10*right < 9*all {
		t.Error("that is under 90%")
	}
}

// quotes reports whether some line of a role has a note with the words.
func quotes(f *finding.Finding, role, words string) bool {
	return slices.ContainsFunc(
		f.Evidence,
		func(e finding.Evidence) bool { return e.Role == role && strings.Contains(e.Note+" | "+e.Text, words) },
	)
}

func TestTheMindIEIncident(t *testing.T) {
	d := diagnoseLog(t, textOfFile(t, testenv.Shared(t, "incidents/mindie-benchmark.log")))
	if rootID(d) != "e2e-timeout" || len(d.Findings) != 1 || d.RootCause.Certainty != "proven" {
		t.Fatal(diagnosisText(t, d))
	}
	for _, want := range [][2]string{
		{"cause", "e2eTimeout"}, {"fact", "1 of 1 request"}, {"fact", "began 633 s before"}, {"fact", "175 ms after the error the server ended a request; only timing"},
		{"fact", "freed 131 KV blocks"}, {"fact", "4 ms a token"}, {"red-herring", "dataset"}, {"consequence", "Expecting value"}, {"consequence", "Invalid response"},
	} {
		if !quotes(d.RootCause, want[0], want[1]) {
			t.Errorf("no %s says %q", want[0], want[1])
		}
	}
	for _, want := range []string{"600 s", "DEBUG", "earlier, failed run", "decoding was slow"} {
		if !strings.Contains(strings.Join(d.RootCause.Checks, " "), want) || quotes(d.RootCause, "fact", want+" |") {
			t.Errorf("%q is not among the things to check", want)
		}
	}
	if !strings.Contains(d.RootCause.Advice, "ServerConfig") || strings.Contains(d.RootCause.Advice, "vLLM") {
		t.Error(d.RootCause.Advice)
	}
}

func TestTheMcProfilerIncident(t *testing.T) {
	d := diagnoseLog(t, textOfFile(t, testenv.Shared(t, "incidents/mcprofiler-thread.txt")))
	if !slices.Equal(idsIn(d), []string{"profiler-port-missing", "profiler-unreachable", "ssh-key-permissions"}) ||
		!quotes(
			&d.Findings[0],
			"cause",
			"mcRpcPort.ini",
		) || !quotes(&d.Findings[1], "fact", "46153") || !quotes(&d.Findings[2], "fact", "password login worked") {
		t.Error(diagnosisText(t, d))
	}
}
