package watch

import (
	"cmp"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/trace"
)

const (
	// maxMessages bounds both the messages that are held back and those that are remembered as printed.
	maxMessages = 4096
	// failedTargetRetention is how long a target that is no longer tried, such as a deleted pod, is still reported.
	failedTargetRetention = 20 * time.Minute
)

// statusReporter tracks which targets (hosts, pods and containers) are being watched, and tells the user of changes.
// At first it holds its messages back, because if no target can be watched, the command's error says it all.
type statusReporter struct {
	out *console.Console
	// started is closed when the first target is being watched.
	started     chan struct{}
	markStarted func()

	mu         sync.Mutex
	targets    map[string]targetStatus
	printed    map[string]bool
	held       []string
	isPrinting bool
}

// targetStatus is the result of the latest attempt to watch a target.
type targetStatus struct {
	failure   string // It is empty while the target is being watched.
	updatedAt time.Time
}

// newStatusReporter returns a reporter that holds its messages back until startPrinting is called.
func newStatusReporter(out *console.Console) *statusReporter {
	started := make(chan struct{})
	return &statusReporter{
		out:         out,
		started:     started,
		markStarted: sync.OnceFunc(func() { close(started) }),
		targets:     map[string]targetStatus{},
		printed:     map[string]bool{},
	}
}

// setTarget records that a target is being watched, or else why it is not. It prints a message if that is a change.
func (r *statusReporter) setTarget(name string, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := targetStatus{updatedAt: time.Now()}
	if failure != nil {
		status.failure = failure.Error()
	} else {
		r.markStarted()
	}
	previous := r.targets[name]
	r.targets[name] = status
	switch {
	case status.failure == previous.failure:
	case failure != nil:
		r.printOrHold("warning: " + status.failure)
	default:
		r.printOrHold(fmt.Sprintf("Watching %s again.", cmp.Or(name, "this machine")))
	}
}

// targetsUp returns, for each target, whether it is being watched. It forgets those that failed long ago.
func (r *statusReporter) targetsUp() map[string]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	isUp := map[string]bool{}
	for name, status := range r.targets {
		if status.failure != "" && time.Since(status.updatedAt) > failedTargetRetention {
			delete(r.targets, name)
		} else {
			isUp[name] = status.failure == ""
		}
	}
	return isUp
}

// announceWorker prints a line about a new worker, unless it is only another device of a known process.
func (r *statusReporter) announceWorker(worker trace.Worker) {
	if worker.SharesProcessWith.Known() {
		return
	}
	name := worker.Role + " " + worker.Replica
	if worker.Rank.Known() {
		name += " rank " + worker.Rank.String()
	}
	words := strings.Fields(fmt.Sprintf("Found %s pid %s on %s.", name, worker.PID, worker.Host))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.printOrHold(strings.Join(words, " "))
}

// printOnce prints a message, unless the same one has been printed before.
func (r *statusReporter) printOnce(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.printed) == maxMessages {
		clear(r.printed)
	}
	if !r.printed[message] {
		r.printed[message] = true
		r.printOrHold(message)
	}
}

// printOrHold prints a message, or keeps it for startPrinting. The caller holds r.mu.
func (r *statusReporter) printOrHold(message string) {
	if r.isPrinting {
		r.out.Printf("%s", message)
	} else if len(r.held) < maxMessages {
		r.held = append(r.held, message)
	}
}

// startPrinting prints the messages that were held back, and lets later ones print at once.
func (r *statusReporter) startPrinting() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isPrinting = true
	for _, message := range r.held {
		r.printOrHold(message)
	}
	r.held = nil
}
