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

func segments(t *testing.T, path string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(path, "events", "*"))
	testenv.Must(t, err)
	return files
}

func withoutCounters(events []trace.Event) []trace.Event {
	return slices.DeleteFunc(events, func(e trace.Event) bool { return e.Kind == trace.Counter })
}

func TestAFlushedTraceOpensAndCloseCompactsIt(t *testing.T) {
	events := randomEvents(7, 1000)
	w, path := flushed(t, events, 100)
	killed := testenv.Open(t, path)
	testenv.SameEvents(t, testenv.AllEvents(t, killed), testenv.Sorted(events))
	if ids := testenv.WarningIDs(
		killed,
	); !slices.Equal(ids, []string{"unfinished-capture"}) ||
		len(segments(t, path)) != 10 {
		t.Errorf("before Close: warnings %v, segments %v", ids, segments(t, path))
	}
	first := segments(t, path)[0]
	content, err := os.ReadFile(first)
	testenv.Must(t, err)

	testenv.Must(t, w.Close())
	if len(segments(t, path)) != 1 {
		t.Errorf("after Close: segments %v", segments(t, path))
	}
	// As if killed between writing the merged segment and removing its sources.
	testenv.Must(t, os.WriteFile(first, content, 0o666))
	closed := testenv.Open(t, path)
	testenv.SameEvents(t, testenv.AllEvents(t, closed), events)
	if len(closed.Warnings()) > 0 {
		t.Errorf("after Close: %v", closed.Warnings())
	}
}

func TestADamagedSegmentCostsOnlyItsOwnEvents(t *testing.T) {
	events := withoutCounters(randomEvents(8, 90))
	_, path := flushed(t, events, 30)
	want := testenv.Sorted(slices.Concat(events[:30], events[60:]))
	victim := segments(t, path)[1]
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
		testenv.SameEvents(t, testenv.AllEvents(t, reader), want)
		if w := reader.Warnings(); len(w) != 2 || w[1].ID != "damaged-segment" ||
			!strings.Contains(w[1].Message, filepath.Base(victim)) {
			t.Fatalf("round %d: warnings = %v", round, w)
		}
	}
}

func TestALostSegmentIsNoticed(t *testing.T) {
	w, path := flushed(t, randomEvents(10, 50), 50)
	testenv.Must(t, w.Close())
	testenv.Must(t, os.Remove(segments(t, path)[0]))
	if ids := testenv.WarningIDs(testenv.Open(t, path)); !slices.Equal(ids, []string{"damaged-segment"}) {
		t.Errorf("warnings = %v", ids)
	}
}

func TestOpenNamesWhatIsWrongWithAManifest(t *testing.T) {
	for manifest, cause := range map[string]string{
		`{"format": "kernelight-trace", "version": 2, "workers": "now a string"}`:                         "version 2 is newer",
		`{"format": "kernelight-trace", "version": 1, "workers": [` + strings.Repeat("{},", 5e5) + "{}]}": "over the limit",
		`{"format": "other", "version": 1}`:                                                               "not a Kernelight trace",
		`{"format": "kernelight-tr`:                                                                       "cannot read manifest.json",
	} {
		folder := t.TempDir()
		testenv.WriteFile(t, folder, "manifest.json", []byte(manifest))
		if _, err := trace.Open(
			folder,
		); err == nil || !strings.Contains(err.Error(), cause) ||
			!strings.Contains(err.Error(), folder) {
			t.Errorf("%.80s: got %v, want %q", manifest, err, cause)
		}
	}
}

func TestAnOldTraceIsReplacedOnlyOnRequestAndOnlyByAWholeOne(t *testing.T) {
	w, path := flushed(t, randomEvents(11, 10), 10)
	testenv.Must(t, w.Close())
	if _, err := trace.Create(path, trace.WriteOptions{}); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("Create without Replace: %v", err)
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
		entries, _ := os.ReadDir(filepath.Dir(path))
		if got := testenv.Open(t, path).Len(); got != want || len(entries) != 1 {
			t.Errorf("finish=%v: %d events, folder holds %v", finish, got, entries)
		}
	}
}

func TestReplaceSparesAFolderThatIsNoTrace(t *testing.T) {
	folder := t.TempDir()
	testenv.WriteFile(t, folder, "manifest.json", []byte(`{"name": "some web app"}`))
	testenv.WriteFile(t, folder, "events/mine.arrow", []byte("someone's data"))
	if _, err := trace.Create(
		folder,
		trace.WriteOptions{Replace: true},
	); err == nil ||
		!strings.Contains(err.Error(), "not a trace") {
		t.Errorf("Create = %v", err)
	}
}

func TestWriteRefusesImpossibleEvents(t *testing.T) {
	w, _ := create(t)
	for _, e := range []trace.Event{{}, {Kind: trace.Kernel, Duration: -1}, {Kind: trace.Kernel, Start: 1 << 62, Duration: 1 << 62}} {
		if w.Write(testenv.Batch(e)) == nil {
			t.Errorf("accepted %+v", e)
		}
	}
}
