package attach

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/sink/sinktest"
	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/collector/internal/workerconn"
	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// These tests make the test process itself a worker, so they cannot run in parallel.

// discoverSelf finds this process as an agent would.
func discoverSelf(t *testing.T) discovery.Process {
	t.Helper()
	processes, err := discovery.Scope{PIDs: []int{os.Getpid()}}.Discover(t.Context())
	testenv.Must(t, err)
	if len(processes) != 1 {
		t.Fatalf("got the workers %+v, want one", processes)
	}
	return processes[0]
}

// startWorker starts a recorder in this process, until the test ends.
func startWorker(t *testing.T) (*recorder.Recorder, discovery.Process) {
	t.Helper()
	r, err := recorder.Start(recorder.Worker{Engine: "test", Rank: new(0), Device: new(3)})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, r.Close()) })
	return r, discoverSelf(t)
}

// mustStart starts a stream that is closed when the test ends.
func mustStart(t *testing.T, process discovery.Process) *Stream {
	t.Helper()
	stream, err := Start(t.Context(), process, false)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = stream.Close() })
	return stream
}

// readAll runs a stream until it ends, and returns its events and its count of dropped records.
func readAll(stream *Stream) (events []trace.Event, dropped int64, err error) {
	var got sinktest.Memory
	err = stream.Run(stream.NewWorkerSet(got.NewWorkerID(), &got))
	return got.Events(), got.Workers()[0].Dropped, err
}

// stopAndReadAll is readAll for a stream that must end cleanly when it is asked to stop.
func stopAndReadAll(t *testing.T, stream *Stream) (events []trace.Event, dropped int64) {
	t.Helper()
	stream.Stop()
	events, dropped, err := readAll(stream)
	testenv.Must(t, err)
	return events, dropped
}

func TestARecorderIsDiscoveredWithItsDescription(t *testing.T) {
	_, process := startWorker(t)
	got := fmt.Sprintf("%s rank %s pid %d via %s", process.Worker.Engine, process.Worker.Rank, process.PID(),
		process.Via)
	if want := fmt.Sprintf("test rank 0 pid %d via recorder", os.Getpid()); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEventsArriveAsRecordedAndOnlyWhileAttached(t *testing.T) {
	r, process := startWorker(t)
	kernel := r.Label(recorder.Kernel, "gemm")
	for range 2 {
		beganWhileDormant := r.Begin()
		before := time.Now()
		stream := mustStart(t, process)
		r.End(beganWhileDormant, kernel)
		r.End(r.Begin(), kernel)
		copyDetails := recorder.Details{Bytes: 64, Stream: 2, Correlation: 9, Attributes: []byte(`{"a":1}`)}
		r.EndWith(r.Begin(), r.Label(recorder.Memcpy, "copy"), copyDetails)
		stepDetails := recorder.Details{Thread: 5, Sequence: 4, Attributes: []byte(`not JSON`)}
		r.EndWith(r.Begin(), r.Label(recorder.Step, "step"), stepDetails)
		r.Sample(r.Label(recorder.Counter, "queue"), 2.5)
		r.Record(r.Label(recorder.Request, "request"), before, time.Microsecond, recorder.Details{})
		events, _ := stopAndReadAll(t, stream)
		after := time.Now()

		for i, e := range events {
			const slack = int64(time.Millisecond) // The wall clock may be slewed meanwhile.
			if e.Start < before.UnixNano()-slack || e.Start+e.Duration > after.UnixNano()+slack {
				t.Errorf("%s began at %d, want from %d to %d", e.Name, e.Start, before.UnixNano(), after.UnixNano())
			}
			events[i].Start = 0
			if e.Kind != trace.Request {
				events[i].Duration = 0
			}
		}
		some := trace.Some
		testenv.WantSameEvents(t, events, []trace.Event{
			{Kind: trace.Kernel, Name: "gemm", Device: some(3), Stream: some(0), Thread: some(0)},
			{
				Kind: trace.Memcpy, Name: "copy", Device: some(3), Stream: some(2),
				Correlation: some(9), Bytes: some(64), Attributes: `{"a":1}`,
			},
			{Kind: trace.Step, Name: "step", Thread: some(5), Sequence: some(4)},
			{Kind: trace.Counter, Name: "queue", Value: 2.5},
			{Kind: trace.Request, Name: "request", Duration: 1000},
		})
		if r.Recording() {
			t.Error("the worker is still recording after Stop")
		}
	}
}

func TestAStalledAgentCostsEventsThatAreCountedAndNeverBlocksTheWorker(t *testing.T) {
	r, process := startWorker(t)
	stream := mustStart(t, process)
	label := r.Label(recorder.Kernel, "k")
	bulky := recorder.Details{Attributes: []byte(`{"a":"` + strings.Repeat("x", 2000) + `"}`)}
	const threads, eventsPerThread = 4, 10_000 // That makes 80 MB, while nobody reads.
	var group sync.WaitGroup
	for range threads {
		group.Go(func() {
			for range eventsPerThread {
				r.EndWith(r.Begin(), label, bulky)
			}
		})
	}
	group.Wait()
	events, dropped := stopAndReadAll(t, stream)
	if dropped == 0 {
		t.Error("nothing was dropped, so the worker's memory is not bounded")
	}
	if got := int64(len(events)) + dropped; got != threads*eventsPerThread {
		t.Errorf("got %d events kept or dropped, want %d", got, threads*eventsPerThread)
	}
}

func TestRecordingDoesNotAllocate(t *testing.T) {
	r, process := startWorker(t)
	mustStart(t, process)
	label := r.Label(recorder.Kernel, "k")
	if allocations := testing.AllocsPerRun(1000, func() {
		var attributes [2]byte
		r.EndWith(r.Begin(), label, recorder.Details{Bytes: 1, Attributes: attributes[:]})
		r.Sample(label, 1)
	}); allocations != 0 {
		t.Errorf("got %v allocations for each event, want 0", allocations)
	}
}

func TestOneCaptureAtATime(t *testing.T) {
	_, process := startWorker(t)
	first := mustStart(t, process)
	if !discoverSelf(t).Busy {
		t.Error("a worker that is being recorded is not listed as busy")
	}
	_, err := Start(t.Context(), process, false)
	if want := "another capture"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("a second capture got the error %v, want %q", err, want)
	}
	testenv.Must(t, first.Close()) // This is what the worker sees when an agent is killed.
	stopAndReadAll(t, mustStart(t, process))
}

