package analyze_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/internal/analyzertest"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// These forward to analyzertest until their callers have switched.
var (
	eachSeed = analyzertest.EachSeed
	healthy  = analyzertest.Healthy
	roughen  = analyzertest.Roughen
	planted  = analyzertest.Plant
	pipeline = analyzertest.Pipeline
	open     = analyzertest.Import
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return analyzertest.OneOf(random, choices...) }

func analyzed(t *testing.T, c synthetic.Cluster) (*reportjson.Report, []synthetic.Truth) {
	result, truths := analyzertest.AnalyzeCluster(t, c)
	return &result.Report, truths
}

func summarize(t *testing.T, reader *trace.Reader, options analyze.Options) (*reportjson.Report, string) {
	result := analyzertest.AnalyzeWith(t, reader, options)
	return &result.Report, result.Text
}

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

func warnings(report *reportjson.Report) (ids []string) {
	for _, f := range report.Findings {
		if f.Severity.AtLeast(finding.Warning) {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

func findingOf(t *testing.T, findings []finding.Finding, id string) (found finding.Finding, text string) {
	t.Helper()
	i := slices.IndexFunc(findings, func(f finding.Finding) bool { return f.ID == id })
	if i < 0 {
		t.Fatalf("no %s among %+v", id, findings)
	}
	text = findings[i].Summary
	for _, evidence := range findings[i].Evidence {
		text += " " + evidence.Text
	}
	return findings[i], text + " " + findings[i].Advice
}

func near(t *testing.T, what string, got *float64, want, within float64) {
	t.Helper()
	if got == nil {
		t.Errorf("%s is null, want %.4f", what, want)
	} else if !(math.Abs(*got-want) <= within) {
		t.Errorf("%s = %.4f, want %.4f", what, *got, want)
	}
}

func says(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("no %q in\n%s", phrase, text)
		}
	}
}

// eachGroup pairs the groups that were found with those that were planted.
func eachGroup(
	t *testing.T,
	report *reportjson.Report,
	truths []synthetic.Truth,
	check func(*reportjson.CollectiveGroup, synthetic.GroupTruth),
) {
	t.Helper()
	var wanted []synthetic.GroupTruth
	for _, truth := range truths {
		wanted = append(wanted, truth.Groups...)
	}
	groups := slices.SortedFunc(
		slices.Values(report.CollectiveGroups),
		func(a, b *reportjson.CollectiveGroup) int { return cmp.Compare(a.Workers[0], b.Workers[0]) },
	)
	if len(groups) != len(wanted) {
		t.Fatalf("%d groups, want %d", len(groups), len(wanted))
	}
	for i, want := range wanted {
		if !slices.Equal(groups[i].Workers, want.Workers) {
			t.Fatalf("group %d is %v, want %v", i, groups[i].Workers, want.Workers)
		}
		check(groups[i], want)
	}
}
