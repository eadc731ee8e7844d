//go:build integration

package logs_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs"
	"github.com/kernelight/kernelight/fixtures/logtext"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// logCase is a model-labelled incident: its logs, and the labels from its expected.json.
type logCase struct {
	name string
	logs map[string]string
	// RootCause is empty for a healthy run.
	RootCause string `json:"root_cause"`
	// Also lists the other findings that are allowed.
	Also     []string
	Rank     trace.Optional
	Evidence struct {
		File string
		Line int64
	}
}

func logCases(t *testing.T) (cases []logCase) {
	t.Helper()
	labels, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "logs/cases"), "*", "expected.json"))
	for _, label := range labels {
		directory := filepath.Dir(label)
		c := logCase{name: filepath.Base(directory), logs: map[string]string{}}
		testenv.Must(t, json.Unmarshal([]byte(readText(t, label)), &c))
		paths, _ := filepath.Glob(filepath.Join(directory, "*.log"))
		for _, path := range paths {
			c.logs[filepath.Base(path)] = readText(t, path)
		}
		cases = append(cases, c)
	}
	if len(cases) == 0 {
		t.Fatal("there are no cases")
	}
	return cases
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	return string(text)
}

// mapLogs returns the case's logs, each changed by a function.
func (c logCase) mapLogs(change func(name, log string) string) map[string]string {
	changed := map[string]string{}
	for name, log := range c.logs {
		changed[name] = change(name, log)
	}
	return changed
}

// checkCause checks that a diagnosis has the case's root cause, moved down by some lines, or else is healthy.
func (c logCase) checkCause(t *testing.T, d *logs.Diagnosis, linesAdded int64) {
	t.Helper()
	if got := rootID(d); got != c.RootCause {
		t.Fatalf("got the cause %q, want %q:\n%s", got, c.RootCause, diagnosisText(t, d))
	}
	if d.RootCause == nil {
		if d.Status != "healthy" {
			t.Errorf("got the status %s, want healthy:\n%s", d.Status, diagnosisText(t, d))
		}
		return
	}
	first := d.RootCause.Evidence[0]
	got, want := fmt.Sprint(first.File, ":", first.Line), fmt.Sprint(c.Evidence.File, ":", c.Evidence.Line+linesAdded)
	if got != want {
		t.Errorf("got the cause at %s, want %s", got, want)
	}
}

func TestEachLogCaseGivesItsCauseLineAndRank(t *testing.T) {
	t.Parallel()
	for _, c := range logCases(t) {
		t.Run(c.name, func(t *testing.T) {
			d := diagnoseAll(t, c.logs)
			c.checkCause(t, d, 0)
			if d.RootCause == nil {
				requireFindings(t, d, "")
				return
			}
			if got := trace.OptionalFrom(d.RootCause.Rank); got != c.Rank {
				t.Errorf("got the rank %v, want %v", got, c.Rank)
			}
			for _, f := range d.Findings[1:] {
				if !slices.Contains(c.Also, f.ID) {
					t.Errorf("got the further finding %s, want only %q", f.ID, c.Also)
				}
			}
		})
	}
}

func TestEachLogCaseIsFoundAmong100000HealthyLines(t *testing.T) {
	t.Parallel()
	const linesBefore, linesAfter = 80_000, 20_000
	healthy := logtext.NewHealthy(1, time.Date(2026, 1, 5, 3, 0, 0, 0, time.UTC))
	before := string(healthy.Append(nil, linesBefore))
	after := string(healthy.Append(nil, linesAfter))
	for _, c := range logCases(t) {
		t.Run(c.name, func(t *testing.T) {
			padded := c.mapLogs(func(name, log string) string {
				if name != c.Evidence.File && c.RootCause != "" {
					return log
				}
				return before + log + after
			})
			c.checkCause(t, diagnoseAll(t, padded), linesBefore)
		})
	}
}

func TestDamagedLogCasesGiveTheirCauseOrNone(t *testing.T) {
	t.Parallel()
	const seeds, minRightShare = 100, 0.9
	right, all := 0, 0
	for _, c := range logCases(t) {
		for seed := range uint64(seeds) {
			d := diagnoseAll(t, c.mapLogs(func(_, log string) string { return logtext.Damage(log, seed) }))
			all++
			switch {
			case rootID(d) == c.RootCause:
				right++
			case d.Status != "unexplained":
				t.Errorf("%s, seed %d: want %q or unknown, got\n%s", c.name, seed, c.RootCause, diagnosisText(t, d))
			}
		}
	}
	t.Logf("%d of %d are right", right, all)
	if share := float64(right) / float64(all); share < minRightShare {
		t.Errorf("got a share of %.2f right, want at least %.2f", share, minRightShare)
	}
}

