package collector

import (
	"testing"

	"github.com/kernelight/kernelight/trace"
)

type lastWorker struct {
	Sink
	trace.Worker
}

func (l *lastWorker) SetWorker(w trace.Worker) { l.Worker = w }

func TestARankThatIsNamedLateKeepsItsName(t *testing.T) {
	var sink lastWorker
	r := newRelabeller(&sink, trace.Worker{ID: 4, Rank: trace.Some(0)})
	r.SetWorker(trace.Worker{ID: 4, Rank: trace.Some(0), Device: trace.Some(6)})
	r.relabel(trace.Worker{Rank: trace.Some(6), Ranks: map[string]int{"pp": 1}})
	if sink.Rank != trace.Some(6) || sink.Device != trace.Some(6) || sink.ID != 4 {
		t.Errorf("%+v", sink.Worker)
	}
	r.SetWorker(trace.Worker{ID: 4, Rank: trace.Some(0), Dropped: 9})
	if sink.Ranks["pp"] != 1 || sink.Dropped != 9 {
		t.Errorf("%+v", sink.Worker)
	}
}
