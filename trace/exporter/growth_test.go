package exporter_test

import (
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/exporter"
)

// perfettoOf returns the Perfetto export of a trace with the given events and number of workers.
func perfettoOf(t *testing.T, workers int, events []trace.Event) string {
	t.Helper()
	reader, err := trace.Temporary(func(w *trace.Writer) error {
		for id := range int32(workers) {
			w.SetWorker(trace.Worker{ID: id})
		}
		var batch trace.Batch
		for _, e := range events {
			batch.Append(&e)
		}
		return w.Write(&batch)
	})
	testenv.Must(t, err)
	defer reader.Close()
	var text strings.Builder
	testenv.Must(t, exporter.Perfetto(t.Context(), &text, exporter.Source{Reader: reader}))
	return text.String()
}

func TestMoreWorkersThanAreReadAtOnceAreAllExported(t *testing.T) {
	t.Parallel()
	const workers = 1100
	var events []trace.Event
	for id := range int32(workers) {
		events = append(events, trace.Event{Kind: trace.Kernel, Name: "k", Start: int64(id), Duration: 5, Worker: id})
	}
	got := importtest.Import(t, importtest.File(t, perfettoOf(t, workers, events)))
	testenv.WantSameEvents(t, testenv.AllEvents(t, got.Reader), events)
}

func TestHundredsOfOverlappingRequestsReuseTheirLanes(t *testing.T) {
	t.Parallel()
	const concurrent = 300
	var events []trace.Event
	for start := range int64(5 * concurrent) {
		events = append(events, trace.Event{Kind: trace.Request, Name: "r", Start: start, Duration: concurrent})
	}
	if lanes := strings.Count(perfettoOf(t, 1, events), `"thread_name"`); lanes != concurrent {
		t.Errorf("got %d lanes, want %d", lanes, concurrent)
	}
}
