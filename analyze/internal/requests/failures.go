package requests

import (
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/idle"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// minAbandonedWait tells a client that gave up waiting for a token from a user who cancelled at once.
const minAbandonedWait = int64(time.Second)

// Failures describes the requests that failed, or whose client gave up before any token came.
type Failures struct {
	Failed, Requests int
	// ByOutcome counts them by the outcome that was recorded.
	ByOutcome map[string]int
	// First is the one that began first, and Worker recorded it.
	First  idle.Interval
	Worker int32

	// WithoutToken is how many got no token. The one of them that waited longest did so for
	// LongestWaitNS, of which it spent LongestQueueNS in the engine's queue.
	WithoutToken   int
	LongestWaitNS  int64
	LongestQueueNS trace.Optional
}

// Failures takes the view of the party that saw most of them, so that no request counts twice.
func (all Requests) Failures(workers []trace.Worker) (most Failures) {
	sides := all.bySide(workers)
	for _, requests := range [][]request{sides.answering, sides.prefills, sides.clients} {
		found := failuresOf(requests)
		if found.Failed > most.Failed {
			most = found
		}
	}
	return most
}

func failuresOf(requests []request) Failures {
	f := Failures{Requests: len(requests), ByOutcome: map[string]int{}}
	answered := slices.DeleteFunc(timed(requests), func(r request) bool { return r.unanswered })
	patience := max(stats.Median(firstTokens(answered)), minAbandonedWait)
	for _, r := range requests {
		gaveUp := r.Outcome == "cancelled" && r.unanswered && r.FirstToken.Or(0) >= patience
		if !r.failed() && !gaveUp {
			continue
		}
		if f.Failed == 0 || r.Start < f.First.Start {
			f.First = r.Interval
			f.Worker = r.worker
		}
		f.Failed++
		f.ByOutcome[r.Outcome]++
		if !r.unanswered {
			continue
		}
		f.WithoutToken++
		if r.FirstToken.Or(0) >= f.LongestWaitNS {
			f.LongestWaitNS = r.FirstToken.Or(0)
			f.LongestQueueNS = r.Queue
		}
	}
	return f
}
