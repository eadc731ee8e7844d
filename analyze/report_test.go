package analyze_test

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func open(t *testing.T, paths ...string) *trace.Reader {
	t.Helper()
	reader, err := importer.Open(t.Context(), paths, importer.Options{})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, reader.Close()) })
	return reader
}

// inSegments stores events the way a capture does, so that scans must join many batches.
func inSegments(t *testing.T, events []trace.Event, perSegment int) *trace.Reader {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.trace")
	w, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	for some := range slices.Chunk(events, perSegment) {
		testenv.Must(t, w.Write(testenv.Batch(some...)))
		testenv.Must(t, w.Flush())
	}
	return testenv.Open(t, path)
}

func summarize(t *testing.T, reader *trace.Reader, options analyze.Options) (*analyze.Report, string) {
	t.Helper()
	report, err := analyze.Summarize(t.Context(), reader, options)
	testenv.Must(t, err)
	var text bytes.Buffer
	testenv.Must(t, report.WriteText(&text))
	return report, text.String()
}

func TestTheReportOfASmallTrace(t *testing.T) {
	report, text := summarize(
		t,
		open(t, testenv.Fixture("kineto/modern.json"), testenv.Fixture("kineto/schema-2021.json")),
		analyze.Options{},
	)
	if got, want := report.Ranks[1].Breakdown, (analyze.Breakdown{ComputeNS: 40_500, CollectiveNS: 19_499, CopyNS: 6000, IdleNS: 34_000}); got != want {
		t.Errorf("breakdown = %+v, want %+v", got, want)
	}
	golden := testenv.Fixture("golden/report.txt")
	if *update {
		testenv.WriteFile(t, filepath.Dir(golden), filepath.Base(golden), []byte(text))
	}
	if want, _ := os.ReadFile(golden); text != string(want) {
		t.Errorf("got\n%s\nwant\n%s", text, want)
	}
}

func TestBreakdownAgreesWithCountingEveryNanosecond(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var events []trace.Event
		var owner [1500]trace.Kind // the kinds are numbered in order of precedence
		first, last := int64(len(owner)), int64(0)
		for i := range int64(60) {
			e := trace.Event{
				Kind:     trace.Kind(1 + random.IntN(4)),
				Start:    i*20 + random.Int64N(200),
				Duration: random.Int64N(40),
			}
			events = append(events, e)
			first, last = min(first, e.Start), max(last, e.Start+e.Duration)
			for at := e.Start; at < e.Start+e.Duration; at++ {
				if owner[at] == 0 || e.Kind < owner[at] {
					owner[at] = e.Kind
				}
			}
		}
		var count [5]int64
		for _, kind := range owner[first:last] {
			count[kind]++
		}
		want := analyze.Breakdown{
			IdleNS:       count[0],
			ComputeNS:    count[1],
			CollectiveNS: count[2],
			CopyNS:       count[3] + count[4],
		}
		report, _ := summarize(t, inSegments(t, events, 7), analyze.Options{})
		if rank := report.Ranks[0]; rank.Breakdown != want || rank.GPUSpanNS != last-first ||
			rank.GPUBusyNS != last-first-want.IdleNS {
			t.Errorf("seed %d: got %+v, want %+v", seed, rank, want)
		}
	}
}

func TestAPatternAddsCollectivesToAStoredTrace(t *testing.T) {
	report, _ := summarize(
		t,
		testenv.Open(t, testenv.Fixture("traces/v1.trace")),
		analyze.Options{Collectives: []*regexp.Regexp{regexp.MustCompile("gemm")}},
	)
	if rank := report.Ranks[0]; rank.CollectiveKernelCount != 2 || rank.CollectiveNS != 70_500 ||
		rank.Breakdown.ComputeNS != 0 {
		t.Errorf("rank = %+v", rank)
	}
}

func TestDroppedRecordsAreAFinding(t *testing.T) {
	report, text := summarize(
		t,
		testenv.Trace(t, []trace.Worker{{ID: 0}, {ID: 1, Rank: trace.Some(4), Dropped: 12}}, nil),
		analyze.Options{},
	)
	if report.Dropped != 12 || len(report.Findings) != 1 || report.Findings[0].ID != "dropped-records" ||
		!strings.Contains(text, "rank 4 dropped 12") || !strings.Contains(text, "no device events") {
		t.Errorf("report = %+v\n%s", report, text)
	}
}

func TestWorkersOfTheSameRankGetDistinctLabels(t *testing.T) {
	zero := trace.Some(0)
	report, _ := summarize(t, testenv.Trace(t, []trace.Worker{
		{
			ID:   0,
			Rank: zero,
			Host: "n1",
		},
		{ID: 1, Rank: zero, Host: "n2"},
		{ID: 2, Rank: zero, Host: "n2"},
		{ID: 3, Rank: zero, Role: "decode"},
		{ID: 4},
	}, nil), analyze.Options{})
	var got []string
	for _, rank := range report.Ranks {
		got = append(got, rank.Label)
	}
	if want := []string{
		"worker 4",
		"rank 0 (n1)",
		"rank 0 (n2) (worker 1)",
		"rank 0 (n2) (worker 2)",
		"decode rank 0",
	}; !slices.Equal(
		got,
		want,
	) {
		t.Errorf("labels = %q, want %q", got, want)
	}
}

func TestNamesCannotActOnATerminal(t *testing.T) {
	const hostile = "a\x1b[2J\tb\r\n\u009b\u202e"
	reader := testenv.Trace(
		t,
		[]trace.Worker{{Role: hostile, DeviceName: hostile}},
		[]trace.Event{{Kind: trace.Kernel, Name: hostile, Duration: 1}},
	)
	if _, text := summarize(
		t,
		reader,
		analyze.Options{},
	); strings.ContainsAny(text, "\x1b\t\r\u009b\u202e") ||
		!strings.Contains(text, `a\x1b[2J\tb\r\n`) {
		t.Errorf("%q", text)
	}
}
