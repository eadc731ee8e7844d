// Package profiler records a vLLM or SGLang server through the engine's built-in PyTorch profiler. It posts to
// /start_profile and /stop_profile, waits for each rank's file, and imports the files into the capture.
//
// It must never harm the engine. So it stops every profile that it has started, exactly once, and no other.
package profiler

import (
	"context"
	"time"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/internal/engines"
)

// Profile is a capture that an engine's built-in profiler is taking.
type Profile struct {
	client client
	timing timing
	engine string // engines.VLLM or engines.SGLang

	// launcher is the engine's top process, if that is on this machine.
	launcher launcher.Launcher
	// workers holds the processes on this machine that may be the engine's ranks.
	workers []discovery.Process
	// serverReportsGPU is set if the server's settings name a device other than the CPU.
	serverReportsGPU bool

	directory profileDirectory
	// ownsDirectory is set if the directory was made for this profile alone, and so is removed afterwards.
	ownsDirectory bool

	runningMarker runningMarker
	unlock        func()
	stepLimit     int // 0 for none
	vllmSteps     stepCounter
	began         time.Time
}

// Launcher returns the engine's top process, or the zero value if that is not on this machine.
func (p *Profile) Launcher() launcher.Launcher { return p.launcher }

// Run stops the profiler when the window ends or a limit is reached, whatever else has happened, and calls onEnd
// at that moment. Unless ctx has ended, it then passes each rank's events to the sink.
func (p *Profile) Run(ctx, window context.Context, out sink.Sink, onEnd func()) error {
	defer p.release()
	stoppedItself := p.waitForEnd(window)
	out.SetStatus("Waiting for the engine to export its profile")
	onEnd()
	export := export{Profile: p, sink: out, profileLength: time.Since(p.began), exportBegan: time.Now()}
	if stoppedItself { // When the export began is then not known.
		export.exportBegan = p.began
	}
	// SGLang logs a traceback at a stop that it does not need. But its data-parallel replicas each count their
	// own steps, so others may still be recording.
	if !stoppedItself || p.directory.hasDataParallelFile() {
		export.stopErr = p.stop(ctx)
	}
	if err := export.collect(ctx); err != nil {
		_ = p.stop(ctx) // This sends nothing if a stop has reached the engine already.
		return err
	}
	p.runningMarker.claim()
	return nil
}

// release closes the connection to the engine, and gives up the lock on its profiler.
func (p *Profile) release() {
	p.client.http.CloseIdleConnections()
	p.unlock()
}

// waitForEnd returns when the window ends, or a limit on time or steps is reached. It reports whether SGLang
// has reached its step limit, and so has begun to export without being asked.
func (p *Profile) waitForEnd(window context.Context) (stoppedItself bool) {
	if limit := p.client.TimeLimit(); limit > 0 {
		var cancel context.CancelFunc
		window, cancel = context.WithTimeout(window, limit)
		defer cancel()
	}
	if p.engine == engines.VLLM {
		p.vllmSteps.waitFor(window, p.stepLimit, p.timing.stepPoll)
		return false
	}
	for window.Err() == nil {
		select {
		case <-window.Done():
		case <-time.After(p.timing.filePoll):
		}
		if p.stepLimit > 0 && len(p.directory.newFiles()) > 0 {
			return true
		}
	}
	return false
}

// Stop ends a profile that Start began on this machine, perhaps in another process, and waits for its export.
// It does nothing if that profile has been stopped already.
func Stop(ctx context.Context, options Options) error {
	key := engineKey(options, options.findLauncher())
	p := Profile{client: newClient(options), timing: defaultTiming, runningMarker: newRunningMarker(key)}
	return p.stop(ctx)
}

// stop posts to /stop_profile, unless someone else has. It retries a request that may have been lost, and if
// all are lost it leaves the running marker for the next capture.
func (p *Profile) stop(ctx context.Context) error {
	const maxRetries = 3
	const timeToSend = 2 * time.Second // The request must go out even when nobody is left to wait for the answer.
	if !p.runningMarker.claim() {
		return nil
	}
	ctx, cancel := withGracePeriod(ctx, timeToSend)
	defer cancel()
	err := p.client.post(ctx, stopTimeout, "stop_profile", nil)
	for retry := 0; retry < maxRetries && mayNotHaveArrived(err); retry++ {
		select {
		case <-time.After(time.Duration(retry) * p.timing.stopBackoff):
			err = newClient(p.client.Options).post(ctx, stopTimeout, "stop_profile", nil)
		case <-ctx.Done():
		}
	}
	if mayNotHaveArrived(err) {
		p.runningMarker.set()
	}
	return err
}
