package watch

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kernelight/kernelight/internal/finding"
)

// The reasons to save.
const (
	byLog      = "log"
	bySlowStep = "slow-step"
	byStall    = "steps-stopped"
	byLoss     = "worker-lost"
	byUser     = "user"
	byDisk     = "disk-full"
)

var reasons = []string{byLog, bySlowStep, byStall, byLoss, byUser, byDisk}

// requestedID is the finding of a request to save.
const requestedID = "requested"

const (
	// aftermath lets the workers' last records arrive, and what follows from a fault join the same trace.
	aftermath = 2 * time.Second
	// leastGap is between any two traces that nobody asked for.
	leastGap = 10 * time.Second
)

// alarm is a reason to save, and the moment that it concerns.
type alarm struct {
	finding.Finding
	reason  string
	subject string // so that one engine's alarm does not silence another's
	at      time.Time
	outcome *outcome // of a user's request
}

func (a alarm) key() string { return a.ID + " " + string(a.Severity) + " " + a.subject }

type outcome struct {
	known chan struct{}
	saved Saved
	err   error
}

// alarms gathers those that belong in one trace, and limits how often there is one.
type alarms struct {
	cooldown time.Duration

	mu      sync.Mutex
	waiting []alarm
	dueAt   time.Time
	savedAt time.Time
	raised  map[string]time.Time // by key
	closed  bool
	counts  alarmCounts
}

// alarmCounts are by reason.
type alarmCounts struct {
	saved, passedOver map[string]int
	failed            int
}

func newAlarms(cooldown time.Duration) *alarms {
	return &alarms{
		cooldown: cooldown,
		raised:   map[string]time.Time{},
		counts:   alarmCounts{saved: map[string]int{}, passedOver: map[string]int{}},
	}
}

func (a *alarms) raise(alarms ...alarm) { a.raiseAt(time.Now(), alarms...) }

func (a *alarms) raiseAt(now time.Time, alarms ...alarm) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.raised, func(_ string, last time.Time) bool { return now.Sub(last) >= a.cooldown })
	for _, raised := range alarms {
		if a.holds(raised.key()) != nil {
			continue
		}
		if _, cooling := a.raised[raised.key()]; cooling {
			a.counts.passedOver[raised.reason]++
			continue
		}
		if len(a.waiting) == 0 {
			a.dueAt = now.Add(max(aftermath, min(leastGap, a.cooldown)-now.Sub(a.savedAt)))
		}
		a.raised[raised.key()], a.waiting = now, append(a.waiting, raised)
	}
}

func (a *alarms) holds(key string) *alarm {
	if i := slices.IndexFunc(a.waiting, func(waiting alarm) bool { return waiting.key() == key }); i >= 0 {
		return &a.waiting[i]
	}
	return nil
}

// ask is the user's alarm, which has no cooldown. Those who ask at once share a trace.
func (a *alarms) ask() *outcome {
	now := time.Now()
	asked := alarm{reason: byUser, at: now, outcome: &outcome{known: make(chan struct{})}}
	asked.Finding = finding.Finding{
		ID:       requestedID,
		Severity: finding.Info,
		Summary:  "This trace was saved on request.",
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if earlier := a.holds(asked.key()); earlier != nil {
		return earlier.outcome
	}
	if a.closed {
		asked.outcome.tell(Saved{}, errEnded)
	} else {
		a.dueAt, a.waiting = now.Add(arrivalTime), append(a.waiting, asked)
	}
	return asked.outcome
}

var errEnded = errors.New("the watch has ended")

func (o *outcome) tell(saved Saved, err error) {
	if o != nil {
		o.saved, o.err = saved, err
		close(o.known)
	}
}

// needKernels reports whether kernels must be recorded for a waiting alarm. A slow step needs none: it was
// found in the latest recording, and a saved trace keeps only the latest. Nor does a full disk, which is no
// fault of a worker.
func (a *alarms) needKernels() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.waiting, func(waiting alarm) bool {
		return waiting.reason != bySlowStep && waiting.reason != byDisk
	})
}

// due takes the alarms whose time has come.
func (a *alarms) due(now time.Time, last bool) (due []alarm) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.waiting) > 0 && (last || !now.Before(a.dueAt)) {
		due, a.waiting, a.savedAt = a.waiting, nil, now
	}
	return due
}

func (a *alarms) settle(due []alarm, saved Saved, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		a.counts.saved[due[0].reason]++
	} else {
		a.counts.failed++
	}
	for _, settled := range due {
		settled.outcome.tell(saved, err)
		if err != nil {
			delete(a.raised, settled.key())
		}
	}
}

func (a *alarms) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, waiting := range a.waiting {
		waiting.outcome.tell(Saved{}, errEnded)
	}
	a.waiting, a.closed = nil, true
}

func (a *alarms) tally() alarmCounts {
	a.mu.Lock()
	defer a.mu.Unlock()
	return alarmCounts{maps.Clone(a.counts.saved), maps.Clone(a.counts.passedOver), a.counts.failed}
}
