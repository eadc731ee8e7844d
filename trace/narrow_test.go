package trace_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestNarrowAgreesWithFilteringByHand(t *testing.T) {
	t.Parallel()
	events := randomEvents(7, 600)
	_, path := writeFlushed(t, events, 100)
	reader := testenv.Open(t, path)
	random := rand.New(rand.NewPCG(8, 0))
	for range 15 {
		from := events[random.IntN(len(events))].Start
		to := from + random.Int64N(3000)
		worker := random.Int32N(3)
		narrow := reader.Narrow(trace.Query{From: trace.Some(from), To: trace.Some(to)}).
			Narrow(trace.Query{Workers: []int32{worker}}, trace.Query{Kinds: []trace.Kind{trace.Kernel}})
		want := slices.DeleteFunc(slices.Clone(events), func(e trace.Event) bool {
			matchesEither := e.Worker == worker || e.Kind == trace.Kernel
			return !overlaps(e, from, to) || !matchesEither
		})
		testenv.WantSameEvents(t, testenv.AllEvents(t, narrow), testenv.SortEvents(want))
		testenv.Must(t, narrow.Close())
	}
	if workers := reader.Narrow(trace.Query{Workers: []int32{2}}).Workers(); len(workers) != 1 || workers[0].ID != 2 {
		t.Errorf("got the workers %+v, want only worker 2", workers)
	}
	testenv.WantSameEvents(t, testenv.AllEvents(t, reader), testenv.SortEvents(events))
}

func TestExtentsHoldEveryEvent(t *testing.T) {
	t.Parallel()
	events := randomEvents(9, 600)
	_, path := writeFlushed(t, events, 100)
	extents := testenv.Open(t, path).Extents()
	total := 0
	for _, extent := range extents {
		total += extent.Events
	}
	if total != len(events) {
		t.Errorf("the extents hold %d events, want %d", total, len(events))
	}
	for _, e := range events {
		if !slices.ContainsFunc(extents, func(x trace.Extent) bool {
			coversTime := x.Start <= e.Start && e.Start+e.Duration <= x.End
			return x.Worker == e.Worker && x.OnDevice == e.Kind.OnDevice() && coversTime
		}) {
			t.Fatalf("no extent holds %+v", e)
		}
	}
}
