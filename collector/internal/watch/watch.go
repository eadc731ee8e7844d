// Package watch runs a capture that outlives its workers. It finds workers that start or restart later,
// records each by a schedule or on demand, and follows what they print.
package watch

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/logtail"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/trace"
)

const (
	// pollInterval is how often logs are read, and exits are noticed.
	pollInterval = 250 * time.Millisecond
	// Discovery runs less often, because it reads all of /proc and greets each worker.
	pollsPerDiscovery = 12
	// demandTimeout is how long a worker has to accept a demand. One that does not has exited, or is recording.
	demandTimeout = time.Second
)

// Options configures a Watcher.
type Options struct {
	Scope      discovery.Scope
	DeviceOnly bool
	Sampler    *sampling.Sampler
	// Sink takes the workers' events, and must lead to the Sampler.
	Sink sink.Sink

	// IsOnDemand reports whether a worker is recorded only on demand, for DemandLength each time.
	IsOnDemand   func(trace.Worker) bool
	DemandLength time.Duration
	// Schedule says whether the other workers are recorded at a moment, and for how long that stays so.
	Schedule func(time.Time) (record bool, remaining time.Duration)

	// Demands, OnExit and OnLog are those of collector.WatchOptions.
	Demands <-chan chan struct{}
	OnExit  func(worker int32)
	OnLog   func(name string, text []byte)
}

// Watcher keeps track of the worker processes in a scope.
type Watcher struct {
	options   Options
	ctx       context.Context // When it ends, the watcher hangs up on the workers.
	restarts  *restartTracker
	processes map[int]*watchedProcess // by pid
	logs      logtail.Tail
	recorders sync.WaitGroup
}

// New looks for workers once, and returns a watcher for Run. It fails if none of the scope's pids exists.
// It accepts a pid that has no worker yet, because a server may still be loading its model.
func New(ctx context.Context, options Options) (*Watcher, error) {
	w := &Watcher{
		options:   options,
		ctx:       ctx,
		restarts:  newRestartTracker(options.Scope),
		processes: map[int]*watchedProcess{},
	}
	processes, err := options.Scope.Discover(ctx)
	if err != nil && !w.restarts.anyExisted() && !options.Scope.SomePIDs {
		return nil, err
	}
	w.update(processes)
	return w, nil
}

// Run records until the window ends, and returns once the workers have sent their last events.
func (w *Watcher) Run(window context.Context) {
	defer w.logs.Close()
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for poll := 1; window.Err() == nil; poll++ {
		if poll%pollsPerDiscovery == 0 {
			scope := w.options.Scope
			scope.PIDs = w.restarts.currentPIDs()
			scope.SomePIDs = true
			processes, _ := scope.Discover(window) // There may be none for now.
			w.update(processes)
		}
		w.logs.Poll(w.options.OnLog)
		w.startAndStopRecorders(window)
		select {
		case <-ticker.C:
		case done := <-w.options.Demands:
			w.recordOnDemand(done)
		case <-window.Done():
		}
	}
	w.recorders.Wait()
	w.logs.Poll(w.options.OnLog)
}

// recordOnDemand makes every on-demand worker record once. It returns at once, and closes done when they all have.
func (w *Watcher) recordOnDemand(done chan struct{}) {
	var recordings sync.WaitGroup
	for _, p := range w.processes {
		if !p.onDemand.Load() {
			continue
		}
		recordings.Go(func() {
			recorded := make(chan struct{})
			select {
			case p.demands <- recorded:
				<-recorded
			case <-time.After(demandTimeout):
			}
		})
	}
	go func() {
		recordings.Wait()
		close(done)
	}()
}

// update takes the result of a discovery. It adds the processes that are new, and refreshes the others' descriptions.
func (w *Watcher) update(processes []discovery.Process) {
	processes = slices.DeleteFunc(processes, func(p discovery.Process) bool { return !p.Worker.PID.Known() })
	anyNew := false
	for i := range processes {
		description := &processes[i]
		p, isKnown := w.processes[description.PID()]
		if isKnown {
			description.Worker.ID = p.id
			if description.Obstacle == "" { // A worker that does not answer tells less than we know already.
				p.sink.relabel(description.Worker)
			}
		} else {
			anyNew = true
			p = w.add(description)
		}
		if w.options.IsOnDemand(description.Worker) {
			p.onDemand.Store(true) // It stays so, even if the worker stops answering.
		}
		p.description.Store(description)
	}
	if anyNew {
		w.options.Sampler.AddEnginesOf(processes)
	}
}

// add gives a new process a worker id, declares it to the sink, and begins to follow its output.
func (w *Watcher) add(description *discovery.Process) *watchedProcess {
	description.Worker.ID = w.options.Sink.NewWorkerID()
	p := &watchedProcess{
		id:      description.Worker.ID,
		sink:    newRelabeller(w.options.Sink, description.Worker),
		demands: make(chan chan struct{}),
	}
	w.processes[description.PID()] = p
	w.followOutput(description.PID())
	w.followOutput(launcher.ServerOf(description.PID()).PID)
	return p
}

// followOutput follows a process's standard output and standard error, where they go to files that we may read.
func (w *Watcher) followOutput(pid int) {
	for _, descriptor := range []int{1, 2} {
		link := proc.Path(pid, fmt.Sprint("fd/", descriptor))
		if name, err := os.Readlink(link); err == nil {
			_ = w.logs.Follow(name, link, false)
		}
	}
}

// startAndStopRecorders starts a recording loop for each new process, and ends the loop of each that has exited.
func (w *Watcher) startAndStopRecorders(window context.Context) {
	for pid, p := range w.processes {
		if p.markExited == nil {
			var alive context.Context
			alive, p.markExited = context.WithCancel(window)
			w.recorders.Go(func() { w.recordUntilExit(window, alive, p) })
		}
		if !proc.IsAlive(pid) {
			p.markExited()
			delete(w.processes, pid)
		}
	}
}
