package rpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/hostlist"
	"github.com/kernelight/kernelight/rpc/internal/hop"
	"github.com/kernelight/kernelight/trace"
)

const (
	// watchDuration is the duration in a watch's ticket, which must have one. It is never reached.
	watchDuration = 10 * 365 * 24 * time.Hour
	// A target that fails is tried again after minRetryDelay. The delay then doubles up to maxRetryDelay.
	minRetryDelay = 2 * time.Second
	maxRetryDelay = time.Minute
	// refusedLoginRetryDelay is much longer, because logins that keep failing could lock the account.
	refusedLoginRetryDelay = 15 * time.Minute
	// logDrainTime is how long a container's log is still followed after its agent has gone, to get its last lines.
	logDrainTime = time.Second
)

// Watcher receives what Watch records. It must be safe for concurrent use, and must copy what it keeps.
type Watcher interface {
	SetWorker(trace.Worker)
	Write(*trace.Batch) error
	Warn(trace.Warning)
	// Gone says that a worker has exited, or can no longer be reached.
	Gone(worker int32)
	// Log is given a log as it grows, in pieces that need not end with a line.
	Log(name string, text []byte)
	// SetPlace says that a target (a host, pod or container) is being watched or, with a failure, why it is not.
	SetPlace(name string, failure error)
}

// Watch records until ctx ends. It attaches to new workers, and reconnects to the targets that it loses.
// It fails if no target can be watched at the first attempt, or if the watcher cannot write.
// It ignores the options Duration, Engine, Inject and Progress.
func Watch(
	ctx context.Context,
	where Where,
	connect ConnectOptions,
	options RecordOptions,
	schedule collector.Schedule,
	watcher Watcher,
) error {
	plan, err := where.plan()
	if err != nil {
		return err
	}
	options.Duration = watchDuration
	options.Engine = nil
	options.Inject = false
	loop := &reconnectLoop{watcher: watcher, where: where, connect: connect, options: options, schedule: schedule}
	loop.ctx, loop.abort = context.WithCancelCause(ctx)
	defer loop.abort(nil)
	loop.hosts = plan.HostsOrLocal()
	if !where.IsLocal() {
		loop.connector = hop.NewConnector(connect.applyTo(plan))
		defer loop.connector.Close()
	}
	loop.run()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(loop.ctx)
}

// reconnectLoop keeps every target of a Watch connected and recording.
type reconnectLoop struct {
	watcher  Watcher
	where    Where
	connect  ConnectOptions
	options  RecordOptions
	schedule collector.Schedule
	hosts    []hostlist.Host
	// connector is nil if the only target is this machine.
	connector *hop.Connector
	ctx       context.Context
	abort     context.CancelCauseFunc

	// All the targets' recordings share these.
	nextWorkerID atomic.Int32
	metricsOwner atomic.Pointer[receiver]
	adjustMu     sync.Mutex

	// firstAttempts counts the hosts whose targets have not all begun or failed once.
	firstAttempts sync.WaitGroup
	mu            sync.Mutex
	anyBegun      bool
	// earlyFailures holds the failures that came before any target had begun to record.
	earlyFailures []error
}

// run watches every host until the loop's context ends. It ends that context itself if every first attempt fails.
func (l *reconnectLoop) run() {
	var group sync.WaitGroup
	l.firstAttempts.Add(len(l.hosts))
	for _, host := range l.hosts {
		group.Go(func() { l.watchHost(host) })
	}
	l.firstAttempts.Wait()
	l.mu.Lock()
	if !l.anyBegun {
		l.abort(errors.Join(l.earlyFailures...))
	}
	l.mu.Unlock()
	l.handOverTerminal()
	group.Wait()
}

// handOverTerminal stops asking questions at the terminal and tells the caller so, if the caller wants the terminal.
func (l *reconnectLoop) handOverTerminal() {
	if l.connect.OnTerminalFree == nil {
		return
	}
	if l.connector != nil {
		l.connector.ReleaseTerminal(l.ctx)
	}
	if l.ctx.Err() == nil {
		l.connect.OnTerminalFree()
	}
}

// connectHost returns a link to each target behind the host, except for those that are already being watched.
func (l *reconnectLoop) connectHost(host hostlist.Host, isWatched func(name string) bool) []Link {
	if l.connector == nil {
		client, err := dialLocal(l.connect)
		if err != nil {
			return []Link{{Checks: []collector.Check{agentFailure(err)}}}
		}
		return []Link{{Client: client}}
	}
	connections := l.connector.ConnectHost(l.ctx, host, isWatched)
	targetCount := max(len(l.hosts)*len(connections), l.minTargetCount())
	var links []Link
	for _, connection := range connections {
		links = append(links, newLink(connection, targetCount, l.connect))
	}
	return links
}

// minTargetCount returns 2 if a host may have several targets, and otherwise 1. Workers are labelled with their target
// only when there are several, and that label must not depend on how many targets one attempt happens to find.
func (l *reconnectLoop) minTargetCount() int {
	if l.where.inKubernetes() || l.where.SlurmJob != "" || len(l.where.Containers) > 1 {
		return 2
	}
	return 1
}

