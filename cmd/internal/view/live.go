package view

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
	"github.com/kernelight/kernelight/tui"
)

const (
	// maxLiveEvents bounds a live view's disk and the time that each refresh takes, however busy the workers are.
	maxLiveEvents = 10_000_000
	// expiryInterval is how often old events are deleted while the browser is paused and takes no snapshots.
	expiryInterval = 2 * time.Second
	// failedTargetRetention is how long a target that is no longer tried, such as a deleted pod, is still reported.
	// It outlasts the 15 minutes after which a refused login is tried again.
	failedTargetRetention = 20 * time.Minute
	// noExpiry is an age that no recording reaches.
	noExpiry = 10 * 365 * 24 * time.Hour
)

// Live records running workers, and follows them in the browser until the user leaves. Like watch, it takes up workers
// that start or restart later. It leaves nothing on disk.
func Live(ctx context.Context, recording capture.Options, options Options, out *console.Console) error {
	if err := CheckTerminal("kernelight attach, and then kernelight analyze"); err != nil {
		return err
	}
	recording.Collectives = options.Collectives
	recording.Route.Interrupt = ctx // Only the end of ctx counts as an interrupt, and not the end of the recording.
	recording.SkipContainerLogs = true
	// The browser must not start while ssh or sudo may ask a question, because both would read the same keys.
	terminalFree := make(chan struct{})
	recording.Route.OnTerminalFree = func() { close(terminalFree) }
	feed, err := newLiveFeed(options.Keep)
	if err != nil {
		return err
	}
	defer feed.recent.Close()

	var background sync.WaitGroup
	defer background.Wait()
	recordingCtx, stopRecording := context.WithCancel(ctx)
	defer stopRecording()
	background.Go(func() {
		err := capture.Watch(recordingCtx, recording, collector.Schedule{Always: true}, feed, out)
		feed.end(cmp.Or(err, ctx.Err(), errors.New("its time is up")))
	})
	background.Go(feed.expireUntilEnd)
	select {
	case <-terminalFree:
	case <-feed.ended.Done():
		return feed.Err()
	}
	for _, message := range feed.targetFailures() {
		out.Printf("warning: %s", message)
	}
	if recording.Duration > 0 {
		timer := time.AfterFunc(recording.Duration, stopRecording)
		defer timer.Stop()
	}
	return options.browse(ctx, out, tui.Options{Live: feed})
}

// liveFeed connects a recording to the browser through a rolling trace. It implements rpc.Watcher and tui.Feed.
//
// While no worker is running, nothing is added and nothing expires. So the last moments of an engine that has crashed
// stay on the screen until another worker starts.
type liveFeed struct {
	recent *trace.Rolling
	keep   time.Duration
	// ended is cancelled, with the reason, when the recording has ended.
	ended       context.Context
	cancelEnded context.CancelCauseFunc

	mu sync.Mutex
	// running holds the IDs of the workers that are processes and have not exited.
	running map[int32]bool
	// failures holds, by name, the targets that are not being recorded.
	failures map[string]targetFailure
}

// targetFailure is the latest failed attempt to record a host, pod or container.
type targetFailure struct {
	message string
	at      time.Time
}

// newLiveFeed returns a feed that keeps events for the given time. The caller closes its rolling trace.
func newLiveFeed(keep time.Duration) (*liveFeed, error) {
	recent, err := trace.NewRolling(trace.RollingOptions{
		MaxAge:          keep,
		MaxEvents:       maxLiveEvents,
		LastingWarnings: []string{counter.MissingID},
	})
	if err != nil {
		return nil, err
	}
	f := &liveFeed{recent: recent, keep: keep, running: map[int32]bool{}, failures: map[string]targetFailure{}}
	f.ended, f.cancelEnded = context.WithCancelCause(context.Background())
	return f, nil
}

// SetWorker adds or updates a worker. A new process makes old events expire again.
func (f *liveFeed) SetWorker(worker trace.Worker) {
	f.mu.Lock()
	defer f.mu.Unlock()
	isNew := f.recent.SetWorker(worker)
	if isNew && worker.Role != trace.HostRole {
		f.running[worker.ID] = true
		f.recent.SetMaxAge(f.keep)
	}
}

// Gone records that a worker has exited or cannot be reached. If it was the last, events stop expiring.
func (f *liveFeed) Gone(worker int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recent.MarkExited(worker)
	delete(f.running, worker)
	if len(f.running) == 0 {
		f.recent.SetMaxAge(noExpiry)
	}
}

// HasWorkers reports whether any worker is running.
func (f *liveFeed) HasWorkers() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.running) > 0
}

// Write adds a batch's events. While no worker is running it drops them, because they are only the hosts' counters.
func (f *liveFeed) Write(batch *trace.Batch) error {
	if !f.HasWorkers() {
		return nil
	}
	return f.recent.Write(batch)
}

// Warn stores a warning, which the browser shows among the findings.
func (f *liveFeed) Warn(warning trace.Warning) {
	if warning.ID != rpc.HostNotRecorded { // SetPlace gets the same failure, and Snapshot warns of it.
		f.recent.Warn(warning)
	}
}

// Log ignores the workers' logs. The browser reads only those that --logs names.
func (f *liveFeed) Log(string, []byte) {}

// SetPlace records that a host, pod or container is being recorded, or else why it is not.
func (f *liveFeed) SetPlace(name string, failure error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if failure == nil {
		delete(f.failures, name)
		return
	}
	f.failures[name] = targetFailure{message: failure.Error(), at: time.Now()}
}

// targetFailures returns a sorted message for each target that is not being recorded.
// It forgets those that failed long ago.
func (f *liveFeed) targetFailures() (messages []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, failure := range f.failures {
		if time.Since(failure.at) > failedTargetRetention {
			delete(f.failures, name)
			continue
		}
		messages = append(messages, failure.message)
	}
	slices.Sort(messages)
	return messages
}

// Snapshot returns a reader of the events that are kept now. It renews the warning about each target that is not being
// recorded, which would otherwise expire between two attempts to connect.
func (f *liveFeed) Snapshot() *trace.Reader {
	for _, message := range f.targetFailures() {
		f.recent.Warn(trace.Warning{
			ID:      rpc.HostNotRecorded,
			Message: message,
			Advice:  "`kernelight doctor`, with the same flags, tries each step.",
		})
	}
	return f.recent.Snapshot()
}

// Err returns nil until the recording has ended, and then the reason.
func (f *liveFeed) Err() error { return context.Cause(f.ended) }

// end records why the recording has ended, and keeps its last events from expiring.
func (f *liveFeed) end(reason error) {
	f.recent.SetMaxAge(noExpiry)
	f.cancelEnded(reason)
}

// expireUntilEnd deletes old events at intervals, until the recording ends.
func (f *liveFeed) expireUntilEnd() {
	for {
		select {
		case <-time.After(expiryInterval):
			_ = f.Snapshot().Close() // Closing a snapshot cannot fail.
		case <-f.ended.Done():
			return
		}
	}
}
