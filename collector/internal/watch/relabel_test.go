package watch

import (
	"reflect"
	"testing"

	"github.com/kernelight/kernelight/collector/internal/sink/sinktest"
	"github.com/kernelight/kernelight/trace"
)

func TestARankThatIsNamedLateKeepsItsName(t *testing.T) {
	var out sinktest.Memory
	ranks := map[string]int{"pp": 1}
	r := newRelabeller(&out, trace.Worker{ID: 4, Rank: trace.Some(0)})
	r.SetWorker(trace.Worker{ID: 4, Rank: trace.Some(0), Device: trace.Some(6)})
	r.relabel(trace.Worker{Rank: trace.Some(6), Ranks: ranks})
	want := []trace.Worker{{ID: 4, Rank: trace.Some(6), Ranks: ranks, Device: trace.Some(6)}}
	if got := out.Workers(); !reflect.DeepEqual(got, want) {
		t.Errorf("after relabelling, got %+v, want %+v", got, want)
	}
	r.SetWorker(trace.Worker{ID: 4, Rank: trace.Some(0), Dropped: 9})
	want = []trace.Worker{{ID: 4, Rank: trace.Some(6), Ranks: ranks, Dropped: 9}}
	if got := out.Workers(); !reflect.DeepEqual(got, want) {
		t.Errorf("after an update with the old rank, got %+v, want %+v", got, want)
	}
}
