package tui

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// fakeFeed is a rolling trace that the test writes to, and whose state the test sets.
type fakeFeed struct {
	*trace.Rolling
	hasWorkers bool
	endReason  error
}

func (f *fakeFeed) HasWorkers() bool { return f.hasWorkers }
func (f *fakeFeed) Err() error       { return f.endReason }

func TestLiveFollowsPausesAndStaysBounded(t *testing.T) {
	const keptEvents = 5
	tempDir := t.TempDir()
	t.Setenv("TMPDIR", tempDir)
	recent, err := trace.NewRolling(trace.RollingOptions{MaxAge: time.Hour, MaxEvents: keptEvents})
	testenv.Must(t, err)
	t.Cleanup(recent.Close)
	feed := &fakeFeed{Rolling: recent}
	s := browse(t, 80, 24, Options{Live: feed}).shows("Waiting for workers", "WAITING FOR WORKERS")
	refresh := func() *session {
		s.tick(time.Now().Add(time.Hour))
		return s.finishJobs()
	}
	feed.hasWorkers = true
	refresh().shows("Waiting for events", "LIVE")

	var second int64
	recordSeconds := func(seconds int) *session {
		for range seconds {
			second++
			kernel := trace.Event{Kind: trace.Kernel, Start: synthetic.Base + second*1e9, Duration: 1e9}
			kernel.Name = fmt.Sprintf("kernel_%02d", second)
			testenv.Must(t, recent.Write(testenv.Batch(kernel)))
			testenv.Must(t, recent.Snapshot().Close()) // This stores the kernel and expires old ones, even when paused.
			refresh()
		}
		return s
	}
	recordSeconds(3).shows("kernel_03")
	recordSeconds(5).shows("kernel_08", "5.00 s")
	s.keys("A A").shows("kernel_06", "PAUSED")
	recordSeconds(9).shows("kernel_06")
	s.keys(".").shows("1 s, at ")
	s.keys("space")
	recordSeconds(1).shows("kernel_18", "LIVE")
	if files, _ := filepath.Glob(filepath.Join(tempDir, "*/events/*")); len(files) != keptEvents {
		t.Errorf("it keeps %d segments, want %d", len(files), keptEvents)
	}

	feed.endReason = errors.New("its time is up")
	recordSeconds(1).shows("ENDED", "its time is up", "kernel_19")
	s.keys("0").shows("kernel_15")
}

func TestLiveSaysWhyAWorkerIsNotRecorded(t *testing.T) {
	recent, err := trace.NewRolling(trace.RollingOptions{MaxAge: time.Hour, MaxEvents: 1})
	testenv.Must(t, err)
	t.Cleanup(recent.Close)
	recent.Warn(trace.Warning{ID: finding.WorkerNotRecorded, Message: "cannot record pid 7"})
	browse(t, 80, 24, Options{Live: &fakeFeed{Rolling: recent, hasWorkers: true}}).
		shows("Waiting for events: cannot record pid 7", "warning: cannot record pid 7")
}