func TestAWorkerThatClosesHandsOverItsLastEvents(t *testing.T) {
	r, process := startWorker(t)
	stream := mustStart(t, process)
	r.End(r.Begin(), r.Label(recorder.Kernel, "last"))
	testenv.Must(t, r.Close())
	events, _, err := readAll(stream)
	if len(events) != 1 {
		t.Errorf("got the events %v, want one", events)
	}
	if want := "it shut down"; fmt.Sprint(err) != want {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func TestAnotherProtocolVersionIsRefused(t *testing.T) {
	_, process := startWorker(t)
	conn, err := workerconn.Dial(t.Context(), process.Socket)
	testenv.Must(t, err)
	defer conn.Close()
	_, err = conn.ReadHello()
	testenv.Must(t, errors.Join(err, wire.WriteFrame(conn, wire.Start, wire.Numbered(wire.Version+1, nil))))
	_, err = conn.Expect(wire.Started, workerconn.AnswerTimeout)
	if want := "protocol version 1, not 2"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got the error %v, want %q", err, want)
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

// streamOf returns a stream that reads the frames from memory.
func streamOf(frames []byte) *Stream {
	return &Stream{decoder: decoder{in: bufio.NewReaderSize(bytes.NewReader(frames), readBufferSize)}}
}

func TestTheDocumentedLayout(t *testing.T) {
	stream := streamOf(documentedStream)
	stream.stopping.Store(true)
	events, dropped, err := readAll(stream)
	testenv.Must(t, err)
	some := trace.Some
	testenv.WantSameEvents(t, events, []trace.Event{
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
	if dropped != 9 {
		t.Errorf("got %d dropped records, want 9", dropped)
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(documentedStream)
	f.Add(documentedStream[:100])
	f.Fuzz(func(t *testing.T, frames []byte) {
		events, _, _ := readAll(streamOf(frames))
		for _, e := range events {
			if e.Kind == 0 || e.Duration < 0 || e.Start+e.Duration < e.Start {
				t.Fatalf("the trace would refuse %+v", e)
			}
		}
	})
}
