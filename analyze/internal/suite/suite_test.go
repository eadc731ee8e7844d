package suite_test

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/analyze/htmlreport"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/suite"
	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// longestKernel is a small but complete analyzer. It finds each worker's longest event, and relates it to the steps.
type longestKernel struct {
	analyzer.Base
	run       *analyzer.Run
	steps     *steps.Analyzer
	longestNS []int64
}

func newLongestKernel(run *analyzer.Run) analyzer.Analyzer {
	return &longestKernel{
		run: run, steps: analyzer.Get[*steps.Analyzer](run), longestNS: make([]int64, len(run.Workers)),
	}
}

func (a *longestKernel) ReadWorker(pass *analyzer.Pass) {
	for _, e := range pass.Timeline.Events {
		a.longestNS[pass.Worker.Index] = max(a.longestNS[pass.Worker.Index], e.Duration())
	}
}

func (a *longestKernel) Figures() any {
	return struct {
		LongestNS int64 `json:"longest_kernel_ns"`
	}{slices.Max(a.longestNS)}
}

func (a *longestKernel) WorkerFigures(w *analyzer.Worker) any {
	return struct {
		LongestNS int64 `json:"own_longest_kernel_ns"`
	}{a.longestNS[w.Index]}
}

func (a *longestKernel) Findings() []finding.Finding {
	summary := fmt.Sprintf("The longest kernel of %d steps is long", a.steps.Summary().Count)
	return []finding.Finding{{ID: "long-kernel", Severity: finding.Warning, Summary: summary}}
}

func (a *longestKernel) Sections(*analyzer.View) []format.Section {
	table := format.Table{Columns: format.TextColumns("worker", "longest")}
	for _, w := range a.run.Workers {
		table.AddRow(w.Label, "at most "+format.Duration(a.longestNS[w.Index]))
	}
	return []format.Section{{ID: "longest", Title: "Longest kernels", Tables: []format.Table{table}}}
}

// twoSteps returns a trace of two steps, each of one kernel. The longer kernel takes 7 ms.
func twoSteps(t *testing.T) *trace.Reader {
	return testenv.Trace(t, analyzertest.Ranks(1), []trace.Event{
		{Kind: trace.Step, Name: "step", Start: 0, Duration: 5e6},
		{Kind: trace.Kernel, Name: "gemm", Start: 0, Duration: 5e6},
		{Kind: trace.Step, Name: "step", Start: 5e6, Duration: 7e6},
		{Kind: trace.Kernel, Name: "gemm", Start: 5e6, Duration: 7e6},
	})
}

func TestOneLineInTheListPutsAnAnalyzerInEveryOutput(t *testing.T) {
	builtIn := suite.Analyzers
	suite.Analyzers = append(slices.Clone(builtIn), newLongestKernel)
	t.Cleanup(func() { suite.Analyzers = builtIn })
	reader := twoSteps(t)

	report, err := analyze.Summarize(t.Context(), reader, analyze.Options{})
	testenv.Must(t, err)
	content := htmlreport.Content{}
	content.Inspection, err = inspect.Inspect(t.Context(), reader, inspect.Options{})
	testenv.Must(t, err)
	content.Flame, err = flame.Build(t.Context(), reader, flame.Options{})
	testenv.Must(t, err)

	const summary = "The longest kernel of 2 steps is long"
	for name, output := range map[string]struct {
		write func(io.Writer) error
		want  []string
	}{
		"JSON": {
			func(w io.Writer) error { return json.NewEncoder(w).Encode(report) },
			[]string{`"longest_kernel_ns":7000000`, `"own_longest_kernel_ns":7000000`, `"id":"long-kernel"`},
		},
		"text":     {report.WriteText, []string{summary, "Longest kernels worker longest rank 0 at most 7.00 ms"}},
		"Markdown": {report.WriteMarkdown, []string{summary, "## Longest kernels", "| rank 0 | at most 7.00 ms |"}},
		"HTML": {
			func(w io.Writer) error { return htmlreport.Write(w, content) },
			[]string{summary, `<a href="#longest">Longest kernels</a>`, `<td class="name">at most 7.00 ms</td>`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var text strings.Builder
			testenv.Must(t, output.write(&text))
			analyzertest.Says(t, text.String(), output.want...)
		})
	}
	forBrowser := content.Inspection.Sections()
	analyzertest.Equal(t, "the last section for the terminal browser", forBrowser[len(forBrowser)-1].ID, "longest")
}

func TestAnAnalyzerListedBeforeItsDependencyIsNamed(t *testing.T) {
	defer func() {
		analyzertest.Says(t, fmt.Sprint(recover()), "no analyzer of type *steps.Analyzer comes earlier")
	}()
	_, err := analyzer.NewRun(t.Context(), twoSteps(t), analyzer.Options{}, newLongestKernel, steps.NewAnalyzer)
	testenv.Must(t, err)
}

// duplicateKeys returns the keys that more than one of the objects has.
func duplicateKeys(t *testing.T, objects []any) (duplicates []string) {
	seen := map[string]bool{}
	for _, object := range objects {
		encoded, err := json.Marshal(object)
		testenv.Must(t, err)
		var fields map[string]json.RawMessage
		testenv.Must(t, json.Unmarshal(encoded, &fields))
		for key := range fields {
			if seen[key] {
				duplicates = append(duplicates, key)
			}
			seen[key] = true
		}
	}
	return duplicates
}

func TestNoTwoAnalyzersShareAJSONKey(t *testing.T) {
	result, err := suite.Analyze(t.Context(), twoSteps(t), analyzer.Options{})
	testenv.Must(t, err)
	analyzertest.Equal(t, "duplicate top-level keys", duplicateKeys(t, result.Figures()), nil)
	analyzertest.Equal(t, "duplicate keys of a rank", duplicateKeys(t, result.WorkerFigures(result.Workers[0])), nil)
}
