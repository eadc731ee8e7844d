package collector

import (
	"bufio"
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// startWorker makes this process a worker, and finds it as an agent would.
func startWorker(t *testing.T) (*recorder.Recorder, Process) {
	t.Helper()
	r, err := recorder.Start(recorder.Worker{Engine: "test", Rank: new(0), Device: new(3)})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, r.Close()) })
	found, err := Scope{PIDs: []int{os.Getpid()}}.Discover(t.Context())
	if err != nil || len(found) != 1 {
		t.Fatalf("Discover = %+v, %v", found, err)
	}
	return r, found[0]
}

func attach(t *testing.T, process Process) *Stream {
	t.Helper()
	stream, err := Attach(t.Context(), process, false)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = stream.Close() })
	return stream
}

// collected is a Sink for one worker.
type collected struct {
	Sink
	worker trace.Worker
	events []trace.Event
}

func (c *collected) NewWorkerID() int32       { return 1 }
func (c *collected) SetWorker(w trace.Worker) { c.worker = w }
func (c *collected) Add(e *trace.Event)       { c.events = append(c.events, *e) }
func (c *collected) Warn(trace.Warning)       {}

func drain(stream *Stream) (*collected, error) {
	got := new(collected)
	return got, stream.Run(got, 0)
}

func stop(t *testing.T, stream *Stream) *collected {
	t.Helper()
	stream.Stop()
	got, err := drain(stream)
	testenv.Must(t, err)
	return got
}

func TestEventsArriveAsRecordedAndOnlyWhileAttached(t *testing.T) {
	r, process := startWorker(t)
	if w := process.Worker; w.Engine != "test" || w.Rank != trace.Some(0) || w.PID != trace.Some(int64(os.Getpid())) ||
		process.Via != "recorder" {
		t.Errorf("process = %+v", process)
	}
	kernel := r.Label(recorder.Kernel, "gemm")
	for range 2 {
		dormant := r.Begin()
		before := time.Now()
		stream := attach(t, process)
		r.End(dormant, kernel)
		r.End(r.Begin(), kernel)
		r.EndWith(
			r.Begin(),
			r.Label(recorder.Memcpy, "copy"),
			recorder.Details{Bytes: 64, Stream: 2, Correlation: 9, Attributes: []byte(`{"a":1}`)},
		)
		r.EndWith(
			r.Begin(),
			r.Label(recorder.Step, "step"),
			recorder.Details{Thread: 5, Sequence: 4, Attributes: []byte(`not JSON`)},
		)
		r.Sample(r.Label(recorder.Counter, "queue"), 2.5)
		r.Record(r.Label(recorder.Request, "request"), before, time.Microsecond, recorder.Details{})
		events, after := stop(t, stream).events, time.Now()

		for i, e := range events {
			const slack = int64(time.Millisecond) // the wall clock may be slewed meanwhile
			if e.Start < before.UnixNano()-slack || e.Start+e.Duration > after.UnixNano()+slack {
				t.Errorf("%s is outside the capture: %d", e.Name, e.Start)
			}
			events[i].Start = 0
			if e.Kind != trace.Request {
				events[i].Duration = 0
			}
		}
		some := trace.Some
		testenv.SameEvents(t, events, []trace.Event{
			{Kind: trace.Kernel, Name: "gemm", Device: some(3), Stream: some(0), Thread: some(0)},
			{
				Kind:        trace.Memcpy,
				Name:        "copy",
				Device:      some(3),
				Stream:      some(2),
				Correlation: some(9),
				Bytes:       some(64),
				Attributes:  `{"a":1}`,
			},
			{Kind: trace.Step, Name: "step", Thread: some(5), Sequence: some(4)},
			{Kind: trace.Counter, Name: "queue", Value: 2.5},
			{Kind: trace.Request, Name: "request", Duration: 1000},
		})
		if r.Recording() {
			t.Error("still recording after Stop")
		}
	}
}

func TestAStalledAgentCostsEventsThatAreCountedAndNeverBlocksTheWorker(t *testing.T) {
	r, process := startWorker(t)
	stream := attach(t, process)
	label, bulky := r.Label(
		recorder.Kernel,
		"k",
	), recorder.Details{
		Attributes: []byte(`{"a":"` + strings.Repeat("x", 2000) + `"}`),
	}
	const threads, each = 4, 10_000 // 80 MB, while nobody reads
	var group sync.WaitGroup
	for range threads {
		group.Go(func() {
			for range each {
				r.EndWith(r.Begin(), label, bulky)
			}
		})
	}
	group.Wait()
	if got := stop(t, stream); got.worker.Dropped == 0 || int64(len(got.events))+got.worker.Dropped != threads*each {
		t.Errorf("kept %d and dropped %d of %d", len(got.events), got.worker.Dropped, threads*each)
	}
}

