package tui

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
	"github.com/kernelight/kernelight/tui/internal/canvas"
)

func TestFramesOfACluster(t *testing.T) {
	t.Parallel()
	s := browse(t, 80, 24, opening(traceOf(t, lateCluster()))).golden("cluster")
	s.keys("c").golden("late").shows("rank 2 comes last of 6")
	s.keys("esc }").golden("slowest-step").shows("prefill", "number 1 by length of 24")
	s.keys("m").golden("range")
	s.keys("esc 2").golden("findings").keys("enter").shows("rank 2 comes last")
	s.keys("3").golden("kernels").keys("4 down down").golden("flame").keys("5").golden("heat").keys("?").golden("keys")
	s.keys("esc 1").setDepth(canvas.None)
	s.golden("no-colour")
}

func TestFramesOfOneWorker(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, opening(oneWorker(t))).golden("lanes")
	s.keys(
		"/ g e m m enter",
	).golden(
		"kernel",
	).shows(
		"cutlass::gemm<half, 128>(Params)",
		"grid 32×32×1",
		"aten::mm ‹ forward",
		"estimate",
	)
	s.compare("kernel-in-colour", strings.ReplaceAll(s.frame(), "\x1b", "␛")+"\n")
	s.keys("o").shows("─ cudaLaunchKernel", "40 µs, at 60 µs").keys("o").shows("300 µs, at 200 µs")
}

func TestFrameOfStagesAndRails(t *testing.T) {
	t.Parallel()
	c := lateCluster()
	c.Ranks, c.Split, c.Late = 2, []int{3, 1}, 1
	var samples []trace.Event
	for i := range int64(60) {
		for rail, rate := range []int64{2, 1} { // bytes a nanosecond
			samples = append(
				samples,
				trace.Event{
					Kind:  trace.Counter,
					Name:  fmt.Sprintf("rail_mlx5_%d_sent_bytes", rail),
					Start: synthetic.Base + i*1e6,
					Value: float64(i * 1e6 * rate),
				},
			)
		}
	}
	browse(
		t,
		100,
		24,
		opening(traceOf(t, c, samples...)),
	).keys(
		"5 m m",
	).golden(
		"stages",
	).shows(
		"stage 1",
		"mlx5_0",
		"2.00 GB/s",
		"1.00 GB/s",
	)
}

func TestLogFindingsLeadToTheirMoment(t *testing.T) {
	t.Parallel()
	options := opening(oneWorker(t))
	browse(t, 80, 24, options).keys("6").shows("--logs")
	options.Diagnose = func(ctx context.Context, reader *trace.Reader) (*analyze.Diagnosis, error) {
		diagnoser, err := analyze.NewDiagnoser(ctx)
		if err == nil {
			err = diagnoser.Read(
				ctx,
				"server.log",
				strings.NewReader(
					"2025-12-31T13:55:12.000700Z ERROR torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n",
				),
			)
		}
		if err != nil {
			return nil, err
		}
		return diagnoser.DiagnoseDuring(ctx, reader)
	}
	s := browse(t, 80, 24, options).keys("6").shows("gpu-oom", "server.log:1").keys("enter")
	s.shows("At 700 µs", "┃", "Tried to allocate").keys("3").shows("4 kernels")
}

func TestEmptyScreensSayWhy(t *testing.T) {
	t.Parallel()
	s := browse(
		t,
		80,
		24,
		opening(
			testenv.Trace(
				t,
				nil,
				[]trace.Event{{Kind: trace.Annotation, Name: "loading", Duration: 100, Thread: trace.Some(1)}},
			),
		),
	)
	s.shows("loading")
	for _, key := range "12345" {
		s.keys(string(key)).shows("no device events")
	}
	s.resize(40, 10)
	s.shows("needs at least")
	browse(t, 80, 24, opening(testenv.Trace(t, nil, nil))).shows("no events")
}

func TestFewerColoursAreRespected(t *testing.T) {
	t.Parallel()
	s := browse(t, 80, 24, opening(oneWorker(t)))
	dark := s.frame()
	s.palette = (canvas.Palette{Light: true})
	if s.frame() == dark {
		t.Error("light and dark are drawn alike")
	}
	for depth, allowed := range map[canvas.Depth]string{canvas.Sixteen: `[1247]|[349][0-7]|10[0-7]`, canvas.None: `[1247]`} {
		s.setDepth(depth)
		if rest := regexp.MustCompile(
			"\x1b\\[0(;("+allowed+"))*m",
		).ReplaceAllString(
			s.frame(),
			"",
		); strings.Contains(
			rest,
			"\x1b",
		) {
			t.Errorf("depth %d has other codes: %q", depth, rest)
		}
	}
}

func TestATraceOfHostOperatorsHasItsStragglerAndFlameGraph(t *testing.T) {
	t.Parallel()
	reader, err := importer.Open(t.Context(), []string{testenv.Fixture("engines/vllm/slow-rank-1")}, importer.Options{})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, reader.Close()) })
	s := browse(t, 120, 30, opening(reader))
	s.shows("The straggler is rank 1")
	s.keys("3").shows("no device events")
	s.keys("4").shows("all operator time", "gloo:all_reduce")
}

func TestAFailureInTheLogsIsTheHeadline(t *testing.T) {
	t.Parallel()
	options := opening(oneWorker(t))
	browse(t, 100, 24, options).shows("no warnings").keys("2").shows("No findings")
	failure := finding.Finding{ID: "gpu-oom", Severity: finding.Error, Summary: "a GPU ran out of memory"}
	options.Diagnose = func(context.Context, *trace.Reader) (*analyze.Diagnosis, error) {
		return &analyze.Diagnosis{Status: "explained", Findings: []finding.Finding{failure}}, nil
	}
	browse(
		t,
		100,
		24,
		options,
	).shows(
		"error a GPU ran out of memory",
	).keys(
		"2",
	).shows(
		"gpu-oom: a GPU ran out of memory",
	)
}
