package watch

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kernelight/kernelight/analyze/live"
	"github.com/kernelight/kernelight/internal/finding"
)

// These are the reasons to save a trace, as the JSON output and the metrics' labels give them.
const (
	reasonLog        = "log"
	reasonSlowStep   = "slow-step"
	reasonHang       = "steps-stopped"
	reasonWorkerLost = "worker-lost"
	reasonUser       = "user"
	reasonDiskFull   = "disk-full"
)

var allReasons = []string{reasonLog, reasonSlowStep, reasonHang, reasonWorkerLost, reasonUser, reasonDiskFull}

var (
	requestedID = finding.Register("requested", "watch",
		"The trace was saved because a user asked for it, with `SIGUSR1` or `POST /save`.")
	diskFullID = finding.Register("disk-full", "watch",
		"The latest events could no longer be written to the temporary directory.")
)

const (
	// saveDelay lets the workers' last records arrive, and lets the consequences of a fault join the same trace.
	saveDelay = 2 * time.Second
	// minSaveInterval is the shortest time between two traces that nobody asked for.
	minSaveInterval = 10 * time.Second
	// A slow step over escalationFactor times as long as the last is a new incident, and not a repeat. Each such
	// save doubles the length that the next one needs, so one cooldown has only a few.
	escalationFactor = 2
)

var errWatchEnded = errors.New("the watch has ended")

// alarm is a finding for which a trace should be saved.
type alarm struct {
	live.Alert
	reason string
	// result is set only for a user's request, which waits for it.
	result *saveResult
}

// key is equal for alarms that share a cooldown. It includes the subject, so that one engine's alarm does not
// silence another's.
func (a alarm) key() string { return a.ID + " " + string(a.Severity) + " " + a.Subject }

// repeats reports whether the alarm has the same key as an earlier one, and is not for a much longer slow step.
func (a alarm) repeats(earlier alarm) bool {
	return a.key() == earlier.key() && a.Length <= escalationFactor*earlier.Length
}

// saveResult is the outcome of a save that a user asked for. Its other fields are set when done is closed.
type saveResult struct {
	done  chan struct{}
	saved SavedTrace
	err   error
}

// complete sets the outcome and wakes those who wait for it. It does nothing on a nil result.
func (r *saveResult) complete(saved SavedTrace, err error) {
	if r == nil {
		return
	}
	r.saved = saved
	r.err = err
	close(r.done)
}

// alarmQueue gathers the alarms that belong in one trace, and limits how often a trace is saved.
// It is safe for concurrent use.
type alarmQueue struct {
	cooldown time.Duration

	mu      sync.Mutex
	waiting []alarm
	// dueAt is when the waiting alarms should be saved.
	dueAt    time.Time
	lastSave time.Time
	// cooling holds, by key, each alarm that is still in its cooldown.
	cooling  map[string]raisedAlarm
	isClosed bool
	counts   saveCounts
}

// raisedAlarm is an alarm, and the time at which its cooldown began.
type raisedAlarm struct {
	alarm    alarm
	raisedAt time.Time
}

// saveCounts counts the saved traces and the alarms that were skipped for their cooldown, each by reason, and the
// saves that failed.
type saveCounts struct {
	saved, skipped map[string]int
	failed         int
}

// newAlarmQueue returns an empty queue, in which the same alarm can be raised only once within the cooldown.
func newAlarmQueue(cooldown time.Duration) *alarmQueue {
	return &alarmQueue{
		cooldown: cooldown,
		cooling:  map[string]raisedAlarm{},
		counts:   saveCounts{saved: map[string]int{}, skipped: map[string]int{}},
	}
}

