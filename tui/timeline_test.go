package tui

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/mattn/go-runewidth"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

func TestOneKeyShowsWhoIsLateInARealTrace(t *testing.T) {
	t.Parallel()
	path := testenv.Shared(t, "traces/dlrm-8rank")
	s := browse(t, 80, 24, Options{Open: func(ctx context.Context, _ func(done, total int64)) (*trace.Reader, error) {
		return importer.Open(ctx, []string{path}, importer.Options{})
	}})
	late := s.study.Groups()[0].SlowestRank
	s.keys("c").shows(fmt.Sprintf("rank %s comes last of 8", late), "░ waits", "late ▶")
}

func TestPartnersLineUpWhateverTheirClocks(t *testing.T) {
	t.Parallel()
	c := lateCluster()
	c.OffsetNS = 1e9
	s := browse(t, 100, 24, opening(traceOf(t, c))).keys("c").shows("rank 2 comes last", "they disagree")
	var ends []int
	for line := range strings.Lines(s.text()) {
		if before, _, found := strings.Cut(line, "░▏"); found {
			ends = append(ends, len([]rune(before)))
		}
	}
	if len(ends) != 5 || slices.Max(ends)-slices.Min(ends) > 1 {
		t.Errorf("the waits end in columns %v:\n%s", ends, s.text())
	}
}

func TestTheMouseZoomsPansSelectsAndMarks(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, opening(oneWorker(t)))
	x, y := s.find("rms_norm")
	s.click(x, y).shows("250 µs, at 350 µs")
	axis, column := &s.timeline.axis, x-s.timeline.gutter()
	under, width := axis.At(column), axis.Width
	s.mouse(wheelUp, x, y).mouse(wheelUp, x, y)
	if axis.At(column) != under || axis.Width >= width/2 {
		t.Errorf("the wheel led to %+v", axis)
	}
	s.mouse(pressed, x, y).mouse(dragged, x-7, y).mouse(released, x-7, y)
	if axis.At(column-7) != under {
		t.Errorf("dragging led to %+v", axis)
	}
	s.mouse(pressed, x, 3).mouse(dragged, x-9, 3).mouse(released, x-9, 3)
	if s.timeline.marked != (period{axis.At(column - 9), axis.At(column + 1)}) {
		t.Errorf("it marks %+v", s.timeline.marked)
	}
	s.keys("esc 0").click(s.find("rank 0"))
	if len(s.timeline.lines) != 1 {
		t.Errorf("it did not fold:\n%s", s.text())
	}
	s.click(
		s.find("Memcpy"),
	).shows(
		"150 µs, at 20 µs · 3.00 MB at 20.0 GB/s",
	).click(
		s.find("Kernels"),
	).shows(
		"by name and shape",
	)
}

func TestARangeCountsOnlyWhatIsInside(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, opening(oneWorker(t)))
	s.timeline.mark(synthetic.Base+400_000, synthetic.Base+700_000)
	s.settle().shows(
		"3 events on devices, 380 µs in all",
		"93% on rank 0",
		"norm 53%, gemm 26%, attention 21%",
	).keys(
		"3",
	).shows(
		"3 kernels",
	)
}

func TestSteppingVisitsEveryEventOfALaneOnce(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, opening(oneWorker(t)))
	var starts []int64
	for key := range strings.FieldsSeq(". . . . . . , ,") {
		starts = append(starts, (s.keys(key).timeline.selected.from-synthetic.Base)/1000)
		s.timeline.moveToWorker(0)
	}
	if !slices.Equal(starts, []int64{20, 200, 350, 620, 830, 830, 620, 350}) {
		t.Error(starts)
	}
}

func TestKeysTypedAheadWaitTheirTurn(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, opening(oneWorker(t))).keys("j j")
	for range 3 {
		s.press(".")
	}
	s.settle().shows("200 µs, at 620 µs")
}

func TestZoomReachesANanosecondBeyondTheOverview(t *testing.T) {
	t.Parallel()
	var events []trace.Event
	for i := range int64(4000) {
		events = append(
			events,
			trace.Event{Kind: trace.Kernel, Name: fmt.Sprint("k", i), Start: synthetic.Base + 10*i, Duration: 8},
		)
	}
	b := &session{newBrowser(t.Context(), opening(testenv.Trace(t, nil, events))), t}
	b.spans = 1000
	t.Cleanup(b.close)
	if b.settle().run.workers[0].overview.Grain == 0 {
		t.Fatal("the overview is exact, so this tests nothing")
	}
	b.keys(strings.Repeat("w ", 20))
	if b.timeline.axis.Width != 1 {
		t.Errorf("a column is %d ns", b.timeline.axis.Width)
	}
	b.shows("k2000", "k2001").keys(strings.Repeat("D ", 5)).shows("k2030")
}

func TestALargeTraceIsStudiedWhereOneLooks(t *testing.T) {
	t.Parallel()
	s := &session{newBrowser(t.Context(), opening(traceOf(t, lateCluster()))), t}
	s.study.limit = allowance{total: 2500, ofOne: 2500}
	t.Cleanup(s.close)
	s.settle().keys("2").shows("as the trace is large")
	middle := s.study.period
	s.keys("1 " + strings.Repeat("w ", 6) + strings.Repeat("A ", 8))
	if s.study.period.from != s.run.from || middle.from == s.run.from {
		t.Errorf("it studied %+v and then %+v of %+v", middle, s.study.period, s.run.period)
	}
	s.keys("c").shows("rank 2 comes last")
}

