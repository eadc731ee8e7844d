package analyze_test

import (
	"bytes"
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// stacksOf returns the folded export, having checked that the pprof one agrees.
func stacksOf(t *testing.T, reader *trace.Reader) map[string]int64 {
	t.Helper()
	return stacksWith(t, reader, analyze.FlameOptions{})
}

func stacksWith(t *testing.T, reader *trace.Reader, options analyze.FlameOptions) map[string]int64 {
	t.Helper()
	flame, err := analyze.BuildFlame(t.Context(), reader, options)
	testenv.Must(t, err)
	var folded, packed bytes.Buffer
	testenv.Must(t, cmp.Or(flame.WriteFolded(&folded), flame.WritePprof(&packed)))

	stacks := map[string]int64{}
	for line := range strings.Lines(folded.String()) {
		space := strings.LastIndexByte(line, ' ')
		weight, err := strconv.ParseInt(strings.TrimSpace(line[space:]), 10, 64)
		testenv.Must(t, err)
		stacks[line[:space]] += weight
	}
	p, err := profile.Parse(&packed)
	testenv.Must(t, err)
	fromPprof := map[string]int64{}
	for _, sample := range p.Sample {
		var frames []string
		for _, location := range slices.Backward(sample.Location) {
			frames = append(frames, strings.ReplaceAll(location.Line[0].Function.Name, ";", ","))
		}
		fromPprof[strings.Join(frames, ";")] += sample.Value[0]
	}
	sameStacks(t, fromPprof, stacks)
	return stacks
}

func sameStacks(t *testing.T, got, want map[string]int64) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func TestStacksOfTheSmallFixtures(t *testing.T) {
	sameStacks(t, stacksOf(t, open(t, testenv.Fixture("kineto"))), map[string]int64{
		"run 2 rank 3;decode;model.py(12): forward;aten::mm;blas::gemm":                                         40_500,
		"run 2 rank 3;decode;model.py(12): forward;record_param_comms;ncclDevKernel_AllReduce_Sum_bf16_RING_LL": 30_000,
		"run 2 rank 3;step;aten::copy_;Memcpy DtoH (Device -> Pinned)":                                          10_000, // by its operator's id
		"run 2 rank 3;(no launch recorded);Memset (Device)":                                                     1000,
		"run 1 worker 1;step;train.py(40): <module>;net.py(5): forward;aten::relu;relu_kernel":                  3000,
		"run 1 worker 1;(no launch recorded);Memcpy HtoD (Pageable -> Device)":                                  2000,
	})
}

func TestPlantedStacksAreRecovered(t *testing.T) {
	for seed := range uint64(10) {
		run := synthetic.NewRun(seed, 8)
		want := map[string]int64{}
		for stack, weight := range run.Stacks {
			want["worker 0;"+stack] = weight
		}
		sameStacks(t, stacksOf(t, inSegments(t, run.Events, 40)), want)
		sameStacks(t, stacksOf(t, inSegments(t, testenv.Sorted(run.Events), 40)), want)
	}
}

func TestAttributionAtTheEdges(t *testing.T) {
	one, two := trace.Some(1), trace.Some(2)
	reader := testenv.Trace(t, []trace.Worker{{ID: 0}, {ID: 1, SharesProcessWith: trace.Some(0)}}, []trace.Event{
		{Kind: trace.Step, Start: 0, Duration: 100, Thread: two},
		{Kind: trace.Operator, Name: "other thread", Start: 0, Duration: 100, Thread: two},
		{Kind: trace.Annotation, Name: "ends early", Start: 0, Duration: 10, Thread: one},
		{Kind: trace.Operator, Name: "outer", Start: 5, Duration: 50, Thread: one},
		{Kind: trace.Launch, Start: 10, Duration: 5, Thread: one, Correlation: one},
		{Kind: trace.Operator, Name: "same times", Start: 10, Duration: 5, Thread: one},
		{Kind: trace.Operator, Name: "too short", Start: 10, Duration: 1, Thread: one},
		{Kind: trace.Kernel, Name: "on;second\ndevice", Start: 8, Duration: 7, Correlation: one, Worker: 1},
		{Kind: trace.Kernel, Name: "inline", Start: 20, Duration: 3, Thread: one},
	})
	sameStacks(t, stacksOf(t, reader), map[string]int64{
		`worker 1;step;outer;same times;on,second\ndevice`: 7,
		"worker 0;step;outer;inline":                       3,
	})
}

func TestAGraphIsOpenedUpAndWaitingIsItsOwnFrame(t *testing.T) {
	c := healthy(1)
	c.Ranks, c.Steps, c.Launching, c.Late, c.FixedNS, c.RandomNS, c.JitterNS = 2, 10, synthetic.WholeGraph, 1, 50_000, 0, 0
	reader, _ := planted(t, c)
	const replay = "r0 rank 0;decode (inferred);(graph replay);"
	for layers, want := range map[bool]map[string]int64{
		false: {
			replay + "[moe];fused_moe_kernel": 40 * 100_000, replay + "[collective];cross_device_reduce_1stage": 80 * 25_000,
			replay + "[collective];cross_device_reduce_1stage;(waiting for other ranks)": 40 * 50_000,
			"r0 rank 0;decode (inferred);top_p_sampling_kernel":                          10 * 10_000,
		},
		true: {
			replay + "layer 000;[norm];rms_norm_kernel": 20 * 4000, replay + "layer 003;[moe];fused_moe_kernel": 10 * 100_000,
			replay + "layer 003;[collective];cross_device_reduce_1stage": 20 * 25_000, replay + "(outside the layers);[other];embedding_kernel": 10 * 5000,
		},
	} {
		got := stacksWith(t, reader, analyze.FlameOptions{Layers: layers})
		for stack, weight := range want {
			if got[stack] != weight {
				t.Errorf("%s has %d ns, want %d, in %v", stack, got[stack], weight, got)
			}
		}
	}
}

// Newer files name each kernel's operator by id. The flame graph goes by time
// and thread instead, so the two check each other.
func TestRealTracesAgreeWithTheirOwnOperatorIDs(t *testing.T) {
	for _, set := range []string{"vllm-b200-tp8-rank0", "vllm-rocm-piecewise", "qwen-h100", "ddp-mi300-rccl", "kineto-2021"} {
		t.Run(set, func(t *testing.T) {
			files, _ := filepath.Glob(testenv.Shared(t, "traces/"+set) + "/*.gz")
			reader := open(t, files...)
			columns := trace.ColumnName | trace.ColumnOperator
			names := map[trace.Optional]string{}
			for _, e := range testenv.Events(t, reader, trace.Query{Kinds: []trace.Kind{trace.Operator}, Columns: columns}) {
				names[e.Operator] = e.Name
			}
			want := map[string]int64{}
			var total int64
			for _, e := range testenv.Events(t, reader, trace.Query{Kinds: []trace.Kind{trace.Kernel, trace.Collective, trace.Memcpy, trace.Memset}, Columns: columns}) {
				total += e.Duration
				if names[e.Operator] != "" && e.Kind != trace.Collective { // those sit inside one more range
					want[names[e.Operator]] += e.Duration
				}
			}
			got := map[string]int64{}
			for stack, weight := range stacksOf(t, reader) {
				frames := strings.Split(
					regexp.MustCompile(`\(graph replay\);\[\w+\];`).ReplaceAllString(stack, ""),
					";",
				)
				total -= weight
				if leaf := frames[len(frames)-1]; !strings.Contains(leaf, "nccl") &&
					!strings.Contains(leaf, "all_reduce") {
					got[frames[len(frames)-2]] += weight
				}
			}
			for operator, weight := range want {
				if got[operator] != weight {
					t.Errorf("%s has %d ns, want %d", operator, got[operator], weight)
				}
			}
			if total != 0 || len(want) == 0 {
				t.Errorf("the total is off by %d ns; %d operators", total, len(want))
			}
		})
	}
}
