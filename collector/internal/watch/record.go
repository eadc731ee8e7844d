package watch

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector/internal/attach"
	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// reattachDelay is the wait before a worker whose recording failed is tried again.
const reattachDelay = 5 * time.Second

// watchedProcess is the state that the watcher's main loop shares with one process's recording loop.
type watchedProcess struct {
	id          int32
	sink        *relabeller
	description atomic.Pointer[discovery.Process] // from the latest discovery
	// markExited ends the recording loop. It is nil until that loop has started.
	markExited context.CancelFunc

	onDemand atomic.Bool
	// demands is received from only while the loop waits for one. The loop closes each channel once it has recorded.
	demands chan chan struct{}

	// workers keeps the process's worker ids, and its count of dropped records, from one recording to the next.
	workers *attach.WorkerSet
}

// recordUntilExit records a process on demand or by the schedule, until alive ends. If that is because the
// process has exited, and not because the window has ended, it reports the exit.
func (w *Watcher) recordUntilExit(window, alive context.Context, p *watchedProcess) {
	lossReported := false
	for alive.Err() == nil {
		if p.onDemand.Load() {
			select {
			case recorded := <-p.demands:
				lossReported = w.record(alive, p, w.options.DemandLength)
				close(recorded)
			case <-alive.Done():
			}
			continue
		}
		shouldRecord, remaining := w.options.Schedule(time.Now())
		pause := remaining
		if shouldRecord {
			burst, endBurst := context.WithTimeout(alive, remaining)
			lossReported = w.record(burst, p, remaining)
			pause = 0
			if endedEarly := burst.Err() == nil; endedEarly {
				pause = reattachDelay
			}
			endBurst()
		}
		select {
		case <-time.After(pause):
		case <-alive.Done():
		}
	}
	if window.Err() == nil {
		w.reportExit(p, lossReported)
	}
}

// reportExit warns that a process has exited, unless its loss has been reported, and retires each of its workers.
func (w *Watcher) reportExit(p *watchedProcess, lossReported bool) {
	if !lossReported {
		w.warnOfLoss(p, "it exited")
	}
	ids := []int32{p.id}
	if p.workers != nil {
		ids = p.workers.IDs()
	}
	for _, id := range ids {
		w.options.Sampler.ReleaseGPU(id)
		w.options.OnExit(id)
	}
}

// record records a process once, until ctx ends or for the length, which counts from when the worker has begun.
// It returns true if the worker was lost meanwhile, which it has then reported.
func (w *Watcher) record(ctx context.Context, p *watchedProcess, length time.Duration) (lost bool) {
	process := *p.description.Load()
	stream, err := attach.Start(ctx, process, w.options.DeviceOnly)
	if err != nil {
		if ctx.Err() == nil && proc.IsAlive(process.PID()) {
			message := fmt.Sprintf("cannot record %s: %v", process, err)
			w.options.Sink.Warn(trace.Warning{ID: finding.WorkerNotRecorded, Message: message})
		}
		return false
	}
	defer stream.Close()
	cancelHangUp := context.AfterFunc(w.ctx, func() { _ = stream.Close() })
	defer cancelHangUp()
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	cancelStop := context.AfterFunc(ctx, stream.Stop)
	defer cancelStop()

	if p.workers == nil {
		p.workers = stream.NewWorkerSet(p.id, p.sink)
	}
	if err := stream.Run(p.workers); err != nil {
		w.warnOfLoss(p, err.Error())
		return true
	}
	return false
}

// warnOfLoss stores a worker-lost warning with the given reason.
func (w *Watcher) warnOfLoss(p *watchedProcess, reason string) {
	w.options.Sink.Warn(trace.Warning{
		ID:      finding.WorkerLost,
		Message: fmt.Sprintf("lost %s: %s", p.description.Load(), reason),
		Advice:  "Its own log, or the kernel's if it ran out of memory, should say why.",
	})
}
