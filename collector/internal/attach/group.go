package attach

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/testhook"
	"github.com/kernelight/kernelight/trace"
)

// InterruptedStopTimeout is how long a worker may stay silent after the user's interrupt. The probe may wait a
// second for kernels that are still running, and a command must end within 2 s of a signal.
var InterruptedStopTimeout = testhook.Duration("LAB_INTERRUPTED_STOP_TIMEOUT", 1200*time.Millisecond)

// Group is a running capture of several processes.
type Group struct {
	// Processes holds those that are being recorded, each with its worker id.
	Processes []discovery.Process

	streams []*Stream // one for each of Processes
	sink    sink.Sink
}

// StartAll begins to record the processes, all at once, and declares them to the sink. It warns of each that
// cannot be recorded, and fails if none can. If it succeeds, the caller must call Run.
func StartAll(ctx context.Context, processes []discovery.Process, deviceOnly bool, out sink.Sink) (*Group, error) {
	streams := make([]*Stream, len(processes))
	errs := make([]error, len(processes))
	var starting sync.WaitGroup
	for i, process := range processes {
		starting.Go(func() { streams[i], errs[i] = Start(ctx, process, deviceOnly) })
	}
	starting.Wait()

	g := &Group{sink: out}
	failedByReason := map[string][]string{} // The ranks of an engine tend to share a reason.
	for i, process := range processes {
		if errs[i] != nil {
			reason := errs[i].Error()
			failedByReason[reason] = append(failedByReason[reason], process.String())
			continue
		}
		process.Worker.ID = out.NewWorkerID()
		out.SetWorker(process.Worker)
		g.Processes = append(g.Processes, process)
		g.streams = append(g.streams, streams[i])
	}
	var failures []string
	for _, reason := range slices.Sorted(maps.Keys(failedByReason)) {
		message := "cannot record " + strings.Join(failedByReason[reason], ", ") + ": " + reason
		failures = append(failures, message)
		out.Warn(trace.Warning{ID: finding.WorkerNotRecorded, Message: message})
	}
	if len(g.streams) == 0 {
		return nil, errors.New(strings.Join(failures, "; "))
	}
	return g, nil
}

// Run passes on the processes' events until the window has ended and they have sent their last. If interrupted
// ends, it waits only briefly for those. If ctx ends, it hangs up. A process that is lost gives a warning.
func (g *Group) Run(ctx, interrupted, window context.Context) {
	began := time.Now()
	var running sync.WaitGroup
	for i, stream := range g.streams {
		process := g.Processes[i]
		running.Go(func() {
			defer stream.Close()
			cancelHangUp := context.AfterFunc(ctx, func() { _ = stream.Close() })
			defer cancelHangUp()
			cancelHurry := context.AfterFunc(interrupted, func() { stream.StopWithin(InterruptedStopTimeout) })
			defer cancelHurry()
			cancelStop := context.AfterFunc(window, stream.Stop)
			defer cancelStop()

			if err := stream.Run(stream.NewWorkerSet(process.Worker.ID, g.sink)); err != nil {
				g.sink.Warn(trace.Warning{
					ID: finding.WorkerLost,
					Message: fmt.Sprintf("lost %s %.1f s into the capture: %v; kept what it had sent",
						process, time.Since(began).Seconds(), err),
					Advice: "The worker's own log, or the kernel's if it ran out of memory, should say why.",
				})
			}
		})
	}
	running.Wait()
}
