package trace_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestNarrowAgreesWithFilteringByHand(t *testing.T) {
	events := randomEvents(7, 600)
	_, path := flushed(t, events, 100)
	reader := testenv.Open(t, path)
	random := rand.New(rand.NewPCG(8, 0))
	for range 15 {
		from := events[random.IntN(len(events))].Start
		to, worker := from+random.Int64N(3000), random.Int32N(3)
		narrow := reader.Narrow(trace.Query{From: trace.Some(from), To: trace.Some(to)}).
			Narrow(trace.Query{Workers: []int32{worker}}, trace.Query{Kinds: []trace.Kind{trace.Kernel}})
		want := slices.DeleteFunc(slices.Clone(events), func(e trace.Event) bool {
			return e.Start >= to || e.Start+e.Duration <= from && e.Start < from ||
				e.Worker != worker && e.Kind != trace.Kernel
		})
		testenv.SameEvents(t, testenv.AllEvents(t, narrow), testenv.Sorted(want))
		testenv.Must(t, narrow.Close())
	}
	if workers := reader.Narrow(trace.Query{Workers: []int32{2}}).Workers(); len(workers) != 1 || workers[0].ID != 2 {
		t.Errorf("workers = %+v", workers)
	}
	testenv.SameEvents(t, testenv.AllEvents(t, reader), testenv.Sorted(events))
}

func TestExtentsHoldEveryEvent(t *testing.T) {
	events := randomEvents(9, 600)
	_, path := flushed(t, events, 100)
	extents, total := testenv.Open(t, path).Extents(), 0
	for _, extent := range extents {
		total += extent.Events
	}
	if total != len(events) {
		t.Errorf("the extents hold %d events", total)
	}
	for _, e := range events {
		if !slices.ContainsFunc(extents, func(x trace.Extent) bool {
			return x.Worker == e.Worker && x.OnDevice == e.Kind.OnDevice() && x.Start <= e.Start &&
				e.Start+e.Duration <= x.End
		}) {
			t.Fatalf("no extent holds %+v", e)
		}
	}
}

func TestRecentKeepsTheNewestAndSparesWhatIsBeingRead(t *testing.T) {
	w, path := create(t)
	var events []trace.Event
	roll := func(age time.Duration) *trace.Reader {
		events = append(events, trace.Event{Kind: trace.Kernel, Name: "k", Start: int64(len(events))})
		testenv.Must(t, w.Write(testenv.Batch(events[len(events)-1])))
		reader, err := w.Recent(age, 3)
		testenv.Must(t, err)
		return reader
	}
	held := roll(time.Hour)
	for range 5 {
		reader := roll(time.Hour)
		testenv.SameEvents(t, testenv.AllEvents(t, reader), events[max(len(events)-3, 0):])
		if len(reader.Warnings()) > 0 {
			t.Errorf("warnings: %v", reader.Warnings())
		}
		testenv.Must(t, reader.Close())
		testenv.Must(t, reader.Close())
	}
	testenv.SameEvents(t, testenv.AllEvents(t, held), events[:1])
	testenv.Must(t, held.Close())
	if len(segments(t, path)) != 3 {
		t.Errorf("segments = %v", segments(t, path))
	}
	if aged := roll(-time.Hour); aged.Len() != 0 || len(segments(t, path)) != 0 {
		t.Errorf("%d events outlive their age, in %v", aged.Len(), segments(t, path))
	}
}
