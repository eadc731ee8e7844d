// Package analyzertest helps to test analyzers: it simulates clusters with known faults, runs every analyzer on a
// trace, and checks the report as a user would see it. It imports them all, so only external test packages can use it.
package analyzertest

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

var seedFactor = flag.Uint64("seeds", 1, "multiply the number of seeds that the property tests try")

// EachSeed runs count parallel subtests, each with its own source of random choices.
func EachSeed(t *testing.T, count uint64, check func(t *testing.T, seed uint64, random *rand.Rand)) {
	for seed := range count * *seedFactor {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			check(t, seed, rand.New(rand.NewPCG(seed, 6)))
		})
	}
}

// OneOf returns one of the choices at random.
func OneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// Healthy returns one balanced replica of four ranks. A test changes the settings that it is about.
func Healthy(seed uint64) synthetic.Cluster {
	return synthetic.Cluster{
		Seed: seed, Replicas: 1, Ranks: 4, Steps: 40, Split: []int{4},
		ExpertsNS: 100_000, HeadNS: 150_000, TransferNS: 25_000, RandomNS: 3000, JitterNS: 1000, PauseNS: 100_000,
	}
}

// WithStraggler returns a replica whose rank 1 is late for every collective.
func WithStraggler() synthetic.Cluster {
	c := Healthy(1)
	c.Late = 1
	c.FixedNS = 80_000
	return c
}

// Pipeline returns a pipeline with one rank on each stage, and the given number of layers on each.
func Pipeline(seed uint64, split ...int) synthetic.Cluster {
	c := Healthy(seed)
	c.Ranks = 1
	c.Split = split
	c.Steps = 60
	c.PauseNS = 10_000
	c.RandomNS = 20_000
	return c
}

// Roughen gives a cluster random flaws of real captures: missing labels, clock offsets and ragged ends.
func Roughen(c *synthetic.Cluster, random *rand.Rand) {
	c.Labelled = random.IntN(4) == 0
	c.Anonymous = random.IntN(2) == 0
	c.Opaque = random.IntN(4) == 0
	c.Launching = OneOf(random, synthetic.Eager, synthetic.WholeGraph, synthetic.PiecewiseGraphs, synthetic.NoLaunches)
	c.OffsetNS = OneOf[int64](random, 0, 1e5, 3e7, 1e13)
	c.DriftPPM = OneOf[int64](random, 0, 0, 50)
	c.RaggedSteps = OneOf(random, 0, 1.5, 5)
}

// Plant simulates a cluster, and returns its trace and the true figures of each replica.
func Plant(t *testing.T, c synthetic.Cluster) (reader *trace.Reader, truths []synthetic.Truth) {
	t.Helper()
	reader = WriteTrace(t, func(w *trace.Writer) (err error) {
		truths, err = c.Write(w)
		return err
	})
	return reader, truths
}

// WriteTrace returns a temporary trace with what write puts in it. The trace is closed when the test ends.
func WriteTrace(t *testing.T, write func(*trace.Writer) error) *trace.Reader {
	t.Helper()
	reader, err := trace.Temporary(write)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, reader.Close()) })
	return reader
}

// Import reads profiler files as one trace, which is closed when the test ends.
func Import(t *testing.T, paths ...string) *trace.Reader {
	t.Helper()
	reader, err := importer.Open(t.Context(), paths, importer.Options{})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, reader.Close()) })
	return reader
}

// Ranks returns count workers whose ranks are their ids.
func Ranks(count int) []trace.Worker {
	workers := make([]trace.Worker, count)
	for i := range workers {
		workers[i] = trace.Worker{ID: int32(i), Rank: trace.Some(int64(i))}
	}
	return workers
}

// MissingWorker describes how one worker comes to be absent from a cluster's trace.
type MissingWorker struct {
	// ID is the worker whose events are left out. It is -1 for none.
	ID int32
	// Listed keeps the worker in the manifest, with no events.
	Listed bool
	// WorldSize is recorded for every worker.
	WorldSize trace.Optional
	// Warning, if set, is the id of a warning that the trace gets.
	Warning string
}

