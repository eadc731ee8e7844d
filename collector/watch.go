package collector

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/trace"
)

const (
	watchTick = 250 * time.Millisecond
	// discoverEvery counts ticks. Discovery reads all of /proc, and greets each worker.
	discoverEvery = 12
	reattachTime  = 5 * time.Second
)

// Watch is a capture that outlives its workers, and takes up those that start later.
type Watch struct {
	Scope      Scope
	Schedule   Schedule
	DeviceOnly bool
	Sampler    *Sampler
	// Events takes the workers' events, and leads to the Sampler.
	Events Sink
	// Gone is told of each worker whose process has exited.
	Gone func(worker int32)
	// Log is given what the workers and their servers print, where that goes to a file.
	Log func(name string, text []byte)
	// Demands asks the workers that are recorded on demand to record. Each channel is closed when they have.
	Demands <-chan chan struct{}
}

// Start looks for workers once. run then goes on until its window closes, and returns when they have
// sent their last. Ending ctx hangs up on them.
func (w Watch) Start(ctx context.Context) (run func(window context.Context), err error) {
	v := &vigil{Watch: w, ctx: ctx, heirs: newSuccession(w.Scope), known: map[int]*watched{}}
	found, err := w.Scope.Discover(ctx)
	if exists := slices.ContainsFunc(
		v.heirs.commands,
		func(command []string) bool { return command != nil },
	); err != nil && !exists &&
		!w.Scope.SomePIDs {
		return nil, err
	}
	v.admit(found)
	return v.run, nil
}

type vigil struct {
	Watch
	ctx   context.Context
	heirs *succession
	known map[int]*watched
	logs  Tail
	group sync.WaitGroup
}

// watched is one process.
type watched struct {
	id     int32
	sink   *relabeller
	latest atomic.Pointer[Process]
	exit   context.CancelFunc // nil until it is being followed
	// demands is received from only while the worker waits for one. It calls each function when it has recorded.
	demands  chan func()
	onDemand atomic.Bool
	// workers keeps its ids and its count of dropped records from one burst to the next.
	workers *workerSet
}

func (v *vigil) run(window context.Context) {
	defer v.logs.Close()
	ticks := time.NewTicker(watchTick)
	defer ticks.Stop()
	for n := 1; window.Err() == nil; n++ {
		if n%discoverEvery == 0 {
			scope := v.Scope
			scope.PIDs, scope.SomePIDs = v.heirs.current(), true
			found, _ := scope.Discover(window) // there may be none for now
			v.admit(found)
		}
		v.logs.Poll(v.Log)
		v.tend(window)
		select {
		case <-ticks.C:
		case done := <-v.Demands:
			v.demand(done)
		case <-window.Done():
		}
	}
	v.group.Wait()
	v.logs.Poll(v.Log)
}

// demand makes the workers that wait for it record, and closes done when they all have.
func (v *vigil) demand(done chan struct{}) {
	var recording sync.WaitGroup
	for _, w := range v.known {
		if !w.onDemand.Load() {
			continue
		}
		recording.Go(func() {
			recorded := make(chan struct{})
			select {
			case w.demands <- func() { close(recorded) }:
				<-recorded
			case <-time.After(time.Second): // It has exited, or is recording already.
			}
		})
	}
	go func() {
		recording.Wait()
		close(done)
	}()
}

func (v *vigil) admit(found []Process) {
	found = slices.DeleteFunc(found, func(p Process) bool { return !p.Worker.PID.Known() })
	changed := false
	for i := range found {
		p := &found[i]
		w, seen := v.known[p.pid()]
		if !seen {
			w, changed = &watched{id: v.Events.NewWorkerID(), demands: make(chan func())}, true
			v.known[p.pid()] = w
			v.followOutput(p.pid())
		}
		p.Worker.ID = w.id
		if !seen {
			w.sink = newRelabeller(v.Events, p.Worker)
		} else if p.Obstacle == "" { // one that does not answer tells less
			w.sink.relabel(p.Worker)
		}
		if v.Schedule.IsOnDemand(p.Worker) {
			w.onDemand.Store(true) // It stays so, even if the worker stops answering.
		}
		w.latest.Store(p)
	}
	if changed {
		v.Sampler.SampleEnginesOf(found)
	}
}

func (v *vigil) followOutput(pid int) {
	for _, writer := range []int{pid, serverOf(pid).pid} {
		for _, stream := range []int{1, 2} {
			link := fmt.Sprintf("/proc/%d/fd/%d", writer, stream)
			if name, err := os.Readlink(link); err == nil {
				_ = v.logs.Follow(name, link, false) // one that we may not read is simply not watched
			}
		}
	}
}

// tend begins to follow new processes, and lets go of those that have exited.
func (v *vigil) tend(window context.Context) {
	for pid, w := range v.known {
		if w.exit == nil {
			var alive context.Context
			alive, w.exit = context.WithCancel(window)
			v.group.Go(func() { v.follow(window, alive, w) })
		}
		if commandLine(pid) == nil { // as a zombie's is
			w.exit()
			delete(v.known, pid)
		}
	}
}

func (v *vigil) follow(window, alive context.Context, w *watched) {
	lost := false
	for alive.Err() == nil {
		process := *w.latest.Load()
		if w.onDemand.Load() {
			select {
			case recorded := <-w.demands:
				lost = v.record(alive, w, *w.latest.Load(), DemandTime)
				recorded()
			case <-alive.Done():
			}
			continue
		}
		on, left := v.Schedule.next(time.Now())
		if on {
			burst, end := context.WithTimeout(alive, left)
			lost, left = v.record(burst, w, process, left), 0
			if burst.Err() == nil {
				left = reattachTime
			}
			end()
		}
		select {
		case <-time.After(left):
		case <-alive.Done():
		}
	}
	if window.Err() != nil {
		return
	}
	if !lost {
		v.warnOfLoss(w, "it exited")
	}
	ids := []int32{w.id}
	if w.workers != nil {
		ids = slices.AppendSeq(ids, maps.Values(w.workers.others))
	}
	for _, id := range ids {
		v.Sampler.release(id)
		v.Gone(id)
	}
}

// record records a worker until burst ends, or for the length, which counts from when the worker has begun.
func (v *vigil) record(burst context.Context, w *watched, process Process, length time.Duration) (lost bool) {
	stream, err := Attach(burst, process, v.DeviceOnly)
	if err != nil {
		if burst.Err() == nil && commandLine(process.pid()) != nil {
			v.Events.Warn(
				trace.Warning{ID: "worker-not-recorded", Message: fmt.Sprintf("cannot record %s: %v", process, err)},
			)
		}
		return false
	}
	defer stream.Close()
	defer context.AfterFunc(v.ctx, func() { _ = stream.Close() })()
	burst, end := context.WithTimeout(burst, length)
	defer end()
	defer context.AfterFunc(burst, stream.Stop)()
	if w.workers == nil {
		w.workers = newWorkerSet(&stream.process, w.id, w.sink)
	}
	err = stream.run(w.workers)
	if err != nil {
		v.warnOfLoss(w, err.Error())
	}
	return err != nil
}

func (v *vigil) warnOfLoss(w *watched, why string) {
	const advice = "Its own log, or the kernel's if it ran out of memory, should say why."
	v.Events.Warn(
		trace.Warning{ID: "worker-lost", Message: fmt.Sprintf("lost %s: %s", w.latest.Load(), why), Advice: advice},
	)
}