// Shuffled scraps of real failures reach states that no sensible log does.
func TestAnyMixOfLinesGivesAWellFormedDiagnosis(t *testing.T) {
	t.Parallel()
	var lines []string
	for _, c := range logCases(t) {
		for _, log := range c.logs {
			lines = append(lines, strings.SplitAfter(log, "\n")...)
		}
	}
	slices.Sort(lines)
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 2))
		texts := map[string]string{}
		for range random.IntN(40) {
			line := lines[random.IntN(len(lines))]
			name := fmt.Sprint(random.IntN(3))
			cut := random.IntN(len(line)+1) * random.IntN(2) // Half of the lines stay whole.
			texts[name] += line[cut:]
		}
		d := diagnoseAll(t, texts)
		testenv.Must(t, d.WriteText(io.Discard))
		for _, f := range d.Findings {
			if len(f.Evidence) == 0 {
				t.Errorf("seed %d: %s has no evidence", seed, f.ID)
			}
			for _, e := range f.Evidence {
				if last := int64(strings.Count(texts[e.File], "\n") + 1); e.Line < 1 || e.Line > last {
					t.Errorf("seed %d: %s cites line %d, want one from 1 to %d", seed, f.ID, e.Line, last)
				}
			}
		}
	}
}

func TestTheLogCasesHoldNothingToMask(t *testing.T) {
	t.Parallel()
	for _, c := range logCases(t) {
		for name, log := range c.logs {
			if masked := logs.MaskSecrets(log); strings.Count(masked, "***") != strings.Count(log, "***") {
				t.Errorf("%s/%s: got\n%s\nwant nothing masked", c.name, name, masked)
			}
		}
	}
}

func TestTheMindIEIncident(t *testing.T) {
	t.Parallel()
	d := diagnoseLog(t, readText(t, testenv.Shared(t, "incidents/mindie-benchmark.log")))
	requireFindings(t, d, "e2e-timeout")
	root := d.RootCause
	if root.Certainty != "proven" {
		t.Errorf("got the certainty %s, want proven", root.Certainty)
	}
	for _, want := range []struct{ role, words string }{
		{"cause", "e2eTimeout"},
		{"fact", "1 of 1 request"},
		{"fact", "began 633 s before"},
		{"fact", "175 ms after the error the server ended a request; only timing"},
		{"fact", "freed 131 KV blocks"},
		{"fact", "4 ms a token"},
		{"red-herring", "dataset"},
		{"consequence", "Expecting value"},
		{"consequence", "Invalid response"},
	} {
		if !hasEvidence(root, want.role, want.words) {
			t.Errorf("no %s says %q", want.role, want.words)
		}
	}
	for _, want := range []string{"600 s", "DEBUG", "earlier, failed run", "decoding was slow"} {
		if !strings.Contains(strings.Join(root.Checks, " "), want) {
			t.Errorf("got the checks %q, want %q among them", root.Checks, want)
		}
		if hasEvidence(root, "fact", want+" |") {
			t.Errorf("%q is given as a fact, but the log does not prove it", want)
		}
	}
	if !strings.Contains(root.Advice, "ServerConfig") {
		t.Errorf("got the advice %q, want MindIE's ServerConfig in it", root.Advice)
	}
	if strings.Contains(root.Advice, "vLLM") {
		t.Errorf("got the advice %q, want none for vLLM", root.Advice)
	}
}

func TestTheMcProfilerIncident(t *testing.T) {
	t.Parallel()
	d := diagnoseLog(t, readText(t, testenv.Shared(t, "incidents/mcprofiler-thread.txt")))
	requireFindings(t, d, "profiler-port-missing profiler-unreachable ssh-key-permissions")
	for i, want := range []struct{ role, words string }{
		{"cause", "mcRpcPort.ini"},
		{"fact", "46153"},
		{"fact", "password login worked"},
	} {
		if !hasEvidence(&d.Findings[i], want.role, want.words) {
			t.Errorf("no %s of %s says %q", want.role, d.Findings[i].ID, want.words)
		}
	}
}