// Analyze simulates the cluster, removes the worker, and reports on the rest.
func (m MissingWorker) Analyze(t *testing.T, c synthetic.Cluster) *Result {
	t.Helper()
	whole, _ := Plant(t, c)
	events := slices.DeleteFunc(testenv.AllEvents(t, whole), func(e trace.Event) bool { return e.Worker == m.ID })
	return Analyze(t, WriteTrace(t, func(w *trace.Writer) error {
		for _, worker := range whole.Workers() {
			worker.WorldSize = m.WorldSize
			if worker.ID != m.ID || m.Listed {
				w.SetWorker(worker)
			}
		}
		if m.Warning != "" {
			w.Warn(trace.Warning{ID: m.Warning, Message: "something is left out"})
		}
		return w.Write(testenv.Batch(events...))
	}))
}

// Result is a report, decoded from its JSON, and its text.
type Result struct {
	reportjson.Report
	Text string
}

// Analyze runs every analyzer on a trace. If the test fails, it logs the report's text.
func Analyze(t *testing.T, reader *trace.Reader) *Result {
	t.Helper()
	return AnalyzeWith(t, reader, analyze.Options{})
}

// AnalyzeEvents is Analyze for a trace with the given workers and events.
func AnalyzeEvents(t *testing.T, workers []trace.Worker, events []trace.Event) *Result {
	t.Helper()
	return Analyze(t, testenv.Trace(t, workers, events))
}

// AnalyzeCluster is Analyze for a simulated cluster. It also returns the true figures of each replica.
func AnalyzeCluster(t *testing.T, c synthetic.Cluster) (*Result, []synthetic.Truth) {
	t.Helper()
	logOnFailure(t, fmt.Sprintf("%+v", c))
	reader, truths := Plant(t, c)
	return Analyze(t, reader), truths
}

// AnalyzeWith is Analyze with options.
func AnalyzeWith(t *testing.T, reader *trace.Reader, options analyze.Options) *Result {
	t.Helper()
	report, err := analyze.Summarize(t.Context(), reader, options)
	testenv.Must(t, err)
	var text strings.Builder
	testenv.Must(t, report.WriteText(&text))
	encoded, err := json.Marshal(report)
	testenv.Must(t, err)
	result := &Result{Text: text.String()}
	testenv.Must(t, json.Unmarshal(encoded, &result.Report))
	logOnFailure(t, result.Text)
	return result
}

// logOnFailure logs the text at the end of the test, if the test has failed.
func logOnFailure(t *testing.T, text string) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(text)
		}
	})
}

// Warnings returns the ids of the findings that are warnings or errors.
func (r *Result) Warnings() (ids []string) {
	for _, f := range r.Findings {
		if f.Severity.AtLeast(finding.Warning) {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

// Verdicts lists each finding's severity and id, as in "warning rail-skew, info gpu-without-rail".
func (r *Result) Verdicts() string {
	return strings.Join(stats.Map(r.Findings, func(f finding.Finding) string {
		return fmt.Sprint(f.Severity, " ", f.ID)
	}), ", ")
}

// Finding returns the first finding with the id, and all its sentences as one text. The test ends if there is none.
func (r *Result) Finding(t *testing.T, id string) (f finding.Finding, text string) {
	t.Helper()
	i := slices.IndexFunc(r.Findings, func(f finding.Finding) bool { return f.ID == id })
	if i < 0 {
		t.Fatalf("the findings are %q, want one with the id %s", r.Verdicts(), id)
	}
	f = r.Findings[i]
	text = f.Summary
	for _, evidence := range f.Evidence {
		text += " " + evidence.Text
	}
	return f, text + " " + f.Advice
}

// Equal fails the test unless got is deeply equal to want.
func Equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

// Near fails the test unless got is known, and within the tolerance of want.
func Near(t *testing.T, what string, got *float64, want, tolerance float64) {
	t.Helper()
	if got == nil {
		t.Errorf("%s is null, want %.4f", what, want)
	} else if math.IsNaN(*got-want) || math.Abs(*got-want) > tolerance {
		t.Errorf("%s = %.4f, want %.4f", what, *got, want)
	}
}

// contains reports whether the text has the phrase, taking any run of white space for one space.
func contains(text, phrase string) bool {
	return strings.Contains(strings.Join(strings.Fields(text), " "), phrase)
}

// Says fails the test for each phrase that the text lacks. Line breaks and padding do not matter.
func Says(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !contains(text, phrase) {
			t.Errorf("want %q in\n%s", phrase, text)
		}
	}
}

// DoesNotSay fails the test if the text has the phrase. Line breaks and padding do not matter.
func DoesNotSay(t *testing.T, text, phrase string) {
	t.Helper()
	if contains(text, phrase) {
		t.Errorf("want no %q in\n%s", phrase, text)
	}
}
