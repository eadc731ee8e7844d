package trace_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

const perSegment = 20

// capture returns a trace of the events that was closed, or else is as a killed capture leaves it.
func capture(t *testing.T, events []trace.Event, closed bool) string {
	t.Helper()
	w, path := flushed(t, events, perSegment)
	if closed {
		testenv.Must(t, w.Close())
	}
	w.Abort()
	return path
}

func copyOver(t *testing.T, from, to string) {
	t.Helper()
	testenv.Must(t, exec.Command("cp", "-r", from, to).Run())
}

func checkTrace(t *testing.T, path string, events []trace.Event, warnings ...string) {
	t.Helper()
	reader := testenv.Open(t, path)
	testenv.SameEvents(t, testenv.AllEvents(t, reader), testenv.Sorted(slices.Clone(events)))
	if got := slices.Compact(testenv.WarningIDs(reader)); !slices.Equal(got, warnings) {
		t.Errorf("got the warnings %v, want %v", reader.Warnings(), warnings)
	}
}

func strayWarnings(closed bool) []string {
	if closed {
		return []string{"stray-files"}
	}
	return []string{"stray-files", "unfinished-capture"}
}

func TestACaptureCopiedOverAnotherIsReadAlone(t *testing.T) {
	for _, oldIsClosed := range []bool{true, false} {
		for _, newIsClosed := range []bool{true, false} {
			events := randomEvents(21, 3*perSegment)
			path := capture(t, randomEvents(20, 9*perSegment), oldIsClosed)
			copyOver(t, capture(t, events, newIsClosed)+"/.", path)
			checkTrace(t, path, events, strayWarnings(newIsClosed)...)
		}
	}
}

func TestACopyOfASegmentIsLeftOut(t *testing.T) {
	for _, name := range []string{"events/00000001 (1).arrow", "events/00000099.arrow", "counters/00000098.arrow"} {
		for _, closed := range []bool{true, false} {
			events := randomEvents(22, 3*perSegment)
			path := capture(t, events, closed)
			copyOver(t, segments(t, path)[0], filepath.Join(path, name))
			checkTrace(t, path, events, strayWarnings(closed)...)
		}
	}
}

func TestASegmentThatAnotherHasOverwrittenIsDamaged(t *testing.T) {
	events := withoutCounters(randomEvents(23, 4*perSegment))
	other := capture(t, withoutCounters(randomEvents(24, perSegment)), false)
	path := capture(t, events, false)
	copyOver(t, segments(t, other)[0], segments(t, path)[0])
	copyOver(t, segments(t, path)[2], segments(t, path)[1])
	checkTrace(t, path, events[2*perSegment:], "unfinished-capture", "damaged-segment")
}

func TestAnUnfinishedTraceHasTheSegmentsStoredAfterItsManifest(t *testing.T) {
	events := randomEvents(25, 2*perSegment)
	w, path := flushed(t, events[:perSegment], perSegment)
	earlier, err := os.ReadFile(filepath.Join(path, "manifest.json"))
	testenv.Must(t, err)
	testenv.Must(t, w.Write(testenv.Batch(events[perSegment:]...)))
	testenv.Must(t, w.Flush())
	testenv.WriteFile(t, path, "manifest.json", earlier)
	checkTrace(t, path, events, "unfinished-capture")
}

func TestACopyIsLeftOutOfAnUnfinishedTraceThatHasNoID(t *testing.T) {
	stored, path := testenv.Fixture("traces/v1.trace"), filepath.Join(t.TempDir(), "run.trace")
	copyOver(t, stored, path)
	testenv.WriteFile(t, path, "manifest.json", []byte(`{"format": "kernelight-trace", "version": 1}`))
	copyOver(t, segments(t, path)[0], filepath.Join(path, "events/00000099.arrow"))
	checkTrace(t, path, testenv.AllEvents(t, testenv.Open(t, stored)), strayWarnings(false)...)
}

func TestATraceCopiedIntoAnotherIsPointedOut(t *testing.T) {
	events := randomEvents(26, perSegment)
	path := capture(t, events, true)
	copyOver(t, capture(t, randomEvents(27, perSegment), true), path)
	checkTrace(t, path, events, "stray-files")
}
