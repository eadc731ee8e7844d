// Package watch stays attached to workers: it serves their metrics, and saves
// their last seconds as a trace when something goes wrong. docs/watch.md describes it.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

const tickTime = 250 * time.Millisecond

// Options says what to watch, and what to save. Output is a folder for traces, and Duration may be 0.
type Options struct {
	capture.Options
	Schedule collector.Schedule
	// Listen is a host and port for the metrics, or "".
	Listen string
	// Logs are files, folders or "-", all on this machine.
	Logs, Rules []string

	Keep, Stall, Cooldown time.Duration
	// SlowStep is how many times its usual length makes a step slow.
	SlowStep  float64
	DiskBytes int64
	// Saved is told of each trace.
	Saved func(Saved) error
}

// watch is the rpc.Watcher, which hands what it is given to its parts.
type watch struct {
	Options
	ring    *ring
	out     *console.Console
	gauges  *gauges
	pulse   *pulse
	logs    *logs
	places  *places
	alarms  *alarms
	archive *archive
	demand  demand
	// lastFailure is the cause of the latest save that failed.
	lastFailure string
}

// Run watches until ctx ends, or the duration has passed. It then fails if any trace could not be saved.
func Run(ctx context.Context, options Options, out *console.Console) (err error) {
	w := &watch{
		Options: options,
		out:     out,
		gauges:  newGauges(),
		places:  newPlaces(out),
		alarms:  newAlarms(options.Cooldown),
	}
	w.Route.Interrupt = ctx // The end of the duration is none.
	w.Trigger = &w.demand.trigger
	w.Schedule.StartNS = time.Now().UnixNano()
	w.pulse = newPulse(w.Schedule, w.SlowStep, w.Collectives)
	w.archive, err = openArchive(w.Output, w.DiskBytes)
	if err != nil {
		return err
	}
	w.logs, err = openLogs(ctx, w.Logs, w.Rules)
	if err != nil {
		return err
	}
	defer w.logs.close()
	events, err := newSpool(w.Keep+max(w.Stall, staleInSGLang)+w.Schedule.Period+leastGap, w.archive, w.raiseDiskFull)
	if err != nil {
		return err
	}
	w.ring = newRing(events)
	defer w.ring.close()
	address, stopServing, err := w.serve()
	if err != nil {
		return err
	}
	defer stopServing()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var parts sync.WaitGroup
	ended, end := context.WithCancel(context.Background())
	waysToAsk := askBySignal(ended, func() { w.alarms.ask() })
	parts.Go(func() {
		select {
		case <-w.places.begun:
		case <-ended.Done():
			return
		}
		w.greet(address, waysToAsk)
		if w.Duration > 0 {
			defer time.AfterFunc(w.Duration, func() { stop(nil) }).Stop()
		}
		parts.Go(func() { w.takePulse(ended) })
		err = w.attend(ended)
		if err != nil {
			stop(err)
		}
	})
	failure := capture.Watch(ctx, w.Options.Options, w.Schedule, w, out)
	end()
	parts.Wait()
	return errors.Join(cmp.Or(failure, err), w.failedSaves())
}

// raiseDiskFull saves at once, since a full disk can be the cause of what follows, and may leave no later chance.
func (w *watch) raiseDiskFull(summary string) {
	w.places.noteOnce("warning: " + summary)
	found := finding.Finding{
		ID: "disk-full", Severity: finding.Warning, Summary: summary,
		Advice: "Free some space on the machine that runs watch, set TMPDIR to a larger disk, or lower --keep.",
	}
	w.alarms.raise(alarm{Finding: found, reason: byDisk, subject: summary, at: time.Now()})
}

func (w *watch) failedSaves() error {
	failed := w.alarms.tally().failed
	if failed == 0 {
		return nil
	}
	// The cause is not wrapped, since it is not what ended the command.
	return fmt.Errorf("%s could not be saved; the last because: %s", english.Plural(failed, "trace", ""), w.lastFailure)
}

func (w *watch) greet(address string, ask []string) {
	if address != "" {
		w.out.Say("Metrics are at http://%s/metrics.", address)
	}
	if address != "" && runtime.GOOS == "linux" { // Elsewhere the user who sent a request cannot be looked up.
		ask = append(ask, "`curl -X POST http://"+address+"/save`")
	}
	w.out.Say(
		"Watching. When something goes wrong, the last %v go to %s. Ctrl-C ends it.",
		w.Keep,
		console.QuotePath(w.Output),
	)
	for i, way := range ask {
		w.out.Say("  %s %s", []string{"To save now:", "or:"}[i], way)
	}
	w.places.releaseNotes(len(w.ring.living()) == 0)
}

// attend looks for trouble, and saves. It takes a last look once the workers have sent their last.
func (w *watch) attend(ended context.Context) error {
	defer w.alarms.close()
	stalls := stalls{limit: w.Stall}
	if w.Schedule.Burst > 0 { // one burst must be enough to tell
		stalls.limit = min(w.Stall, w.Schedule.Burst*4/5)
	}
	frozen := frozenCounters{limit: w.Stall}
	for last := false; !last; {
		select {
		case <-time.After(tickTime):
		case <-ended.Done():
			last = true
		}
		now := time.Now()
		w.alarms.raise(w.logs.check(now, w.ring.age, last)...)
		living := w.ring.living()
		onDemand, scheduled := splitByDemand(w.Schedule, living)
		if recording, _ := w.Schedule.At(now); recording && !last {
			w.alarms.raise(stalls.check(scheduled, w.gauges.requests(), tickTime, now)...)
		}
		if !last {
			w.alarms.raise(frozen.check(withoutRecordedEngines(living, scheduled), w.gauges.latest(), now)...)
		}
		if len(onDemand) > 0 && !last && w.alarms.needKernels() && !w.demand.isDone(ended) {
			continue
		}
		if due := w.alarms.due(now, last); len(due) > 0 {
			w.demand.reset()
			if err := w.respond(due); err != nil {
				return err
			}
		}
	}
	return nil
}

// respond fails only if the result cannot be reported. A full disk may have room the next time.
func (w *watch) respond(due []alarm) error {
	var saved Saved
	var err error
	w.ring.withRecent(func(reader *trace.Reader) { saved, err = w.save(context.Background(), reader, due) })
	w.alarms.settle(due, saved, err)
	if err != nil {
		w.lastFailure = err.Error()
		w.out.Say("warning: nothing was saved for %s: %v", due[0].ID, err)
		return nil //nolint:nilerr // Run reports it at the end.
	}
	return w.Saved(saved)
}

func (w *watch) takePulse(ended context.Context) {
	const leastPause = 2 * time.Second
	for pause := leastPause / 2; ; {
		select {
		case <-time.After(pause):
		case <-ended.Done():
			return
		}
		began := time.Now()
		w.ring.withRecent(func(reader *trace.Reader) {
			w.alarms.raise(w.pulse.take(ended, w.withoutEarlierDemands(reader), w.ring.living())...)
		})
		pause = max(leastPause, 2*time.Since(began)) // it must leave the recording time to keep up
	}
}
