package flame_test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func build(t *testing.T, reader *trace.Reader, options flame.Options) *flame.Graph {
	t.Helper()
	graph, err := flame.Build(t.Context(), reader, options)
	testenv.Must(t, err)
	return graph
}

// pprofOf writes a graph as a pprof profile, and parses that with pprof's own reader.
func pprofOf(t *testing.T, graph *flame.Graph) *profile.Profile {
	t.Helper()
	var file bytes.Buffer
	testenv.Must(t, graph.WritePprof(&file))
	parsed, err := profile.Parse(&file)
	testenv.Must(t, err)
	return parsed
}

// stacksOf returns the nanoseconds of each stack in a trace's folded export. It checks that the pprof export agrees.
func stacksOf(t *testing.T, reader *trace.Reader, options flame.Options) map[string]int64 {
	t.Helper()
	graph := build(t, reader, options)
	var folded strings.Builder
	testenv.Must(t, graph.WriteFolded(&folded))
	fromFolded := map[string]int64{}
	for line := range strings.Lines(folded.String()) {
		space := strings.LastIndexByte(line, ' ')
		nanoseconds, err := strconv.ParseInt(strings.TrimSpace(line[space:]), 10, 64)
		testenv.Must(t, err)
		fromFolded[line[:space]] += nanoseconds
	}

	fromPprof := map[string]int64{}
	for _, sample := range pprofOf(t, graph).Sample {
		var frames []string
		for _, location := range slices.Backward(sample.Location) {
			frames = append(frames, strings.ReplaceAll(location.Line[0].Function.Name, ";", ","))
		}
		fromPprof[strings.Join(frames, ";")] += sample.Value[0]
	}
	analyzertest.Equal(t, "the stacks in the pprof export", fromPprof, fromFolded)
	return fromFolded
}

// wantStacks fails the test unless a trace has exactly these stacks.
func wantStacks(t *testing.T, reader *trace.Reader, want map[string]int64) {
	t.Helper()
	analyzertest.Equal(t, "the stacks", stacksOf(t, reader, flame.Options{}), want)
}

// traceInSegments returns a trace whose events are spread over many small segments.
func traceInSegments(t *testing.T, events []trace.Event) *trace.Reader {
	t.Helper()
	const eventsPerSegment = 40
	path := filepath.Join(t.TempDir(), "run.trace")
	writer, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	for segment := range slices.Chunk(events, eventsPerSegment) {
		testenv.Must(t, writer.Write(testenv.Batch(segment...)))
		testenv.Must(t, writer.Flush())
	}
	return testenv.Open(t, path)
}

func TestStacksOfTheSmallFixtures(t *testing.T) {
	t.Parallel()
	const (
		forward   = "run 2 rank 3;decode;model.py(12): forward;"
		allReduce = "record_param_comms;ncclDevKernel_AllReduce_Sum_bf16_RING_LL"
	)
	wantStacks(t, analyzertest.Import(t, testenv.Fixture("kineto")), map[string]int64{
		forward + "aten::mm;blas::gemm": 40_500,
		forward + allReduce:             30_000,
		// This one is joined to its operator by the operator's id.
		"run 2 rank 3;step;aten::copy_;Memcpy DtoH (Device -> Pinned)":                         10_000,
		"run 2 rank 3;(no launch recorded);Memset (Device)":                                    1000,
		"run 1 worker 1;step;train.py(40): <module>;net.py(5): forward;aten::relu;relu_kernel": 3000,
		"run 1 worker 1;(no launch recorded);Memcpy HtoD (Pageable -> Device)":                 2000,
	})
}

func TestPlantedStacksAreRecoveredInAnyOrderOfEvents(t *testing.T) {
	t.Parallel()
	for seed := range uint64(10) {
		run := synthetic.NewRun(seed, 8)
		want := map[string]int64{}
		for stack, nanoseconds := range run.Stacks {
			want["worker 0;"+stack] = nanoseconds
		}
		wantStacks(t, traceInSegments(t, run.Events), want)
		wantStacks(t, traceInSegments(t, testenv.SortEvents(run.Events)), want)
	}
}

