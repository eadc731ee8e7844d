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

// writeCapture returns the path of a trace of the events. Unless closed is set, it is as a killed capture leaves it.
func writeCapture(t *testing.T, events []trace.Event, closed bool) string {
	t.Helper()
	w, path := writeFlushed(t, events, perSegment)
	if closed {
		testenv.Must(t, w.Close())
	}
	w.Abort()
	return path
}

// copyOver copies files as a user's cp -r does.
func copyOver(t *testing.T, from, to string) {
	t.Helper()
	testenv.Must(t, exec.Command("cp", "-r", from, to).Run())
}

// checkTrace checks that the trace at path holds exactly the given events and the warnings with the given ids.
func checkTrace(t *testing.T, path string, events []trace.Event, warnings ...string) {
	t.Helper()
	reader := testenv.Open(t, path)
	testenv.WantSameEvents(t, testenv.AllEvents(t, reader), testenv.SortEvents(slices.Clone(events)))
	if got := slices.Compact(testenv.WarningIDs(reader)); !slices.Equal(got, warnings) {
		t.Errorf("got the warnings %v, want %v", reader.Warnings(), warnings)
	}
}

// wantedStrayWarnings returns the ids of the warnings that a trace with stray files should have.
func wantedStrayWarnings(closed bool) []string {
	if closed {
		return []string{"stray-files"}
	}
	return []string{"stray-files", "unfinished-capture"}
}

func TestACaptureCopiedOverAnotherIsReadAlone(t *testing.T) {
	t.Parallel()
	for _, oldIsClosed := range []bool{true, false} {
		for _, newIsClosed := range []bool{true, false} {
			events := randomEvents(21, 3*perSegment)
			path := writeCapture(t, randomEvents(20, 9*perSegment), oldIsClosed)
			copyOver(t, writeCapture(t, events, newIsClosed)+"/.", path)
			checkTrace(t, path, events, wantedStrayWarnings(newIsClosed)...)
		}
	}
}

func TestACopyOfASegmentIsLeftOut(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"events/00000001 (1).arrow", "events/00000099.arrow", "counters/00000098.arrow"} {
		for _, closed := range []bool{true, false} {
			events := randomEvents(22, 3*perSegment)
			path := writeCapture(t, events, closed)
			copyOver(t, segmentFiles(t, path)[0], filepath.Join(path, name))
			checkTrace(t, path, events, wantedStrayWarnings(closed)...)
		}
	}
}

func TestASegmentThatAnotherHasOverwrittenIsDamaged(t *testing.T) {
	t.Parallel()
	events := withoutCounters(randomEvents(23, 4*perSegment))
	other := writeCapture(t, withoutCounters(randomEvents(24, perSegment)), false)
	path := writeCapture(t, events, false)
	copyOver(t, segmentFiles(t, other)[0], segmentFiles(t, path)[0])
	copyOver(t, segmentFiles(t, path)[2], segmentFiles(t, path)[1])
	checkTrace(t, path, events[2*perSegment:], "unfinished-capture", "damaged-segment")
}

func TestAnUnfinishedTraceHasTheSegmentsStoredAfterItsManifest(t *testing.T) {
	t.Parallel()
	events := randomEvents(25, 2*perSegment)
	w, path := writeFlushed(t, events[:perSegment], perSegment)
	earlier, err := os.ReadFile(filepath.Join(path, "manifest.json"))
	testenv.Must(t, err)
	testenv.Must(t, w.Write(testenv.Batch(events[perSegment:]...)))
	testenv.Must(t, w.Flush())
	testenv.WriteFile(t, path, "manifest.json", earlier)
	checkTrace(t, path, events, "unfinished-capture")
}

func TestACopyIsLeftOutOfAnUnfinishedTraceThatHasNoID(t *testing.T) {
	t.Parallel()
	stored := testenv.Fixture("traces/v1.trace")
	path := filepath.Join(t.TempDir(), "run.trace")
	copyOver(t, stored, path)
	testenv.WriteFile(t, path, "manifest.json", []byte(`{"format": "kernelight-trace", "version": 1}`))
	copyOver(t, segmentFiles(t, path)[0], filepath.Join(path, "events/00000099.arrow"))
	checkTrace(t, path, testenv.AllEvents(t, testenv.Open(t, stored)), wantedStrayWarnings(false)...)
}

func TestATraceCopiedIntoAnotherIsPointedOut(t *testing.T) {
	t.Parallel()
	events := randomEvents(26, perSegment)
	path := writeCapture(t, events, true)
	copyOver(t, writeCapture(t, randomEvents(27, perSegment), true), path)
	checkTrace(t, path, events, "stray-files")
}
