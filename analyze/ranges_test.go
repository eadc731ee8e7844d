package analyze_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func inspect(t *testing.T, reader *trace.Reader, options analyze.Options) *analyze.Inspection {
	t.Helper()
	inspection, err := analyze.Inspect(t.Context(), reader, options)
	testenv.Must(t, err)
	return inspection
}

func TestARangeGivesTheTrueLengthOfTheStepsThatItCuts(t *testing.T) {
	eachSeed(t, 12, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := healthy(seed)
		c.Ranks, c.PrefillEvery, c.Labelled = 1, 5, seed%2 == 0
		c.Launching = oneOf(random, synthetic.Eager, synthetic.WholeGraph, synthetic.NoLaunches)
		reader, _ := planted(t, c)
		all := inspect(t, reader, analyze.Options{}).Steps(0)
		want := all[5+random.IntN(20):][:oneOf(random, 1, 2, 7)]
		first, last := want[0], want[len(want)-1]
		from := first.StartNS + (first.EndNS-first.StartNS)/3
		to := last.EndNS - (last.EndNS-last.StartNS)/3

		outline, err := analyze.BuildOutline(t.Context(), reader)
		testenv.Must(t, err)
		excerpt, err := analyze.Excerpt(t.Context(), reader, from, to)
		testenv.Must(t, err)
		got := inspect(t, excerpt, analyze.Options{Outline: outline})

		if !slices.Equal(sortedLengths(got.Steps(0)), sortedLengths(want)) {
			t.Errorf("the steps last %v, want %v", sortedLengths(got.Steps(0)), sortedLengths(want))
		}
		if p99, longest := got.Report().Steps.P99NS, slices.Max(sortedLengths(want)); p99 != trace.Some(longest) {
			t.Errorf("p99 = %v, want %d", p99, longest)
		}
	})
}

func sortedLengths(steps []analyze.StepTime) (lengths []int64) {
	for _, s := range steps {
		lengths = append(lengths, s.EndNS-s.StartNS)
	}
	slices.Sort(lengths)
	return lengths
}

// A stored excerpt, like a capture that begins in mid-step, has nothing but its events to go by.
func TestAMarkedStepThatTheTraceCutsIsPartial(t *testing.T) {
	c := healthy(1)
	c.Ranks, c.Labelled, c.PrefillEvery = 1, true, 10
	reader, _ := planted(t, c)
	all := inspect(t, reader, analyze.Options{}).Steps(0)
	if slices.ContainsFunc(all, func(s analyze.StepTime) bool { return s.Partial }) {
		t.Fatal("the whole trace has a partial step")
	}
	middle := func(s analyze.StepTime) int64 { return s.StartNS + (s.EndNS-s.StartNS)/2 }
	excerpt, err := analyze.Excerpt(t.Context(), reader, middle(all[4]), middle(all[9]))
	testenv.Must(t, err)
	var partial []bool
	for _, s := range inspect(t, excerpt, analyze.Options{}).Steps(0) {
		partial = append(partial, s.Partial)
	}
	if want := []bool{true, false, false, false, false, true}; !slices.Equal(partial, want) {
		t.Errorf("partial = %v, want %v", partial, want)
	}
}
