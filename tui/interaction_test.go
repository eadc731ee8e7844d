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

	"github.com/charmbracelet/x/ansi"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/model"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

func TestRanksLineUpAtACollectiveWhateverTheirClocks(t *testing.T) {
	t.Parallel()
	cluster := stragglerCluster()
	cluster.OffsetNS = 1e9
	s := browse(t, 100, 24, optionsFor(traceOf(t, cluster))).keys("c").shows("rank 2 arrives last", "they disagree")
	var waitEnds []int
	for line := range strings.Lines(s.text()) {
		if before, _, found := strings.Cut(line, "░▏"); found {
			waitEnds = append(waitEnds, ansi.StringWidth(before))
		}
	}
	if len(waitEnds) != 5 {
		t.Fatalf("%d ranks wait, want 5:\n%s", len(waitEnds), s.text())
	}
	if slices.Max(waitEnds)-slices.Min(waitEnds) > 1 {
		t.Errorf("the waits end in the columns %v, want them within one:\n%s", waitEnds, s.text())
	}
}

func TestTheMouseZoomsPansSelectsAndMarks(t *testing.T) {
	t.Parallel()
	const rulerY = 3
	s := browse(t, 100, 30, optionsFor(oneWorker(t)))
	timeAt := func(x int) int64 {
		return s.timeline.Visible().From + int64(x-ui.GutterWidth(100))*s.timeline.ColumnNS()
	}
	x, y := s.positionOf("rms_norm")
	s.clickOn("rms_norm").shows("250 µs, at 350 µs")

	moment := timeAt(x)
	columnNS := s.timeline.ColumnNS()
	s.mouse(ui.WheelUp, x, y).mouse(ui.WheelUp, x, y)
	if got := timeAt(x); got != moment {
		t.Errorf("after zooming, the mouse is over %d, want still %d", got, moment)
	}
	if got := s.timeline.ColumnNS(); got >= columnNS/2 {
		t.Errorf("after zooming, a column is %d ns, want under half of %d", got, columnNS)
	}
	s.dragBy(x, y, -7)
	if got := timeAt(x - 7); got != moment {
		t.Errorf("after dragging, the mouse is over %d, want still %d", got, moment)
	}
	s.dragBy(x, rulerY, -9)
	if got, want := s.timeline.Marked(), (model.Period{From: timeAt(x - 9), To: timeAt(x + 1)}); got != want {
		t.Errorf("it marks %+v, want %+v", got, want)
	}

	s.keys("esc 0").shows("stream 7").clickOn("rank 0")
	if text := s.text(); strings.Contains(text, "stream 7") {
		t.Errorf("got this screen, want the worker folded:\n%s", text)
	}
	s.clickOn("Memcpy").shows("150 µs, at 20 µs · 3.00 MB at 20.0 GB/s")
	s.clickOn("Kernels").shows("by name and shape")
}

func TestARangeCountsOnlyWhatIsInside(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, optionsFor(oneWorker(t)))
	s.timeline.Mark(synthetic.Base+400_000, synthetic.Base+700_000)
	s.finishJobs().shows("3 events on devices, 380 µs in all", "93% on rank 0", "norm 53%, gemm 26%, attention 21%")
	s.keys("3").shows("3 kernels")
}

func TestSteppingVisitsEveryEventOfALaneOnce(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, optionsFor(oneWorker(t)))
	// g returns to the worker's own line, which holds the events of all its streams.
	for _, start := range []int{20, 200, 350, 620, 830, 830} {
		s.keys("g .").shows(fmt.Sprintf(", at %d µs", start))
	}
	for _, start := range []int{620, 350} {
		s.keys("g ,").shows(fmt.Sprintf(", at %d µs", start))
	}
}

func TestTheSlowestStepsAreVisitedInOrderBothWays(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, optionsFor(traceOf(t, stragglerCluster())))
	s.keys("} }").shows("number 2 by length of 24")
	s.keys("{").shows("number 1 by length of 24")
	s.keys("{").shows("number 24 by length of 24")
}