func TestOnlySpansThatEncloseTheLaunchOnItsThreadAreInTheStack(t *testing.T) {
	t.Parallel()
	one, two := trace.Some(1), trace.Some(2)
	workers := []trace.Worker{{ID: 0}, {ID: 1, SharesProcessWith: trace.Some(0)}}
	reader := testenv.Trace(t, workers, []trace.Event{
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
	wantStacks(t, reader, map[string]int64{
		`worker 1;step;outer;same times;on,second\ndevice`: 7,
		"worker 0;step;outer;inline":                       3,
	})
}

func TestAGraphReplayIsDividedAndWaitingIsItsOwnFrame(t *testing.T) {
	t.Parallel()
	cluster := analyzertest.Healthy(1)
	cluster.Ranks = 2
	cluster.Steps = 10
	cluster.LaunchMode = synthetic.WholeGraph
	cluster.StragglerRank = 1
	cluster.PersistentNS = 50_000
	cluster.RandomNS = 0
	cluster.JitterNS = 0
	reader, _ := analyzertest.Plant(t, cluster)
	const (
		step      = "r0 rank 0;decode (inferred);"
		replay    = step + "(graph replay);"
		allReduce = "[collective];cross_device_reduce_1stage"
	)
	byFamily := stacksOf(t, reader, flame.Options{})
	for stack, want := range map[string]int64{
		replay + "[moe];fused_moe_kernel":                 40 * 100_000,
		replay + allReduce:                                80 * 25_000,
		replay + allReduce + ";(waiting for other ranks)": 40 * 50_000,
		step + "top_p_sampling_kernel":                    10 * 10_000,
	} {
		analyzertest.Equal(t, stack, byFamily[stack], want)
	}
	byLayer := stacksOf(t, reader, flame.Options{Layers: true})
	for stack, want := range map[string]int64{
		replay + "layer 000;[norm];rms_norm_kernel":              20 * 4000,
		replay + "layer 003;[moe];fused_moe_kernel":              10 * 100_000,
		replay + "layer 003;" + allReduce:                        20 * 25_000,
		replay + "(outside the layers);[other];embedding_kernel": 10 * 5000,
	} {
		analyzertest.Equal(t, stack, byLayer[stack], want)
	}
}

func TestPprofLabelsRankStreamAndPhase(t *testing.T) {
	t.Parallel()
	kernel := func(worker int32, stream trace.Optional, start, duration int64) trace.Event {
		return trace.Event{
			Kind: trace.Kernel, Name: "k", Worker: worker, Stream: stream,
			Start: synthetic.Base + start, Duration: duration,
		}
	}
	reader := testenv.Trace(t, []trace.Worker{{ID: 0, Rank: trace.Some(0)}, {ID: 1}}, []trace.Event{
		{Kind: trace.Step, Start: synthetic.Base, Duration: 100, Attributes: `{"phase":"decode"}`},
		kernel(0, trace.Some(0), 1, 3),
		kernel(0, trace.Some(7), 2, 5),
		kernel(0, trace.Some(0), 9, 4),
		kernel(1, trace.Optional{}, 1, 2),
	})
	got := map[string]int64{}
	for _, sample := range pprofOf(t, build(t, reader, flame.Options{})).Sample {
		got[fmt.Sprint(sample.Label, sample.NumLabel)] += sample.Value[0]
	}
	analyzertest.Equal(t, "the time by labels", got, map[string]int64{
		"map[phase:[decode] worker:[rank 0]] map[rank:[0] stream:[0]]": 7,
		"map[phase:[decode] worker:[rank 0]] map[rank:[0] stream:[7]]": 5,
		"map[worker:[worker 1]] map[]":                                 2,
	})
}
