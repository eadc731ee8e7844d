package inspect_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

func inspectTrace(t *testing.T, reader *trace.Reader, options inspect.Options) *inspect.Inspection {
	t.Helper()
	inspection, err := inspect.Inspect(t.Context(), reader, options)
	testenv.Must(t, err)
	return inspection
}

func sortedDurations(all []inspect.StepTime) []int64 {
	durations := stats.Map(all, func(s inspect.StepTime) int64 { return s.DurationNS() })
	slices.Sort(durations)
	return durations
}

func TestStepsThatARangeCutsKeepTheirFullDuration(t *testing.T) {
	analyzertest.EachSeed(t, 12, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := analyzertest.Healthy(seed)
		c.Ranks = 1
		c.PrefillEvery = 5
		c.HasMarkers = seed%2 == 0
		c.LaunchMode = analyzertest.OneOf(random, synthetic.Eager, synthetic.WholeGraph, synthetic.NoLaunches)
		reader, _ := analyzertest.Plant(t, c)
		all := inspectTrace(t, reader, inspect.Options{}).Steps(0)
		want := all[5+random.IntN(20):][:analyzertest.OneOf(random, 1, 2, 7)]
		first, last := want[0], want[len(want)-1]
		excerpt, err := inspect.Excerpt(t.Context(), reader, first.StartNS+first.DurationNS()/3,
			last.EndNS-last.DurationNS()/3)
		testenv.Must(t, err)

		got := inspectTrace(t, excerpt, inspect.Options{Outline: outlineOf(t, reader)})
		analyzertest.Equal(t, "the steps' durations", sortedDurations(got.Steps(0)), sortedDurations(want))
		analyzertest.Equal(t, "p99", got.StepSummary().P99NS, trace.Some(slices.Max(sortedDurations(want))))
	})
}

// A stored excerpt, like a capture that begins in the middle of a step, has only its events to go by.
func TestAnAnnotatedStepThatTheTraceCutsIsPartial(t *testing.T) {
	t.Parallel()
	c := analyzertest.Healthy(1)
	c.Ranks = 1
	c.HasMarkers = true
	c.PrefillEvery = 10
	reader, _ := analyzertest.Plant(t, c)
	isPartial := func(s inspect.StepTime) bool { return s.Partial }
	all := inspectTrace(t, reader, inspect.Options{}).Steps(0)
	if slices.ContainsFunc(all, isPartial) {
		t.Fatal("the whole trace has a partial step, want none")
	}
	middle := func(s inspect.StepTime) int64 { return s.StartNS + s.DurationNS()/2 }
	excerpt, err := inspect.Excerpt(t.Context(), reader, middle(all[4]), middle(all[9]))
	testenv.Must(t, err)
	partial := stats.Map(inspectTrace(t, excerpt, inspect.Options{}).Steps(0), isPartial)
	analyzertest.Equal(t, "which steps are partial", partial, []bool{true, false, false, false, false, true})
}