func TestKeysTypedAheadWaitTheirTurn(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, optionsFor(oneWorker(t))).keys("j j")
	for range 3 {
		s.handleKey(".")
	}
	s.finishJobs().shows("200 µs, at 620 µs")
}

func TestZoomReachesANanosecondBeyondTheOverview(t *testing.T) {
	t.Parallel()
	var events []trace.Event
	for i := range int64(4000) {
		kernel := trace.Event{Kind: trace.Kernel, Name: fmt.Sprint("k", i), Start: synthetic.Base + 10*i, Duration: 8}
		events = append(events, kernel)
	}
	s := newSession(t, optionsFor(testenv.Trace(t, nil, events)))
	s.overviewSpans = 1000
	t.Cleanup(s.close)
	if s.finishJobs().state.Data.Workers[0].Overview.Resolution == 0 {
		t.Fatal("the overview is exact, so this tests nothing")
	}
	s.keys(strings.Repeat("w ", 20))
	if got := s.timeline.ColumnNS(); got != 1 {
		t.Errorf("a column is %d ns, want 1", got)
	}
	s.shows("k2000", "k2001")
	s.keys(strings.Repeat("D ", 5)).shows("k2030")
}

func TestALargeTraceIsAnalysedWhereOneLooks(t *testing.T) {
	t.Parallel()
	s := newSession(t, optionsFor(traceOf(t, stragglerCluster())))
	s.state.AnalysisLimit = model.EventLimit{Total: 2500, PerWorker: 2500}
	t.Cleanup(s.close)
	s.finishJobs().keys("2").shows("as the trace is large")
	traceStart := s.state.Data.From
	if s.state.AnalysisPeriod.From == traceStart {
		t.Fatal("the first analysis covers the start of the trace, want its middle")
	}
	s.keys("1 " + strings.Repeat("w ", 6) + strings.Repeat("A ", 8))
	if got := s.state.AnalysisPeriod.From; got != traceStart {
		t.Errorf("after panning to the start, the analysis begins at %d, want %d", got, traceStart)
	}
	s.keys("c").shows("rank 2 arrives last")
}

func TestTheKernelTableSortsFiltersAndFinds(t *testing.T) {
	t.Parallel()
	// The panel's title names the kernel under the cursor, which is the first.
	s := browse(t, 100, 30, optionsFor(oneWorker(t))).keys("3").shows("─ cutlass::gemm ─")
	s.keys("r").shows(`─ \x1b]0;x\a\x1b[2J ─`)
	s.keys("/ 注 enter").shows("1 of 4 kernels")
	s.keys("enter").shows("200 µs, at 620 µs")
}

func TestTheFlameGraphZoomsAndTheHeatMapLeadsToAStep(t *testing.T) {
	t.Parallel()
	s := browse(t, 100, 30, optionsFor(traceOf(t, stragglerCluster())))
	s.keys("4 r down enter").shows("zoomed to 17%", "▶r0 rank 0")
	s.keys("esc / w a i t i n g enter").shows(`"waiting" is `)
	s.keys("5 down down right right enter").shows("step 3 decode · r0 rank 2")
}

func TestExportWritesTheMarkedRange(t *testing.T) {
	t.Parallel()
	namesByPath := map[string][]string{}
	options := optionsFor(oneWorker(t))
	options.Extensions = []string{".trace", ".pprof"}
	options.Export = func(ctx context.Context, reader *trace.Reader, only analyze.Selection, path string) error {
		if namesByPath[path] != nil {
			return errors.New("it exists")
		}
		excerpt, err := inspect.Excerpt(ctx, reader, only.From.Or(0), only.To.Or(0))
		if err != nil {
			return err
		}
		query := trace.Query{Kinds: []trace.Kind{trace.Kernel, trace.Launch}, Columns: trace.ColumnName}
		return excerpt.Scan(ctx, query, func(b *trace.Batch) error {
			for row := range b.Len() {
				namesByPath[path] = append(namesByPath[path], b.Name.At(row))
			}
			return nil
		})
	}
	s := browse(t, 100, 30, options).keys("/ g e m m enter m e a tab tab enter").shows("Wrote a.pprof.")
	if len(namesByPath) != 1 {
		t.Errorf("it wrote %v, want one file", namesByPath)
	}
	want := []string{"cudaLaunchKernel", "rms_norm_kernel", "void cutlass::gemm<half, 128>(Params)"}
	if got := slices.Sorted(slices.Values(namesByPath["a.pprof"])); !slices.Equal(got, want) {
		t.Errorf("it wrote the events %q, want %q", got, want)
	}
	s.keys("e a . p p r o f enter").shows("nothing was saved: it exists")
	s.keys("e a . x enter").shows("must end in one of .trace .pprof")
}

func TestLoadingShowsProgressAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	began := make(chan struct{})
	openForever := func(ctx context.Context, progress func(done, total int64)) (*trace.Reader, error) {
		progress(5e6, 20e6)
		close(began)
		<-ctx.Done()
		return nil, ctx.Err()
	}
	s := newSession(t, Options{Title: "big", Open: openForever})
	<-began
	s.shows("5.00 MB of 20.0 MB", "q cancel").handleKey("q")
	s.close()
	if !s.isQuitting {
		t.Error("the browser goes on, want it to quit")
	}
	if s.fatalErr != nil {
		t.Errorf("it quit with %v, want no error", s.fatalErr)
	}
}

// extremeEvents have times, values and names at the limits of what a trace can hold.
var extremeEvents = []trace.Event{
	{Kind: trace.Kernel, Start: math.MinInt64 + 1},
	{Kind: trace.Step, Start: math.MaxInt64 - 9, Duration: 9},
	{Kind: trace.Collective, Worker: 3, Duration: math.MaxInt64},
	{Kind: trace.Counter, Name: "x_total", Value: math.Inf(1)},
	{Kind: trace.Counter, Name: "y", Value: -3},
	{Kind: trace.Kernel, Name: strings.Repeat("宽é\u202e👍🏽", 500)},
}

func TestNoInputBreaksAFrame(t *testing.T) {
	t.Parallel()
	small := stragglerCluster()
	small.Replicas = 2
	small.Ranks = 2
	small.Steps = 4
	small.StragglerRank = 1
	small.OffsetNS = 1e7
	keys := strings.Fields(`1 1 1 2 3 4 5 6 7 tab w w w s a d A D j j k G g 0 f enter enter z . . , ] [ } { ` +
		`c C / n N o i m H L esc esc t r y ? backspace space e`)
	readers := []*trace.Reader{
		oneWorker(t), traceOf(t, small), testenv.Trace(t, nil, extremeEvents), testenv.Trace(t, nil, nil),
	}
	for i, reader := range readers {
		width, height := 80, 24
		s := browse(t, width, height, optionsFor(reader))
		random := rand.New(rand.NewPCG(uint64(i), *seedFlag))
		for range 250 {
			switch choice := random.IntN(20); {
			case choice == 0:
				width, height = 1+random.IntN(120), 1+random.IntN(40)
				s.resize(width, height)
			case choice < 6:
				s.mouse(ui.MouseAction(1+random.IntN(int(ui.WheelRight))), random.IntN(width), random.IntN(height))
			default:
				s.keys(keys[random.IntN(len(keys))])
			}
			checkFrameFits(t, s.finishJobs().text(), width, height)
		}
	}
}

// checkFrameFits checks that a frame's text has the screen's height, is no wider, and has no control characters.
func checkFrameFits(t *testing.T, text string, width, height int) {
	t.Helper()
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if len(lines) != height {
		t.Fatalf("got %d lines, want %d:\n%s", len(lines), height, text)
	}
	for _, line := range lines {
		if got := ansi.StringWidth(line); got > width {
			t.Fatalf("a line has %d columns, want at most %d: %q", got, width, line)
		}
		if strings.ContainsFunc(line, unicode.IsControl) {
			t.Fatalf("got %q, want no control characters", line)
		}
	}
}
