package analyze_test

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

var seedFactor = flag.Uint64("seeds", 1, "multiply the number of seeds that the property tests try")

// eachSeed gives each case its own random choices.
func eachSeed(t *testing.T, count uint64, check func(t *testing.T, seed uint64, random *rand.Rand)) {
	for seed := range count * *seedFactor {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			check(t, seed, rand.New(rand.NewPCG(seed, 6)))
		})
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// healthy is a balanced replica. Tests change what they are about.
func healthy(seed uint64) synthetic.Cluster {
	return synthetic.Cluster{
		Seed: seed, Replicas: 1, Ranks: 4, Steps: 40, Split: []int{4},
		ExpertsNS: 100_000, HeadNS: 150_000, TransferNS: 25_000, RandomNS: 3000, JitterNS: 1000, PauseNS: 100_000,
	}
}

// roughen makes a capture as awkward as real ones are.
func roughen(c *synthetic.Cluster, random *rand.Rand) {
	c.Labelled, c.Anonymous, c.Opaque = random.IntN(4) == 0, random.IntN(2) == 0, random.IntN(4) == 0
	c.Launching = oneOf(random, synthetic.Eager, synthetic.WholeGraph, synthetic.PiecewiseGraphs, synthetic.NoLaunches)
	c.OffsetNS, c.DriftPPM, c.RaggedSteps = oneOf[int64](
		random,
		0,
		1e5,
		3e7,
		1e13,
	), oneOf[int64](
		random,
		0,
		0,
		50,
	), oneOf(
		random,
		0,
		1.5,
		5,
	)
}

func planted(t *testing.T, c synthetic.Cluster) (reader *trace.Reader, truths []synthetic.Truth) {
	t.Helper()
	reader, err := trace.Temporary(func(w *trace.Writer) (err error) {
		truths, err = c.Write(w)
		return err
	})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, reader.Close()) })
	return reader, truths
}

func analyzed(t *testing.T, c synthetic.Cluster) (*analyze.Report, []synthetic.Truth) {
	t.Helper()
	reader, truths := planted(t, c)
	report, text := summarize(t, reader, analyze.Options{})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%+v\n%s", c, text)
		}
	})
	return report, truths
}

func warnings(report *analyze.Report) (ids []string) {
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
	report *analyze.Report,
	truths []synthetic.Truth,
	check func(*analyze.CollectiveGroup, synthetic.GroupTruth),
) {
	t.Helper()
	var wanted []synthetic.GroupTruth
	for _, truth := range truths {
		wanted = append(wanted, truth.Groups...)
	}
	groups := slices.SortedFunc(
		slices.Values(report.CollectiveGroups),
		func(a, b *analyze.CollectiveGroup) int { return cmp.Compare(a.Workers[0], b.Workers[0]) },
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
