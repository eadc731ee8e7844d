package trace_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// randomEvents returns events of every kind with values in every column. Their starts tend to increase.
func randomEvents(seed uint64, count int) []trace.Event {
	random := rand.New(rand.NewPCG(seed, 0))
	optional := func() trace.Optional {
		small := trace.Some(random.Int64N(99))
		choices := []trace.Optional{{}, trace.Some(0), trace.Some(-1), trace.Some(math.MaxInt64), small}
		return choices[random.IntN(len(choices))]
	}
	text := func() string {
		choices := []string{"", "a", "核", "line\nbreak", fmt.Sprint(random.IntN(50))}
		return choices[random.IntN(len(choices))]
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
			e.Duration = random.Int64N(4) * 30
			e.Stack = text()
			for _, field := range []*trace.Optional{
				&e.Stream, &e.Thread, &e.Correlation, &e.Operator, &e.Bytes, &e.Sequence,
			} {
				*field = optional()
			}
		}
		events[i] = e
	}
	return events
}

// createWriter starts a trace in a temporary directory, and returns its writer and its path.
func createWriter(t *testing.T) (*trace.Writer, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.trace")
	w, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	t.Cleanup(w.Abort)
	return w, path
}

// writeFlushed writes the events with a flush after every perSegment of them. It leaves the writer open, so the trace
// is as a killed capture would leave it.
func writeFlushed(t *testing.T, events []trace.Event, perSegment int) (*trace.Writer, string) {
	t.Helper()
	w, path := createWriter(t)
	for some := range slices.Chunk(events, perSegment) {
		testenv.Must(t, w.Write(testenv.Batch(some...)))
		testenv.Must(t, w.Flush())
	}
	return w, path
}

func TestEventsAndWorkersSurviveARoundTrip(t *testing.T) {
	t.Parallel()
	const count = 150_000 // This is more than one segment holds.
	events := randomEvents(1, count)
	described := trace.Worker{ID: 1, Host: "n41", Rank: trace.Some(0), Dropped: 5}
	w, path := createWriter(t)
	w.SetWorker(described)
	testenv.Must(t, w.Write(testenv.Batch(events...)))
	testenv.Must(t, w.Close())

	checkTrace(t, path, events)
	checkSegmentFiles(t, path, 2)
	reader := testenv.Open(t, path)
	if want := []trace.Worker{{ID: 0}, described, {ID: 2}}; !reflect.DeepEqual(reader.Workers(), want) {
		t.Errorf("got the workers %+v, want %+v", reader.Workers(), want)
	}
	if reader.Len() != count {
		t.Errorf("Len is %d, want %d", reader.Len(), count)
	}
}

func TestQueriesAgreeWithFilteringByHand(t *testing.T) {
	t.Parallel()
	events := randomEvents(2, 2000)
	_, path := writeFlushed(t, events, 150)
	reader := testenv.Open(t, path)
	random := rand.New(rand.NewPCG(3, 0))
	for range 60 {
		from := events[random.IntN(len(events))].Start // Starting exactly at an event tests the range's edge.
		to := from + random.Int64N(3000)
		kinds := []trace.Kind{trace.Kind(1 + random.IntN(int(trace.Counter))), trace.Kernel}
		worker := random.Int32N(3)
		var want []trace.Event
		for _, e := range events {
			if slices.Contains(kinds, e.Kind) && e.Worker == worker && overlaps(e, from, to) {
				want = append(want, trace.Event{
					Kind: e.Kind, Start: e.Start, Duration: e.Duration, Worker: e.Worker, Name: e.Name, Bytes: e.Bytes,
				})
			}
		}
		got := testenv.Events(t, reader, trace.Query{
			Columns: trace.ColumnName | trace.ColumnBytes,
			Kinds:   kinds,
			Workers: []int32{worker},
			From:    trace.Some(from),
			To:      trace.Some(to),
		})
		testenv.WantSameEvents(t, got, testenv.SortEvents(want))
	}
}

func TestNoEventStartsBeforeAnEarlierHorizon(t *testing.T) {
	t.Parallel()
	events := randomEvents(4, 2000)
	slices.Reverse(events)
	_, path := writeFlushed(t, events, 150)
	horizon := int64(math.MinInt64)
	testenv.Must(t, testenv.Open(t, path).Scan(t.Context(), trace.Query{}, func(batch *trace.Batch) error {
		horizon = max(horizon, batch.Horizon)
		if slices.Min(batch.Start) < horizon {
			t.Errorf("an event starts at %d, before the horizon %d", slices.Min(batch.Start), horizon)
		}
		return nil
	}))
	if horizon < 15_000 {
		t.Errorf("the horizon reached only %d, want at least 15000", horizon)
	}
}

func TestShiftMovesOneWorker(t *testing.T) {
	t.Parallel()
	events := randomEvents(5, 500)
	fill := func(w *trace.Writer) error {
		w.Shift(1, 1e18)
		return w.Write(testenv.Batch(events...))
	}
	w, path := createWriter(t)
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
		got := testenv.Events(t, reader, trace.Query{Columns: trace.AllColumns, From: trace.Some(1e18)})
		testenv.WantSameEvents(t, got, testenv.SortEvents(want))
	}
}

func TestInvalidUTF8IsReplaced(t *testing.T) {
	t.Parallel()
	if got := testenv.Batch(trace.Event{Name: "a\xffb"}).Name.At(0); got != "a\uFFFDb" {
		t.Errorf("got the name %q, want the invalid byte replaced", got)
	}
}

func TestRecordsRoundTrip(t *testing.T) {
	t.Parallel()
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
		testenv.WantSameEvents(t, got, events)
	}
}

func TestARecordFromAnotherReleaseIsReadAsFarAsItIsKnown(t *testing.T) {
	t.Parallel()
	kindType := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}
	schema := arrow.NewSchema([]arrow.Field{
		{Name: "novelty", Type: arrow.BinaryTypes.String},
		{Name: "kind", Type: kindType},
		{Name: "start_ns", Type: arrow.PrimitiveTypes.Int64},
		{Name: "duration_ns", Type: arrow.PrimitiveTypes.Int64},
		{Name: "worker", Type: arrow.PrimitiveTypes.Int32},
	}, nil)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	for _, row := range []string{
		`{"novelty": "x", "kind": "teleport", "start_ns": 1, "duration_ns": 2, "worker": 3}`,
		`{"novelty": "y", "kind": "memcpy", "start_ns": 4, "duration_ns": 5, "worker": 6}`,
	} {
		testenv.Must(t, builder.UnmarshalJSON([]byte(row)))
	}
	var batch trace.Batch
	testenv.Must(t, batch.SetRecord(builder.NewRecord()))
	if batch.Len() != 1 {
		t.Fatalf("got %d events, want only the one of a known kind", batch.Len())
	}
	if want := (trace.Event{Kind: trace.Memcpy, Start: 4, Duration: 5, Worker: 6}); batch.Event(0) != want {
		t.Errorf("got %+v, want %+v", batch.Event(0), want)
	}
	if len(batch.Bytes) != 1 {
		t.Errorf("the missing column has %d rows, want one unknown value", len(batch.Bytes))
	}
}

// overlaps reports whether a query for [from, to) should return the event.
func overlaps(e trace.Event, from, to int64) bool {
	return e.Start < to && (e.Start+e.Duration > from || e.Start >= from)
}