// raise queues alarms for the next trace. It skips any that repeats an alarm that is waiting or in its cooldown.
func (q *alarmQueue) raise(now time.Time, alarms ...alarm) {
	q.mu.Lock()
	defer q.mu.Unlock()
	maps.DeleteFunc(q.cooling, func(_ string, last raisedAlarm) bool { return now.Sub(last.raisedAt) >= q.cooldown })
	for _, a := range alarms {
		if slices.ContainsFunc(q.waiting, a.repeats) {
			continue
		}
		if last, isCooling := q.cooling[a.key()]; isCooling && a.repeats(last.alarm) {
			q.counts.skipped[a.reason]++
			continue
		}
		if len(q.waiting) == 0 {
			untilNextAllowed := min(minSaveInterval, q.cooldown) - now.Sub(q.lastSave)
			q.dueAt = now.Add(max(saveDelay, untilNextAllowed))
		}
		q.cooling[a.key()] = raisedAlarm{alarm: a, raisedAt: now}
		q.waiting = append(q.waiting, a)
	}
}

// findWaiting returns the waiting alarm with the given key, or nil. The caller holds q.mu.
func (q *alarmQueue) findWaiting(key string) *alarm {
	if i := slices.IndexFunc(q.waiting, func(a alarm) bool { return a.key() == key }); i >= 0 {
		return &q.waiting[i]
	}
	return nil
}

// requestSave queues a user's request for a trace, which has no cooldown. Users who ask at once share a trace.
func (q *alarmQueue) requestSave() *saveResult {
	now := time.Now()
	requested := finding.Finding{ID: requestedID, Severity: finding.Info, Summary: "This trace was saved on request."}
	request := alarm{
		Alert:  live.Alert{Finding: requested, At: now},
		reason: reasonUser,
		result: &saveResult{done: make(chan struct{})},
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if earlier := q.findWaiting(request.key()); earlier != nil {
		return earlier.result
	}
	if q.isClosed {
		request.result.complete(SavedTrace{}, errWatchEnded)
		return request.result
	}
	q.dueAt = now.Add(live.ArrivalDelay)
	q.waiting = append(q.waiting, request)
	return request.result
}

// needKernels reports whether kernels must be recorded for a waiting alarm. A slow step needs none: it was found in the
// latest recording, and a saved trace keeps only the latest. Nor does a full disk, which is not a fault of a worker.
func (q *alarmQueue) needKernels() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.waiting, func(a alarm) bool {
		return a.reason != reasonSlowStep && a.reason != reasonDiskFull
	})
}

// takeIfDue removes and returns the waiting alarms if it is time to save them. Otherwise it returns none.
func (q *alarmQueue) takeIfDue(now time.Time) []alarm {
	q.mu.Lock()
	isDue := len(q.waiting) > 0 && !now.Before(q.dueAt)
	q.mu.Unlock()
	if !isDue {
		return nil
	}
	return q.takeAll(now)
}

// takeAll removes and returns the waiting alarms, which the caller saves now.
func (q *alarmQueue) takeAll(now time.Time) []alarm {
	q.mu.Lock()
	defer q.mu.Unlock()
	alarms := q.waiting
	q.waiting = nil
	q.lastSave = now
	return alarms
}

// recordOutcome counts a save and tells the users who asked for it. If it failed, its alarms get no cooldown.
func (q *alarmQueue) recordOutcome(alarms []alarm, saved SavedTrace, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err == nil {
		q.counts.saved[alarms[0].reason]++
	} else {
		q.counts.failed++
	}
	for _, a := range alarms {
		a.result.complete(saved, err)
		if err != nil {
			delete(q.cooling, a.key())
		}
	}
}

// close fails the requests that are waiting, and any that come later.
func (q *alarmQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, a := range q.waiting {
		a.result.complete(SavedTrace{}, errWatchEnded)
	}
	q.waiting = nil
	q.isClosed = true
}

// saveCounts returns a copy of the counts so far.
func (q *alarmQueue) saveCounts() saveCounts {
	q.mu.Lock()
	defer q.mu.Unlock()
	return saveCounts{saved: maps.Clone(q.counts.saved), skipped: maps.Clone(q.counts.skipped), failed: q.counts.failed}
}
