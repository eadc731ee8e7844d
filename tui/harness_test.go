package tui

import (
	"context"
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

var (
	update   = flag.Bool("update", false, "rewrite the golden frames")
	seedFlag = flag.Uint64("seed", 0, "of the random input")
)

// session drives a browser as Run does, but lets each job finish before the next key.
type session struct {
	*browser
	t testing.TB
}

func browse(t testing.TB, width, height int, options Options) *session {
	s := &session{newBrowser(t.Context(), options), t}
	t.Cleanup(s.close)
	s.resize(width, height)
	return s.settle()
}

// opening lends the reader, since the browser closes what it is given.
func opening(reader *trace.Reader) Options {
	return Options{Title: "run.trace", Open: func(context.Context, func(done, total int64)) (*trace.Reader, error) {
		return reader.Narrow(trace.Query{}), nil
	}}
}

func (s *session) settle() *session {
	for s.plan(); s.jobs.busy(); s.plan() {
		<-s.jobs.ready
		s.collect()
	}
	testenv.Must(s.t, s.fatal)
	return s
}

func (s *session) keys(keys string) *session {
	for key := range strings.FieldsSeq(keys) {
		s.press(key)
		s.settle()
	}
	return s
}

func (s *session) mouse(g gesture, x, y int) *session {
	s.point(pointer{x: x, y: y, gesture: g})
	return s.settle()
}

func (s *session) click(x, y int) *session { return s.mouse(pressed, x, y).mouse(released, x, y) }

var colorCode = regexp.MustCompile("\x1b\\[0[0-9;]*m")

func (s *session) text() string {
	return strings.ReplaceAll(colorCode.ReplaceAllString(s.frame(), ""), "\u00a0", " ") + "\n"
}

func (s *session) shows(phrases ...string) *session {
	s.t.Helper()
	for _, phrase := range phrases {
		if text := s.text(); !strings.Contains(text, phrase) {
			s.t.Fatalf("the screen lacks %q:\n%s", phrase, text)
		}
	}
	return s
}

// find returns where a phrase begins.
func (s *session) find(phrase string) (x, y int) {
	s.t.Helper()
	before, _, _ := strings.Cut(s.shows(phrase).text(), phrase)
	return len([]rune(before[strings.LastIndexByte(before, '\n')+1:])), strings.Count(before, "\n")
}

func (s *session) golden(name string) *session { return s.compare(name, s.text()) }

func (s *session) compare(name, got string) *session {
	s.t.Helper()
	if *update {
		testenv.WriteFile(s.t, testenv.Fixture("golden/view"), name+".txt", []byte(got))
	}
	want, err := os.ReadFile(testenv.Fixture("golden/view/" + name + ".txt"))
	testenv.Must(s.t, err)
	if got != string(want) {
		s.t.Errorf("%s differs; if that is meant, pass -update. It is now:\n%s", name, got)
	}
	return s
}

// lateCluster has a rank 2 that is late in every layer.
func lateCluster() synthetic.Cluster {
	return synthetic.Cluster{
		Seed:         1,
		Replicas:     1,
		Ranks:        6,
		Split:        []int{2},
		Steps:        24,
		Launching:    synthetic.Eager,
		PrefillEvery: 10,
		Labelled:     true,
		ExpertsNS:    100_000,
		HeadNS:       150_000,
		TransferNS:   25_000,
		Late:         2,
		FixedNS:      120_000,
		RandomNS:     60_000,
		JitterNS:     1000,
		PauseNS:      100_000,
	}
}

func traceOf(t testing.TB, c synthetic.Cluster, more ...trace.Event) *trace.Reader {
	reader, err := trace.Temporary(func(w *trace.Writer) error {
		if _, err := c.Write(w); err != nil {
			return err
		}
		return w.Write(testenv.Batch(more...))
	})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = reader.Close() })
	return reader
}

// oneWorker has every sort of lane, two kernels that overlap on a stream, and awkward names.
func oneWorker(t testing.TB) *trace.Reader {
	at := func(kind trace.Kind, name string, start, length int64) trace.Event {
		e := trace.Event{
			Kind:     kind,
			Name:     name,
			Start:    synthetic.Base + start*1000,
			Duration: length * 1000,
			Thread:   trace.Some(41),
		}
		if kind.OnDevice() {
			e.Thread, e.Stream, e.Device = trace.Optional{}, trace.Some(7), trace.Some(0)
		}
		return e
	}
	gemm, launch, operator := at(
		trace.Kernel,
		"void cutlass::gemm<half, 128>(Params)",
		200,
		300,
	), at(
		trace.Launch,
		"cudaLaunchKernel",
		60,
		40,
	), at(
		trace.Operator,
		"aten::mm",
		40,
		150,
	)
	gemm.Correlation, launch.Correlation = trace.Some(5), trace.Some(5)
	gemm.Attributes, operator.Attributes = `{"grid":[32,32,1],"block":[128,1,1],"registers":96,"shared_bytes":0}`, `{"shapes":[[4096,4096],[4096,4096]],"dtypes":["c10::Half","c10::Half"]}`
	copied := at(trace.Memcpy, "Memcpy HtoD", 20, 150)
	copied.Stream, copied.Bytes = trace.Some(13), trace.Some(3_000_000)
	events := []trace.Event{
		gemm,
		launch,
		operator,
		copied,
		at(trace.Kernel, "rms_norm_kernel", 350, 250),
		at(trace.Kernel, "注意力_attention", 620, 200),
		at(
			trace.Kernel,
			"\x1b]0;x\a\x1b[2J",
			830,
			170,
		),
		at(trace.PythonFrame, "model.py(10): forward", 10, 600),
		at(trace.Request, "request", 0, 1000),
	}
	for i := range int64(10) {
		events = append(
			events,
			trace.Event{
				Kind:  trace.Counter,
				Name:  "kv_cache_usage",
				Start: synthetic.Base + i*100_000,
				Value: float64(i) / 10,
			},
			trace.Event{
				Kind:  trace.Counter,
				Name:  "rail0_bytes",
				Start: synthetic.Base + i*100_000,
				Value: float64(i * i * 100_000),
			},
		)
	}
	return testenv.Trace(
		t,
		[]trace.Worker{{Rank: trace.Some(0), Host: "n41", Device: trace.Some(0), DeviceName: "NVIDIA H100 80GB HBM3"}},
		events,
	)
}
