package trace_test

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// segmentFiles returns the paths of the event segments in the traces that match a pattern.
func segmentFiles(t *testing.T, path string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(path, "events", "*"))
	testenv.Must(t, err)
	return files
}

// checkSegmentFiles checks the number of event segments in a trace.
func checkSegmentFiles(t *testing.T, path string, want int) {
	t.Helper()
	if got := segmentFiles(t, path); len(got) != want {
		t.Errorf("got the segments %v, want %d", got, want)
	}
}

func withoutCounters(events []trace.Event) []trace.Event {
	return slices.DeleteFunc(events, func(e trace.Event) bool { return e.Kind == trace.Counter })
}

func TestAFlushedTraceOpensAndCloseCompactsIt(t *testing.T) {
	t.Parallel()
	events := randomEvents(7, 1000)
	w, path := writeFlushed(t, events, 100)
	checkTrace(t, path, events, "unfinished-capture")
	checkSegmentFiles(t, path, 10)
	first := segmentFiles(t, path)[0]
	content, err := os.ReadFile(first)
	testenv.Must(t, err)

	testenv.Must(t, w.Close())
	checkSegmentFiles(t, path, 1)
	// This is the state after a kill between writing the merged segment and removing its sources.
	testenv.Must(t, os.WriteFile(first, content, 0o666))
	checkTrace(t, path, events)
}

func TestADamagedSegmentCostsOnlyItsOwnEvents(t *testing.T) {
	t.Parallel()
	events := withoutCounters(randomEvents(8, 90))
	_, path := writeFlushed(t, events, 30)
	want := testenv.SortEvents(slices.Concat(events[:30], events[60:]))
	victim := segmentFiles(t, path)[1]
	whole, err := os.ReadFile(victim)
	testenv.Must(t, err)

	random := rand.New(rand.NewPCG(9, 0))
	for round := range 600 {
		damaged := slices.Clone(whole)
		if at := random.IntN(len(whole)); round%4 == 0 {
			damaged = damaged[:at]
		} else {
			damaged[at] ^= 1 << random.IntN(8)
		}
		testenv.Must(t, os.WriteFile(victim, damaged, 0o666))
		reader := testenv.Open(t, path)
		testenv.WantSameEvents(t, testenv.AllEvents(t, reader), want)
		if got := testenv.WarningIDs(reader); !slices.Equal(got, []string{"unfinished-capture", "damaged-segment"}) {
			t.Fatalf("round %d: got the warnings %v, want one damaged segment", round, got)
		}
		if got := reader.Warnings()[1].Message; !strings.Contains(got, filepath.Base(victim)) {
			t.Fatalf("round %d: got %q, want it to name %s", round, got, victim)
		}
	}
}

func TestALostSegmentIsNoticed(t *testing.T) {
	t.Parallel()
	w, path := writeFlushed(t, randomEvents(10, 50), 50)
	testenv.Must(t, w.Close())
	testenv.Must(t, os.Remove(segmentFiles(t, path)[0]))
	if ids := testenv.WarningIDs(testenv.Open(t, path)); !slices.Equal(ids, []string{"damaged-segment"}) {
		t.Errorf("got the warnings %v, want damaged-segment", ids)
	}
}

func TestOpenNamesWhatIsWrongWithAManifest(t *testing.T) {
	t.Parallel()
	manyWorkers := strings.Repeat("{},", 5e5) + "{}"
	for cause, manifest := range map[string]string{
		"version 2 is newer":        `{"format": "kernelight-trace", "version": 2, "workers": "now a string"}`,
		"over the limit":            `{"format": "kernelight-trace", "version": 1, "workers": [` + manyWorkers + "]}",
		"not a Kernelight trace":    `{"format": "other", "version": 1}`,
		"cannot read manifest.json": `{"format": "kernelight-tr`,
	} {
		dir := t.TempDir()
		testenv.WriteFile(t, dir, "manifest.json", []byte(manifest))
		_, err := trace.Open(dir)
		checkErrorMentions(t, err, cause)
		checkErrorMentions(t, err, dir)
	}
}

func checkErrorMentions(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestAnOldTraceIsReplacedOnlyOnRequestAndOnlyByAWholeOne(t *testing.T) {
	t.Parallel()
	w, path := writeFlushed(t, randomEvents(11, 10), 10)
	testenv.Must(t, w.Close())
	if _, err := trace.Create(path, trace.WriteOptions{}); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("Create without Replace returned %v, want ErrExist", err)
	}
	for _, finish := range []bool{false, true} {
		w, err := trace.Create(path, trace.WriteOptions{Replace: true})
		testenv.Must(t, err)
		testenv.Must(t, w.Write(testenv.Batch(randomEvents(12, 25)...)))
		want := int64(10)
		if finish {
			testenv.Must(t, w.Close())
			want = 25
		}
		w.Abort()
		if got := testenv.Open(t, path).Len(); got != want {
			t.Errorf("finish=%v: got %d events, want %d", finish, got, want)
		}
		if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
			t.Errorf("finish=%v: the directory holds %v, want only the trace", finish, entries)
		}
	}
}

func TestReplaceSparesADirectoryThatIsNotATrace(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testenv.WriteFile(t, dir, "manifest.json", []byte(`{"name": "some web app"}`))
	testenv.WriteFile(t, dir, "events/mine.arrow", []byte("someone's data"))
	checkRefused(t, dir, "not a trace")
}

func TestWriteRefusesImpossibleEvents(t *testing.T) {
	t.Parallel()
	w, _ := createWriter(t)
	for name, event := range map[string]trace.Event{
		"no kind":               {},
		"a negative duration":   {Kind: trace.Kernel, Duration: -1},
		"an end that overflows": {Kind: trace.Kernel, Start: 1 << 62, Duration: 1 << 62},
	} {
		if w.Write(testenv.Batch(event)) == nil {
			t.Errorf("an event with %s was written, want an error", name)
		}
	}
}
