package trace_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// rollingFixture is a rolling trace with a temporary directory of its own, and the events written to it.
type rollingFixture struct {
	*trace.Rolling
	t       *testing.T
	tempDir string
	events  []trace.Event
}

// newRollingFixture starts a rolling trace in a temporary directory that holds nothing else.
func newRollingFixture(t *testing.T, options trace.RollingOptions) *rollingFixture {
	tempDir := t.TempDir()
	t.Setenv("TMPDIR", tempDir)
	rolling, err := trace.NewRolling(options)
	testenv.Must(t, err)
	t.Cleanup(rolling.Close)
	return &rollingFixture{Rolling: rolling, t: t, tempDir: tempDir}
}

// writeAndSnapshot writes one more kernel, which the snapshot then stores as a segment of its own.
func (f *rollingFixture) writeAndSnapshot() *trace.Reader {
	event := trace.Event{Kind: trace.Kernel, Name: "k", Start: int64(len(f.events)), Duration: 1}
	f.events = append(f.events, event)
	testenv.Must(f.t, f.Write(testenv.Batch(event)))
	return f.Snapshot()
}

func (f *rollingFixture) checkSegmentCount(want int) {
	f.t.Helper()
	if got := segmentFiles(f.t, filepath.Join(f.tempDir, "*")); len(got) != want {
		f.t.Errorf("got the segments %v, want %d", got, want)
	}
}

// blockEventsDir makes every write of an event segment under parent fail, by putting a file in place of the directory.
func blockEventsDir(t *testing.T, parent string) {
	dirs, err := filepath.Glob(filepath.Join(parent, "*kernelight-*"))
	testenv.Must(t, err)
	testenv.Must(t, os.RemoveAll(filepath.Join(dirs[0], "events")))
	testenv.WriteFile(t, dirs[0], "events", nil)
}

func TestRollingKeepsTheNewestEventsAndThoseBeingRead(t *testing.T) {
	f := newRollingFixture(t, trace.RollingOptions{MaxAge: time.Hour, MaxEvents: 3})
	held := f.writeAndSnapshot()
	for range 5 {
		reader := f.writeAndSnapshot()
		testenv.WantSameEvents(t, testenv.AllEvents(t, reader), f.events[max(len(f.events)-3, 0):])
		if got := reader.Warnings(); len(got) > 0 {
			t.Errorf("got the warnings %v, want none", got)
		}
		testenv.Must(t, reader.Close())
		testenv.Must(t, reader.Close())
	}
	testenv.WantSameEvents(t, testenv.AllEvents(t, held), f.events[:1])
	testenv.Must(t, held.Close())
	f.checkSegmentCount(3)
}

func TestRollingExpiresEventsWarningsAndExitedWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := trace.RollingOptions{MaxAge: time.Minute, MaxEvents: 100, LastingWarnings: []string{"lasting"}}
		f := newRollingFixture(t, options)
		f.SetWorker(trace.Worker{ID: 0})
		f.SetWorker(trace.Worker{ID: 1})
		f.MarkExited(0)
		f.Warn(trace.Warning{ID: "lasting", Message: "a"})
		f.Warn(trace.Warning{ID: "passing", Message: "b"})
		early := f.writeAndSnapshot()
		if got := testenv.WarningIDs(early); !slices.Equal(got, []string{"lasting", "passing"}) {
			t.Errorf("at first, got the warnings %v, want both", got)
		}
		testenv.Must(t, early.Close())

		time.Sleep(3 * time.Minute)
		late := f.Snapshot()
		defer late.Close()
		if got := late.Len(); got != 0 {
			t.Errorf("got %d events, want none", got)
		}
		f.checkSegmentCount(0)
		if got := testenv.WarningIDs(late); !slices.Equal(got, []string{"lasting"}) {
			t.Errorf("got the warnings %v, want only the lasting one", got)
		}
		if got := late.Workers(); len(got) != 1 || got[0].ID != 1 {
			t.Errorf("got the workers %+v, want only worker 1", got)
		}
	})
}

func TestRollingCountsOnlyTheDropsSinceACopyBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newRollingFixture(t, trace.RollingOptions{MaxAge: time.Hour, MaxEvents: 100})
		f.SetWorker(trace.Worker{Dropped: 5})
		time.Sleep(time.Minute)
		f.SetWorker(trace.Worker{Dropped: 7})
		workers, _ := f.MetadataSince(time.Now().Add(-time.Second))
		if got := workers[0].Dropped; got != 2 {
			t.Errorf("got %d dropped records, want 2", got)
		}
	})
}

func TestRollingMovesToItsFallbackWithoutLosingAnEvent(t *testing.T) {
	var summaries []string
	fallback := t.TempDir()
	f := newRollingFixture(t, trace.RollingOptions{
		MaxAge:        time.Hour,
		MaxEvents:     100,
		FallbackDir:   fallback,
		OnDiskFailure: func(summary string) { summaries = append(summaries, summary) },
	})
	blockEventsDir(t, f.tempDir)
	testenv.Must(t, f.writeAndSnapshot().Close())
	reader := f.writeAndSnapshot()
	defer reader.Close()
	testenv.WantSameEvents(t, testenv.AllEvents(t, reader), f.events)
	if len(summaries) != 1 || !strings.Contains(summaries[0], "now kept in "+fallback) {
		t.Errorf("got the messages %q, want one that names the fallback", summaries)
	}
}

func TestRollingWithoutAFallbackFailsTheNextWrite(t *testing.T) {
	f := newRollingFixture(t, trace.RollingOptions{MaxAge: time.Hour, MaxEvents: 100})
	held := f.Snapshot() // An open snapshot must not block the failure.
	defer held.Close()
	blockEventsDir(t, f.tempDir)
	testenv.Must(t, f.writeAndSnapshot().Close())
	if err := f.Write(testenv.Batch(f.events...)); !errors.Is(err, trace.ErrWrite) {
		t.Errorf("got %v, want ErrWrite", err)
	}
}
