package view

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

func TestTheLastEventsStayUntilAnotherWorkerStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		feed, err := newLiveFeed(time.Minute)
		testenv.Must(t, err)
		defer feed.recent.Close()
		checkEvents := func(when string, want int64) {
			t.Helper()
			snapshot := feed.Snapshot()
			defer snapshot.Close()
			if got := snapshot.Len(); got != want {
				t.Errorf("%s: got %d events, want %d", when, got, want)
			}
		}
		feed.SetWorker(trace.Worker{ID: 0, Role: trace.HostRole})
		feed.SetWorker(trace.Worker{ID: 1})
		testenv.Must(t, feed.Write(testenv.Batch(trace.Event{Kind: trace.Kernel, Worker: 1})))
		checkEvents("while the worker runs", 1)

		feed.Gone(1)
		testenv.Must(t, feed.Write(testenv.Batch(trace.Event{Kind: trace.Counter, Worker: 0})))
		time.Sleep(time.Hour)
		checkEvents("an hour after it exited", 1)

		feed.SetWorker(trace.Worker{ID: 2})
		checkEvents("once another has started", 0)
	})
}

func TestAMissingHostIsReportedUntilItIsRecordedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		feed, err := newLiveFeed(time.Minute)
		testenv.Must(t, err)
		defer feed.recent.Close()
		checkWarnings := func(when string, want ...string) {
			t.Helper()
			snapshot := feed.Snapshot()
			defer snapshot.Close()
			if got := testenv.WarningIDs(snapshot); !slices.Equal(got, want) {
				t.Errorf("%s: got the warnings %v, want %v", when, got, want)
			}
		}
		feed.Warn(trace.Warning{ID: rpc.HostNotRecorded, Message: "n42: the login was refused"})
		feed.SetPlace("n42", errors.New("n42: the login was refused"))
		checkWarnings("at first", rpc.HostNotRecorded)
		time.Sleep(14 * time.Minute)
		checkWarnings("before the next attempt", rpc.HostNotRecorded)

		feed.SetPlace("n42", nil)
		time.Sleep(2 * time.Minute)
		checkWarnings("once it is recorded")
	})
}