func TestRecordingDoesNotAllocate(t *testing.T) {
	r, process := startWorker(t)
	attach(t, process)
	label := r.Label(recorder.Kernel, "k")
	if allocations := testing.AllocsPerRun(1000, func() {
		var attributes [2]byte
		r.EndWith(r.Begin(), label, recorder.Details{Bytes: 1, Attributes: attributes[:]})
		r.Sample(label, 1)
	}); allocations != 0 {
		t.Errorf("%v allocations an event", allocations)
	}
}

func TestOneCaptureAtATime(t *testing.T) {
	_, process := startWorker(t)
	first := attach(t, process)
	if found, err := (Scope{PIDs: []int{os.Getpid()}}).Discover(t.Context()); err != nil || !found[0].Busy {
		t.Errorf("Discover = %+v, %v", found, err)
	}
	if _, err := Attach(t.Context(), process, false); err == nil || !strings.Contains(err.Error(), "another capture") {
		t.Errorf("second Attach = %v", err)
	}
	testenv.Must(t, first.Close()) // as when an agent is killed
	stop(t, attach(t, process))
}

func TestAWorkerThatClosesHandsOverItsLastEvents(t *testing.T) {
	r, process := startWorker(t)
	stream := attach(t, process)
	r.End(r.Begin(), r.Label(recorder.Kernel, "last"))
	testenv.Must(t, r.Close())
	if got, err := drain(stream); len(got.events) != 1 || err.Error() != "it shut down" {
		t.Errorf("got %v, %v", got.events, err)
	}
}

func TestAnotherProtocolVersionIsRefused(t *testing.T) {
	_, process := startWorker(t)
	l, err := dial(t.Context(), process.socket)
	testenv.Must(t, err)
	defer l.Close()
	_, err = l.readHello()
	testenv.Must(t, errors.Join(err, wire.WriteFrame(l, wire.Start, wire.Numbered(wire.Version+1, nil))))
	if _, err := l.expect(
		wire.Started,
		answerTimeout,
	); err == nil ||
		!strings.Contains(err.Error(), "protocol version 1, not 2") {
		t.Errorf("got %v", err)
	}
}

// documentedStream is spelt out byte by byte, since workers built against a release must keep working.
var documentedStream = slices.Concat(
	[]byte("\x05\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00gemm"),   // Name 0
	[]byte("\x63\x00\x00\x00\x02\x00\x00\x00??"),                     // a frame from the future
	[]byte("\x06\x00\x00\x00\x82\x00\x00\x00\x77"), make([]byte, 63), // Records; the first is of a future kind
	[]byte("\x01\x3f\x02\x00\x00\x00\x00\x00"),                                 // a kernel with every field
	[]byte("\x01\x01\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00"), // start, duration
	[]byte("\x03\x00\x00\x00\x00\x00\x00\x00\x04\x00\x00\x00\x00\x00\x00\x00"), // correlation, amount
	[]byte("\x05\x00\x00\x00\x00\x00\x00\x00\x06\x00\x00\x00\x07\x00\x00\x00"), // sequence, thread, stream
	[]byte("\x08\x00\x00\x00\x00\x00\x00\x00{}"),                               // device, padding, attributes
	[]byte("\x07\x00\x00\x00\x08\x00\x00\x00\x09\x00\x00\x00\x00\x00\x00\x00"), // Dropped
	[]byte("\x09\x00\x00\x00\x00\x00\x00\x00"),                                 // Done
)

func streamOf(frames []byte) *Stream {
	return &Stream{decoder: decoder{in: bufio.NewReaderSize(bytes.NewReader(frames), readBufferSize)}}
}

func TestTheDocumentedLayout(t *testing.T) {
	stream := streamOf(documentedStream)
	stream.stopping.Store(true)
	got, err := drain(stream)
	some := trace.Some
	testenv.SameEvents(t, got.events, []trace.Event{
		{
			Kind:        trace.Kernel,
			Name:        "gemm",
			Start:       257,
			Duration:    2,
			Correlation: some(3),
			Bytes:       some(4),
			Sequence:    some(5),
			Thread:      some(6),
			Stream:      some(7),
			Device:      some(8),
			Attributes:  "{}",
		},
	})
	if err != nil || got.worker.Dropped != 9 {
		t.Errorf("ended with %v, and %d dropped", err, got.worker.Dropped)
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(documentedStream)
	f.Add(documentedStream[:100])
	f.Fuzz(func(t *testing.T, frames []byte) {
		got, _ := drain(streamOf(frames))
		for _, e := range got.events {
			if e.Kind == 0 || e.Duration < 0 || e.Start+e.Duration < e.Start {
				t.Fatalf("the trace would refuse %+v", e)
			}
		}
	})
}
