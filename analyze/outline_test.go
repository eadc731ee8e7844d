package analyze_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func outlineOf(t *testing.T, reader *trace.Reader) *analyze.Outline {
	t.Helper()
	outline, err := analyze.BuildOutline(t.Context(), reader)
	testenv.Must(t, err)
	return outline
}

// timeByStep sums device time by worker and step.
func timeByStep(t *testing.T, reader *trace.Reader, outline *analyze.Outline) map[[2]int]int64 {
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

func sumOf[K comparable](weights map[K]int64) (sum int64) {
	for _, weight := range weights {
		sum += weight
	}
	return sum
}

func TestEveryFormatChoosesTheSameWork(t *testing.T) {
	eachSeed(t, 6, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := healthy(seed)
		c.Ranks, c.Steps, c.PrefillEvery, c.Labelled, c.Launching = 2, 16, 4, seed%2 == 0, oneOf(
			random,
			synthetic.Eager,
			synthetic.WholeGraph,
		)
		reader, _ := planted(t, c)
		outline := outlineOf(t, reader)
		steps, worker := outline.Steps(1), []int32{1}
		from, to := trace.Some(steps[2].StartNS+random.Int64N(1e6)), trace.Some(steps[12].StartNS+random.Int64N(1e6))
		whole := stacksOf(t, reader)
		for _, only := range []analyze.Selection{{From: from}, {To: to}, {Workers: worker}, {Phase: "prefill"}, {From: from, To: to, Workers: worker, Phase: "decode"}} {
			part, err := outline.Select(t.Context(), only)
			testenv.Must(t, err)
			stacks := stacksWith(t, reader, analyze.FlameOptions{Only: only})
			if got, want := sumOf(
				timeByStep(t, part, outline),
			), sumOf(
				stacks,
			); got != want || got == 0 ||
				got >= sumOf(whole) {
				t.Errorf("%+v: its events have %d ns and its flame graph %d, of %d", only, got, want, sumOf(whole))
			}
			for stack := range stacksOf(t, part) {
				if strings.Contains(stack, "(no launch recorded)") {
					t.Errorf("%+v: %s has lost its launch", only, stack)
				}
			}
			for stack, weight := range stacks {
				if !only.From.Known() && !only.To.Known() && weight != whole[stack] ||
					!strings.Contains(stack, ";"+only.Phase) {
					t.Errorf("%+v: %s has %d ns, and %d in the whole", only, stack, weight, whole[stack])
				}
			}
		}
	})
}

func TestPiecesGiveWhatTheWholeDoes(t *testing.T) {
	for i, launching := range []synthetic.Launching{synthetic.WholeGraph, synthetic.Eager} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			c := healthy(uint64(i))
			c.Ranks, c.Steps, c.Split, c.PrefillEvery, c.Launching, c.Labelled = 2, 500, []int{
				2,
			}, 5, launching, launching == synthetic.Eager
			c.Late, c.FixedNS, c.OffsetNS = 1, 50_000, int64(i)*1e13
			reader, _ := planted(t, c)
			stacks, outline := stacksOf(t, reader), outlineOf(t, reader)

			analyze.UsePiecesOf(t, int(reader.Len())/c.Ranks/3)
			sameStacks(t, stacksOf(t, reader), stacks)
			pieced := outlineOf(t, reader)
			if !slices.Equal(pieced.Steps(1), outline.Steps(1)) ||
				!maps.Equal(timeByStep(t, reader, pieced), timeByStep(t, reader, outline)) {
				t.Errorf(
					"the %d steps of the pieces are not the %d of the whole",
					len(pieced.Steps(1)),
					len(outline.Steps(1)),
				)
			}
		})
	}
}

func TestClocksAreShiftedOnlyWhereTheyDisagree(t *testing.T) {
	eachSeed(t, 4, func(t *testing.T, seed uint64, _ *rand.Rand) {
		c := healthy(seed)
		c.Steps, c.OffsetNS = 10, int64(seed%2)*1e13
		reader, _ := planted(t, c)
		outline := outlineOf(t, reader)
		lastEnd := func(worker int32) int64 {
			events := testenv.Events(
				t,
				reader,
				trace.Query{Workers: []int32{worker}, Kinds: []trace.Kind{trace.Collective}},
			)
			return events[len(events)-1].Start + events[len(events)-1].Duration + outline.ClockShift(worker)
		}
		for _, w := range reader.Workers() {
			if gap := lastEnd(
				w.ID,
			) - lastEnd(
				0,
			); max(gap, -gap) > 3*c.JitterNS ||
				c.OffsetNS == 0 && outline.ClockShift(w.ID) != 0 {
				t.Errorf(
					"worker %d is moved by %d ns, and ends %d ns after worker 0",
					w.ID,
					outline.ClockShift(w.ID),
					gap,
				)
			}
		}
	})
}
