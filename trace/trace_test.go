package trace_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// randomEvents uses every kind and column, with times drifting later.
func randomEvents(seed uint64, count int) []trace.Event {
	random := rand.New(rand.NewPCG(seed, 0))
	optional := func() trace.Optional {
		return []trace.Optional{{}, trace.Some(0), trace.Some(-1), trace.Some(math.MaxInt64), trace.Some(random.Int64N(99))}[random.IntN(5)]
	}
	text := func() string {
		return []string{"", "a", "核", "line\nbreak", fmt.Sprint(random.IntN(50))}[random.IntN(5)]
	}
	events := make([]trace.Event, count)
	for i := range events {
		e := trace.Event{
			Kind: trace.Kind(1 + random.IntN(int(trace.Counter))), Name: text(), Attributes: text(),
			Start: int64(i)*10 + random.Int64N(500), Worker: random.Int32N(3), Device: optional(),
		}
		if e.Kind == trace.Counter {
			e.Value = random.NormFloat64()
		} else {
			e.Duration, e.Stack = random.Int64N(4)*30, text()
			e.Stream, e.Thread, e.Correlation = optional(), optional(), optional()
			e.Operator, e.Bytes, e.Sequence = optional(), optional(), optional()
		}
		events[i] = e
	}
	return events
}

func create(t *testing.T) (*trace.Writer, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.trace")
	w, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	t.Cleanup(w.Abort)
	return w, path
}

// flushed writes a segment for every so many events, and stops as a killed capture would.
func flushed(t *testing.T, events []trace.Event, perSegment int) (*trace.Writer, string) {
	t.Helper()
	w, path := create(t)
	for some := range slices.Chunk(events, perSegment) {
		testenv.Must(t, w.Write(testenv.Batch(some...)))
		testenv.Must(t, w.Flush())
	}
	return w, path
}

func TestEventsAndWorkersSurviveARoundTrip(t *testing.T) {
	events := randomEvents(1, 150_000) // more than one segment holds
	w, path := create(t)
	w.SetWorker(trace.Worker{ID: 1, Host: "n41", Rank: trace.Some(0), Dropped: 5})
	testenv.Must(t, w.Write(testenv.Batch(events...)))
	testenv.Must(t, w.Close())

	reader := testenv.Open(t, path)
	testenv.SameEvents(t, testenv.AllEvents(t, reader), testenv.Sorted(events))
	workers := reader.Workers()
	if len(workers) != 3 || workers[1].Host != "n41" || workers[1].Rank != trace.Some(0) || workers[1].Dropped != 5 ||
		workers[0].Rank.Known() {
		t.Errorf("workers = %+v", workers)
	}
	if reader.Len() != 150_000 || len(reader.Warnings()) > 0 || len(segments(t, path)) != 2 {
		t.Errorf("%d events, warnings %v, segments %v", reader.Len(), reader.Warnings(), segments(t, path))
	}
}

func TestQueriesAgreeWithFilteringByHand(t *testing.T) {
	events := randomEvents(2, 2000)
	_, path := flushed(t, events, 150)
	reader := testenv.Open(t, path)
	random := rand.New(rand.NewPCG(3, 0))
	for range 60 {
		from := events[random.IntN(len(events))].Start // edges are where mistakes hide
		to := from + random.Int64N(3000)
		kind, worker := trace.Kind(1+random.IntN(int(trace.Counter))), random.Int32N(3)
		var want []trace.Event
		for _, e := range events {
			if (e.Kind == kind || e.Kind == trace.Kernel) && e.Worker == worker && e.Start < to &&
				(e.Start+e.Duration > from || e.Start >= from) {
				want = append(
					want,
					trace.Event{
						Kind:     e.Kind,
						Start:    e.Start,
						Duration: e.Duration,
						Worker:   e.Worker,
						Name:     e.Name,
						Bytes:    e.Bytes,
					},
				)
			}
		}
		testenv.SameEvents(t, testenv.Events(t, reader, trace.Query{
			Columns: trace.ColumnName | trace.ColumnBytes,
			Kinds:   []trace.Kind{kind, trace.Kernel},
			Workers: []int32{worker},
			From:    trace.Some(from),
			To:      trace.Some(to),
		}), testenv.Sorted(want))
	}
}

