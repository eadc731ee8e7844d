package inspect_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/analyze/internal/pieces"
	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

func outlineOf(t *testing.T, reader *trace.Reader) *inspect.Outline {
	t.Helper()
	outline, err := inspect.BuildOutline(t.Context(), reader)
	testenv.Must(t, err)
	return outline
}

// stacksOf returns the nanoseconds of each stack in the flame graph of a selection.
func stacksOf(t *testing.T, reader *trace.Reader, only analyze.Selection) map[string]int64 {
	t.Helper()
	graph, err := flame.Build(t.Context(), reader, flame.Options{Only: only})
	testenv.Must(t, err)
	weights := map[string]int64{}
	for frames, nanoseconds := range graph.Stacks() {
		weights[strings.Join(frames, ";")] += nanoseconds
	}
	return weights
}

// deviceTimeByStep sums device time by worker and step.
func deviceTimeByStep(t *testing.T, reader *trace.Reader, outline *inspect.Outline) map[[2]int]int64 {
	t.Helper()
	sums := map[[2]int]int64{}
	testenv.Must(t, reader.Scan(t.Context(), trace.Query{Columns: trace.AllColumns}, func(b *trace.Batch) error {
		for row, kind := range b.Kind {
			if kind.OnDevice() {
				sums[[2]int{int(b.Worker[row]), outline.StepOf(b, row)}] += b.Duration[row]
			}
		}
		return nil
	}))
	return sums
}

func sumOf[K comparable](weights map[K]int64) int64 {
	return stats.Sum(slices.Collect(maps.Values(weights)))
}

func TestASelectionHasTheSameWorkAsItsFlameGraph(t *testing.T) {
	analyzertest.EachSeed(t, 6, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := analyzertest.Healthy(seed)
		c.Ranks = 2
		c.Steps = 16
		c.PrefillEvery = 4
		c.HasMarkers = seed%2 == 0
		c.LaunchMode = analyzertest.OneOf(random, synthetic.Eager, synthetic.WholeGraph)
		reader, _ := analyzertest.Plant(t, c)
		outline := outlineOf(t, reader)
		from := trace.Some(outline.Steps(1)[2].StartNS + random.Int64N(1e6))
		to := trace.Some(outline.Steps(1)[12].StartNS + random.Int64N(1e6))
		whole := stacksOf(t, reader, analyze.Selection{})
		for _, only := range []analyze.Selection{
			{From: from},
			{To: to},
			{Workers: []int32{1}},
			{Phase: "prefill"},
			{From: from, To: to, Workers: []int32{1}, Phase: "decode"},
		} {
			selected, err := outline.Select(t.Context(), only)
			testenv.Must(t, err)
			stacks := stacksOf(t, reader, only)
			selectedNS := sumOf(deviceTimeByStep(t, selected, outline))
			analyzertest.Equal(t, fmt.Sprintf("the device time of %+v", only), selectedNS, sumOf(stacks))
			if selectedNS == 0 || selectedNS >= sumOf(whole) {
				t.Errorf("%+v has %d ns, want a part of the whole %d", only, selectedNS, sumOf(whole))
			}
			for stack := range stacksOf(t, selected, analyze.Selection{}) {
				analyzertest.DoesNotSay(t, stack, "(no launch recorded)")
			}
			for stack, weight := range stacks {
				analyzertest.Says(t, stack, ";"+only.Phase)
				if !only.From.Known() && !only.To.Known() {
					analyzertest.Equal(t, fmt.Sprintf("the weight of %s in %+v", stack, only), weight, whole[stack])
				}
			}
		}
	})
}

// usePiecesOf makes a small trace be read in several pieces. The test must not be parallel.
func usePiecesOf(t *testing.T, events int) {
	usual := pieces.EventsPerPiece
	pieces.EventsPerPiece = events
	t.Cleanup(func() { pieces.EventsPerPiece = usual })
}

func TestPiecesGiveTheSameResultAsTheWhole(t *testing.T) {
	for i, launching := range []synthetic.LaunchMode{synthetic.WholeGraph, synthetic.Eager} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			c := analyzertest.Healthy(uint64(i))
			c.Ranks = 2
			c.Steps = 500
			c.LayerSplit = []int{2}
			c.PrefillEvery = 5
			c.LaunchMode = launching
			c.HasMarkers = launching == synthetic.Eager
			c.StragglerRank = 1
			c.PersistentNS = 50_000
			c.OffsetNS = int64(i) * 1e13
			reader, _ := analyzertest.Plant(t, c)
			wantStacks, want := stacksOf(t, reader, analyze.Selection{}), outlineOf(t, reader)

			usePiecesOf(t, int(reader.Len())/c.Ranks/3)
			analyzertest.Equal(t, "the stacks", stacksOf(t, reader, analyze.Selection{}), wantStacks)
			got := outlineOf(t, reader)
			analyzertest.Equal(t, "the steps", got.Steps(1), want.Steps(1))
			analyzertest.Equal(t, "the time by step", deviceTimeByStep(t, reader, got),
				deviceTimeByStep(t, reader, want))
		})
	}
}

func TestClocksAreShiftedOnlyWhereTheyDisagree(t *testing.T) {
	analyzertest.EachSeed(t, 4, func(t *testing.T, seed uint64, _ *rand.Rand) {
		c := analyzertest.Healthy(seed)
		c.Steps = 10
		c.OffsetNS = int64(seed%2) * 1e13
		reader, _ := analyzertest.Plant(t, c)
		outline := outlineOf(t, reader)
		shiftedLastEnd := func(worker int32) int64 {
			events := testenv.Events(t, reader,
				trace.Query{Workers: []int32{worker}, Kinds: []trace.Kind{trace.Collective}})
			last := events[len(events)-1]
			return last.Start + last.Duration + outline.ClockShift(worker)
		}
		for _, w := range reader.Workers() {
			if gap := stats.Abs(shiftedLastEnd(w.ID) - shiftedLastEnd(0)); gap > 3*c.JitterNS {
				t.Errorf("worker %d ends %d ns from worker 0, want at most %d", w.ID, gap, 3*c.JitterNS)
			}
			if c.OffsetNS == 0 {
				analyzertest.Equal(t, fmt.Sprint("the shift of worker ", w.ID), outline.ClockShift(w.ID), 0)
			}
		}
	})
}