func TestTheKernelTableSortsFiltersAndFinds(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, opening(oneWorker(t))).keys("3")
	first := func() string { return s.tabs[2].(*kernelsTab).rows[0].ShortName }
	longest := first()
	s.keys("r")
	if longest != "cutlass::gemm" || first() != "\x1b]0;x\a\x1b[2J" {
		t.Errorf("it has %q first, and reversed %q", longest, first())
	}
	s.keys("/ 注 enter").shows("1 of 4 kernels").keys("enter").shows("200 µs, at 620 µs")
}

func TestTheFlameGraphZoomsAndTheHeatMapLeadsToAStep(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, opening(traceOf(t, lateCluster())))
	s.keys(
		"4 r down enter",
	).shows(
		"zoomed to 17%",
		"▶r0 rank 0",
	).keys(
		"esc / w a i t i n g enter",
	).shows(
		`"waiting" is `,
	)
	s.keys("5 down down right right enter").shows("step 3 decode · r0 rank 2")
}

func TestExportWritesTheMarkedRange(t *testing.T) {
	t.Parallel()
	options, written := opening(oneWorker(t)), map[string][]string{}
	options.Extensions = []string{".trace", ".pprof"}
	options.Export = func(ctx context.Context, reader *trace.Reader, only analyze.Selection, path string) error {
		if written[path] != nil {
			return errors.New("it exists")
		}
		part, err := inspect.Excerpt(ctx, reader, only.From.Or(0), only.To.Or(0))
		if err != nil {
			return err
		}
		return part.Scan(
			ctx,
			trace.Query{Kinds: []trace.Kind{trace.Kernel, trace.Launch}, Columns: trace.ColumnName},
			func(b *trace.Batch) error {
				for row := range b.Len() {
					written[path] = append(written[path], b.Name.At(row))
				}
				return nil
			},
		)
	}
	s := browse(t, 100, 30, options).keys("/ g e m m enter m e a tab tab enter").shows("Wrote a.pprof.")
	slices.Sort(written["a.pprof"])
	if fmt.Sprint(written) != "map[a.pprof:[cudaLaunchKernel rms_norm_kernel void cutlass::gemm<half, 128>(Params)]]" {
		t.Error(written)
	}
	s.keys(
		"e a . p p r o f enter",
	).shows(
		"nothing was saved: it exists",
	).keys(
		"e a . x enter",
	).shows(
		"must end in one of .trace .pprof",
	)
}

func TestLoadingShowsProgressAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	began := make(chan struct{})
	s := &session{
		newBrowser(
			t.Context(),
			Options{
				Title: "big",
				Open: func(ctx context.Context, progress func(done, total int64)) (*trace.Reader, error) {
					progress(5e6, 20e6)
					close(began)
					<-ctx.Done()
					return nil, ctx.Err()
				},
			},
		),
		t,
	}
	<-began
	s.shows("5.00 MB of 20.0 MB", "q cancel").press("q")
	s.close()
	if !s.leaving || s.fatal != nil {
		t.Errorf("leaving: %v, with %v", s.leaving, s.fatal)
	}
}

func TestNoInputBreaksAFrame(t *testing.T) {
	t.Parallel()
	small := lateCluster()
	small.Replicas, small.Ranks, small.Steps, small.Late, small.OffsetNS = 2, 2, 4, 1, 1e7
	extremes := []trace.Event{
		{
			Kind:  trace.Kernel,
			Start: math.MinInt64 + 1,
		},
		{Kind: trace.Step, Start: math.MaxInt64 - 9, Duration: 9},
		{Kind: trace.Collective, Worker: 3, Duration: math.MaxInt64},
		{
			Kind:  trace.Counter,
			Name:  "x_total",
			Value: math.Inf(1),
		},
		{Kind: trace.Counter, Name: "y", Value: -3},
		{Kind: trace.Kernel, Name: strings.Repeat("宽é\u202e👍🏽", 500)},
	}
	keys := strings.Fields(
		`1 1 1 2 3 4 5 6 tab w w w s a d A D j j k G g 0 f enter enter z . . , ] [ } { c C / n N o i m H L esc esc t r y ? backspace space e`,
	)
	for seed, reader := range []*trace.Reader{oneWorker(t), traceOf(t, small), testenv.Trace(t, nil, extremes), testenv.Trace(t, nil, nil)} {
		s, random := browse(t, 80, 24, opening(reader)), rand.New(rand.NewPCG(uint64(seed), *seedFlag))
		for range 250 {
			switch n := random.IntN(20); {
			case n == 0:
				s.resize(1+random.IntN(120), 1+random.IntN(40))
			case n < 6:
				s.mouse(gesture(1+random.IntN(int(wheelRight))), random.IntN(s.width), random.IntN(s.height))
			default:
				s.keys(keys[random.IntN(len(keys))])
			}
			lines := strings.Split(strings.TrimSuffix(s.settle().text(), "\n"), "\n")
			breaks := func(line string) bool {
				return len(line) > s.width && runewidth.StringWidth(line) > s.width ||
					strings.ContainsFunc(line, unicode.IsControl)
			}
			if len(lines) != s.height || slices.ContainsFunc(lines, breaks) {
				t.Fatalf("trace %d, at %d×%d:\n%q", seed, s.width, s.height, lines)
			}
		}
	}
}