func TestNoEventStartsBeforeAnEarlierHorizon(t *testing.T) {
	events := randomEvents(4, 2000)
	slices.Reverse(events)
	_, path := flushed(t, events, 150)
	horizon := int64(math.MinInt64)
	testenv.Must(t, testenv.Open(t, path).Scan(t.Context(), trace.Query{}, func(batch *trace.Batch) error {
		horizon = max(horizon, batch.Horizon)
		if slices.Min(batch.Start) < horizon {
			t.Errorf("an event starts at %d, before the horizon %d", slices.Min(batch.Start), horizon)
		}
		return nil
	}))
	if horizon < 15_000 {
		t.Errorf("the horizon reached only %d", horizon)
	}
}

func TestShiftMovesOneWorker(t *testing.T) {
	events := randomEvents(5, 500)
	fill := func(w *trace.Writer) error {
		w.Shift(1, 1e18)
		return w.Write(testenv.Batch(events...))
	}
	w, path := create(t)
	testenv.Must(t, fill(w))
	testenv.Must(t, w.Close())
	temporary, err := trace.Temporary(fill)
	testenv.Must(t, err)
	defer temporary.Close()

	want := slices.DeleteFunc(slices.Clone(events), func(e trace.Event) bool { return e.Worker != 1 })
	for i := range want {
		want[i].Start += 1e18
	}
	for _, reader := range []*trace.Reader{testenv.Open(t, path), temporary} {
		testenv.SameEvents(
			t,
			testenv.Events(t, reader, trace.Query{Columns: trace.AllColumns, From: trace.Some(1e18)}),
			testenv.Sorted(want),
		)
	}
}

func TestInvalidUTF8IsReplaced(t *testing.T) {
	if got := testenv.Batch(trace.Event{Name: "a\xffb"}).Name.At(0); got != "a\uFFFDb" {
		t.Errorf("name = %q", got)
	}
}

func TestRecordsRoundTrip(t *testing.T) {
	for _, count := range []int{0, 1, 300} {
		events := randomEvents(6, count)
		record := testenv.Batch(events...).Record()
		var batch trace.Batch
		testenv.Must(t, batch.SetRecord(record))
		record.Release()
		var got []trace.Event
		for row := range batch.Len() {
			got = append(got, batch.Event(row))
		}
		testenv.SameEvents(t, got, events)
	}
}

func TestARecordFromAnotherReleaseIsReadAsFarAsItIsKnown(t *testing.T) {
	schema := arrow.NewSchema([]arrow.Field{
		{Name: "novelty", Type: arrow.BinaryTypes.String},
		{
			Name: "kind",
			Type: &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String},
		},
		{Name: "start_ns", Type: arrow.PrimitiveTypes.Int64},
		{Name: "duration_ns", Type: arrow.PrimitiveTypes.Int64},
		{Name: "worker", Type: arrow.PrimitiveTypes.Int32},
	}, nil)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	testenv.Must(
		t,
		builder.UnmarshalJSON(
			[]byte(`{"novelty": "x", "kind": "teleport", "start_ns": 1, "duration_ns": 2, "worker": 3}`),
		),
	)
	testenv.Must(
		t,
		builder.UnmarshalJSON(
			[]byte(`{"novelty": "y", "kind": "memcpy", "start_ns": 4, "duration_ns": 5, "worker": 6}`),
		),
	)
	var batch trace.Batch
	testenv.Must(t, batch.SetRecord(builder.NewRecord()))
	if want := (trace.Event{Kind: trace.Memcpy, Start: 4, Duration: 5, Worker: 6}); batch.Len() != 1 ||
		batch.Event(0) != want ||
		len(batch.Bytes) != 1 {
		t.Errorf("batch = %+v", batch)
	}
}
