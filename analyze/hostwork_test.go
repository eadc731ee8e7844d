package analyze_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

func recordedEngine(t *testing.T, engine, name string) *trace.Reader {
	t.Helper()
	reader, err := importer.Open(
		t.Context(),
		[]string{testenv.Fixture("engines/" + engine + "/" + name)},
		importer.Options{},
	)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, reader.Close()) })
	return reader
}

func TestTheSlowedRankOfARealEngineIsNamedAndNoOther(t *testing.T) {
	for _, engine := range []string{"vllm", "sglang"} {
		slowed, text := summarize(t, recordedEngine(t, engine, "slow-rank-1"), analyze.Options{})
		if got := slowed.CollectiveGroups[0].StragglerRank; got != trace.Some(1) {
			t.Errorf("%s: the straggler is %v, want rank 1", engine, got)
		}
		says(t, text, "collective-wait The straggler is rank 1")

		even, text := summarize(t, recordedEngine(t, engine, "even"), analyze.Options{})
		if got := even.CollectiveGroups[0].StragglerRank; got.Known() {
			t.Errorf("%s: with no load beside it, the straggler is rank %v", engine, got)
		}
		if len(even.Findings) > 0 {
			t.Errorf("%s: with no load beside it, the report is\n%s", engine, text)
		}
	}
}

// Each recording is one request for 10 tokens of GPT-2: 12 layers of 2 allreduces, and one each for the embedding and the logits.
func TestARealEnginesStepsAndCollectivesAreExact(t *testing.T) {
	for _, engine := range []string{"vllm", "sglang"} {
		reader := recordedEngine(t, engine, "even")
		report, _ := summarize(t, reader, analyze.Options{})
		var phases []string
		for _, phase := range report.Steps.ByPhase {
			phases = append(phases, fmt.Sprint(phase.Phase, " ", phase.Count))
		}
		if want := []string{"decode 9", "prefill 1"}; !slices.Equal(phases, want) {
			t.Errorf("%s: the steps are %v, want %v", engine, phases, want)
		}
		if g := report.CollectiveGroups[0]; g.Matched != 10*26 || g.Unmatched != 0 {
			t.Errorf("%s: %d collectives match and %d do not, want 260 and 0", engine, g.Matched, g.Unmatched)
		}
		if rank := report.Ranks[0]; rank.KernelCount != 0 || rank.GPUBusyNS != 0 || len(report.TopKernels) != 0 {
			t.Errorf("%s: host operators were counted as device work: %+v", engine, rank)
		}
		flame, err := analyze.BuildFlame(t.Context(), reader, analyze.FlameOptions{})
		testenv.Must(t, err)
		var total int64
		hasProduct := false
		for frames, nanoseconds := range flame.Stacks() {
			total += nanoseconds
			stack := strings.Join(frames, ";")
			hasProduct = hasProduct ||
				strings.HasPrefix(stack, "rank 1;decode;") && strings.HasSuffix(stack, ";aten::linear;aten::addmm")
		}
		if want := report.Ranks[0].HostWork.OperatorNS + report.Ranks[1].HostWork.OperatorNS; total != want {
			t.Errorf("%s: the flame graph holds %d ns, want %d", engine, total, want)
		}
		if !hasProduct {
			t.Errorf("%s: the flame graph lacks the matrix products of decode", engine)
		}
	}
}

func TestSelfTimesAgreeWithACountOfEachNanosecond(t *testing.T) {
	const length = 400
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		var events []trace.Event
		var innermost [length]string
		calls := map[string]int64{}
		var nest func(from, to, depth int64)
		nest = func(from, to, depth int64) {
			for start := from + random.Int64N(5); start < to && depth < 4; {
				end := start + 1 + random.Int64N(to-start)
				name := fmt.Sprint("aten::op", random.IntN(4))
				events = append(
					events,
					trace.Event{
						Kind:     trace.Operator,
						Name:     name,
						Start:    start,
						Duration: end - start,
						Thread:   trace.Some(1),
					},
				)
				calls[name]++
				for moment := start; moment < end; moment++ {
					innermost[moment] = name
				}
				nest(start, end-1, depth+1)
				start = end + random.Int64N(5)
			}
		}
		nest(0, length, 0)
		selfNS := map[string]int64{}
		for _, name := range innermost {
			selfNS[name]++
		}
		report, _ := summarize(t, testenv.Trace(t, nil, events), analyze.Options{})
		if len(report.TopOperators) != len(calls) {
			t.Errorf("seed %d: %d operators, want %d", seed, len(report.TopOperators), len(calls))
		}
		for _, got := range report.TopOperators {
			if got.TotalNS != selfNS[got.Name] || got.Count != calls[got.Name] {
				t.Errorf(
					"seed %d: %s has %d ns in %d calls, want %d in %d",
					seed,
					got.Name,
					got.TotalNS,
					got.Count,
					selfNS[got.Name],
					calls[got.Name],
				)
			}
		}
	}
}

func TestSharedMemoryAllreducesAreCollectives(t *testing.T) {
	workers := []trace.Worker{{ID: 0, Rank: trace.Some(0)}, {ID: 1, Rank: trace.Some(1)}}
	random := rand.New(rand.NewPCG(1, 0))
	var events []trace.Event
	add := func(worker int32, name string, start, end int64) {
		events = append(
			events,
			trace.Event{
				Kind:     trace.Operator,
				Name:     name,
				Worker:   worker,
				Start:    start,
				Duration: end - start,
				Thread:   trace.Some(1),
			},
		)
	}
	now := int64(0)
	for range 200 {
		work := 500_000 + random.Int64N(500_000)
		end := now + 2*work + 50_000
		for worker, arrival := range []int64{now + 2*work, now + work} {
			add(int32(worker), "aten::mm", now, arrival)
			add(int32(worker), "vllm::all_reduce", arrival, end)
			add(int32(worker), "_C::shm_allreduce", arrival+1000, end)
			add(int32(worker), "aten::empty", arrival+2000, arrival+3000)
		}
		now = end
	}
	report, _ := summarize(t, testenv.Trace(t, workers, events), analyze.Options{})
	if g := report.CollectiveGroups[0]; g.Matched != 200 || g.StragglerRank != trace.Some(0) {
		t.Errorf("%d match, and the straggler is %v; want 200 and rank 0", g.Matched, g.StragglerRank)
	}
}