// watchHost records the targets behind one host, and connects again whenever one of them is lost.
func (l *reconnectLoop) watchHost(host hostlist.Host) {
	var watched sync.Map // Its keys are the names of the targets that are being recorded.
	isWatched := func(name string) bool {
		_, found := watched.Load(name)
		return found
	}
	var recordings sync.WaitGroup
	var leftovers []*os.Process
	lost := make(chan struct{}, 1)
	delay := minRetryDelay
	for isFirst := true; l.ctx.Err() == nil; isFirst = false {
		links := l.connectHost(host, isWatched)
		var starting sync.WaitGroup
		for _, link := range links {
			// Other links may share these processes, so they must outlive this link.
			leftovers = append(leftovers, link.leftovers...)
			link.leftovers = nil
			watched.Store(link.Name, true)
			starting.Add(1)
			recordings.Go(func() {
				l.watchTarget(link, isFirst, sync.OnceFunc(starting.Done))
				watched.Delete(link.Name)
				select {
				case lost <- struct{}{}:
				default:
				}
			})
		}
		starting.Wait()
		if isFirst {
			l.firstAttempts.Done()
		}
		if slices.ContainsFunc(links, func(link Link) bool { return link.loginRefused }) {
			delay = refusedLoginRetryDelay
		}
		delay = l.waitToReconnect(lost, delay)
	}
	recordings.Wait()
	hop.KillAll(leftovers)
}

// waitToReconnect waits until a target is lost, or it is time to look for new pods, and then waits for the delay.
// It returns the delay for the next time.
func (l *reconnectLoop) waitToReconnect(lost <-chan struct{}, delay time.Duration) time.Duration {
	began := time.Now()
	var lookForNewPods <-chan time.Time
	if l.where.Selector != "" {
		lookForNewPods = time.After(maxRetryDelay)
	}
	select {
	case <-lost:
	case <-lookForNewPods:
	case <-l.ctx.Done():
	}
	if time.Since(began) >= maxRetryDelay { // The links were healthy for a while, so the backoff starts again.
		delay = minRetryDelay
	}
	sleep(l.ctx, delay)
	return min(2*delay, maxRetryDelay)
}

// watchTarget records one target and follows its log, for as long as its link lasts.
// It calls begunOrFailed when recording has begun, and again when it returns.
func (l *reconnectLoop) watchTarget(link Link, isFirstAttempt bool, begunOrFailed func()) {
	defer begunOrFailed()
	defer Cluster{link}.Close()
	r := l.newRecording()
	if !isFirstAttempt && link.Client != nil && link.Client.target.Container != "" {
		r.PIDs = nil // The container may have restarted, and its workers would have new pids.
	}
	following, stopFollowing := context.WithCancel(l.ctx)
	defer stopFollowing()
	var follower sync.WaitGroup
	onFirstBatch := sync.OnceFunc(func() {
		l.reportTarget(link.Name, nil)
		follower.Go(func() { l.followLog(following, link) })
		begunOrFailed()
	})
	r.Progress = func(Progress) { onFirstBatch() }
	_, err := r.run(l.ctx, Cluster{link})
	for _, worker := range r.receivers[0].workers {
		l.watcher.Gone(worker.ID)
	}
	if errors.Is(err, trace.ErrWrite) {
		l.abort(err)
	} else if l.ctx.Err() == nil {
		l.reportTarget(link.Name, cmp.Or(err, errors.New("its capture has ended")))
	}
	defer time.AfterFunc(logDrainTime, stopFollowing).Stop()
	follower.Wait()
}

// newRecording returns a recording of one target into the watcher. No two recordings call Adjust at once.
func (l *reconnectLoop) newRecording() *recording {
	r := &recording{
		RecordOptions: l.options,
		writer:        l.watcher,
		watcher:       l.watcher,
		schedule:      &l.schedule,
		nextWorkerID:  &l.nextWorkerID,
		metricsOwner:  &l.metricsOwner,
	}
	if r.Adjust != nil {
		r.Adjust = func(worker *trace.Worker) {
			l.adjustMu.Lock()
			defer l.adjustMu.Unlock()
			l.options.Adjust(worker)
		}
	}
	return r
}

// reportTarget tells the watcher that a target has begun to record or, with a failure, that it is not recording.
func (l *reconnectLoop) reportTarget(name string, failure error) {
	l.mu.Lock()
	l.anyBegun = l.anyBegun || failure == nil
	if !l.anyBegun {
		l.earlyFailures = append(l.earlyFailures, failure)
	}
	l.mu.Unlock()
	l.watcher.SetPlace(name, failure)
}

// followLog passes a container's log to the watcher until ctx ends, and reconnects whenever the log's stream ends.
func (l *reconnectLoop) followLog(ctx context.Context, link Link) {
	if link.followLog == nil || l.options.SkipContainerLogs {
		return
	}
	for delay := minRetryDelay; ctx.Err() == nil; delay = min(2*delay, maxRetryDelay) {
		began := time.Now()
		ended := newLink(link.followLog(ctx, l.copyLog), 1, ConnectOptions{})
		hop.KillAll(ended.leftovers)
		if err := ended.logError(); err != nil && ctx.Err() == nil {
			l.watcher.Warn(trace.Warning{ID: logNotFollowed, Message: "its log is not watched: " + err.Error()})
		}
		if ended.loginRefused {
			delay = refusedLoginRetryDelay
		} else if time.Since(began) >= maxRetryDelay { // A healthy stream also ends, as when the kubelet rotates it.
			delay = minRetryDelay
		}
		sleep(ctx, delay)
	}
}

// copyLog passes a log to the watcher piece by piece, until it ends.
func (l *reconnectLoop) copyLog(name string, log io.Reader) error {
	piece := make([]byte, 64<<10)
	for {
		n, err := log.Read(piece)
		l.watcher.Log(name, piece[:n])
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
