package watch

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze/live"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

const logSize = 10_000

// newDraft returns the path of a trace that holds little more than a log of the given size.
func newDraft(t *testing.T, size int) string {
	t.Helper()
	draft := filepath.Join(t.TempDir(), "draft.trace")
	writer, err := trace.Create(draft, trace.WriteOptions{})
	testenv.Must(t, err)
	testenv.Must(t, writer.AddFile("logs/a.log", make([]byte, size), 0o666))
	testenv.Must(t, writer.Close())
	return draft
}

// archiveWith returns an archive with room for three traces, in which it has stored one for each id, a second apart.
func archiveWith(t *testing.T, ids ...string) *archive {
	t.Helper()
	a, err := openArchive(t.TempDir(), logSize*7/2)
	testenv.Must(t, err)
	for i, id := range ids {
		testenv.Must(t, a.store(newDraft(t, logSize), testStart.Add(time.Duration(i)*time.Second), id, new(SavedTrace)))
	}
	return a
}

// checkKept checks the names of the archive's traces, from their seconds on.
func checkKept(t *testing.T, a *archive, want ...string) {
	t.Helper()
	var got []string
	for _, kept := range a.scan() {
		got = append(got, filepath.Base(kept.path)[len("watch-20260302T0600"):])
	}
	if !slices.Equal(got, want) {
		t.Errorf("the archive holds %q, want %q", got, want)
	}
}

func TestTheArchiveRemovesItsOldestTraces(t *testing.T) {
	checkKept(t, archiveWith(t, "a", "b", "c", "../d e"), "01.000Z-b.trace", "02.000Z-c.trace", "03.000Z--d-e.trace")
}

func TestARequestedTraceRemovesOnlyRequestedOnes(t *testing.T) {
	a := archiveWith(t, "oom", requestedID, requestedID, requestedID, requestedID)
	checkKept(t, a, "00.000Z-oom.trace", "03.000Z-requested.trace", "04.000Z-requested.trace")
}

func TestAnIncidentRemovesRequestedTracesFirst(t *testing.T) {
	a := archiveWith(t, "oom", requestedID, requestedID, "hang")
	checkKept(t, a, "00.000Z-oom.trace", "02.000Z-requested.trace", "03.000Z-hang.trace")
}

func TestATraceThatDoesNotFitRemovesNothing(t *testing.T) {
	for id, want := range map[string]error{requestedID: errNoRoom, "large": errTooLarge} {
		a := archiveWith(t, "a", requestedID, "c")
		size := 2 * logSize
		if id == "large" {
			size *= 2
		}
		if err := a.store(newDraft(t, size), testStart.Add(time.Minute), id, new(SavedTrace)); !errors.Is(err, want) {
			t.Errorf("storing %s: got %v, want %v", id, err, want)
		}
		checkKept(t, a, "00.000Z-a.trace", "01.000Z-requested.trace", "02.000Z-c.trace")
	}
}

func TestTheArchiveSparesWhatIsNotItsOwn(t *testing.T) {
	a := archiveWith(t, "a")
	renamed := filepath.Join(a.dir, "kept.trace")
	testenv.Must(t, os.Rename(newDraft(t, logSize), renamed))
	spared := []string{
		filepath.Join(renamed, "manifest.json"),
		testenv.WriteFile(t, a.scan()[0].path, "notes.txt", nil),
		testenv.WriteFile(t, a.dir, "watch-20200101T000000.000Z-notes.trace/notes.txt", nil),
	}
	testenv.Must(t, a.store(newDraft(t, 3*logSize), testStart.Add(time.Second), "b", new(SavedTrace)))
	checkKept(t, a, "01.000Z-b.trace")
	for _, path := range spared {
		if _, err := os.Stat(path); err != nil {
			t.Errorf("got %v, want the file kept", err)
		}
	}
}

func TestATraceWithAFaultIsAnIncidentEvenIfItWasRequested(t *testing.T) {
	request := alarm{Alert: live.Alert{Finding: finding.Finding{ID: requestedID}}, reason: reasonUser}
	if got := idForTraceName([]alarm{request, hangAlarm(finding.Error, "")}); got != "steps-stopped" {
		t.Errorf("it is named %q, want steps-stopped", got)
	}
}
