// Package watch implements the watch command, which docs/watch.md describes. It stays attached to workers, serves
// their metrics, and saves their last seconds as a trace when something goes wrong.
//
// Events go into a trace.Rolling. The detectors of analyze/live and the log rules raise alarms, alarmQueue decides
// when those become a saved trace, and archive keeps the saved traces under a size limit.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/kernelight/kernelight/analyze/live"
	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

const (
	// checkInterval is how often the logs, the hang detector and the waiting alarms are checked.
	checkInterval = 250 * time.Millisecond
	// minAnalysisInterval is the shortest pause between two runs of the analyzers.
	minAnalysisInterval = 2 * time.Second
	// maxEvents bounds the rolling trace, and so the time that a save takes, however busy the workers are.
	maxEvents = 20_000_000
)

// Options says what to watch and when to save. Output is the directory for saved traces. A Duration of 0 has no end.
type Options struct {
	capture.Options
	Schedule collector.Schedule
	// Listen is the host and port on which to serve the metrics. If it is empty, they are not served.
	Listen string
	// Logs lists files and directories on this machine to follow, or "-" for standard input.
	Logs []string
	// Encoding names the character encoding of logs that are not UTF-8.
	Encoding string
	// Rules lists files of extra log rules.
	Rules []string
	// Keep is how much of the time before a fault a saved trace holds.
	Keep time.Duration
	// Stall is how long an engine with requests may stand still before it counts as hung.
	Stall time.Duration
	// Cooldown is the shortest time between two saves for the same finding.
	Cooldown time.Duration
	// SlowStepFactor is how many times its usual length makes a step slow.
	SlowStepFactor float64
	// MaxDiskBytes limits the total size of the saved traces.
	MaxDiskBytes int64
	// OnSave is called with each trace that has been saved. An error ends the watch.
	OnSave func(SavedTrace) error
}

// session is one run of the watch command. It implements rpc.Watcher.
type session struct {
	Options
	out      *console.Console
	recent   *trace.Rolling
	counters live.Counters
	analyzer *live.RollingAnalyzer
	logs     *logWatcher
	status   *statusReporter
	alarms   *alarmQueue
	archive  *archive
	onDemand onDemandRecorder
	// lastSaveError is the cause of the latest save that failed.
	lastSaveError string
}

// Run watches until ctx ends or the duration has passed. It then returns an error if any trace could not be saved.
func Run(ctx context.Context, options Options, out *console.Console) error {
	options.Route.Interrupt = ctx // Only the end of ctx counts as an interrupt, and not the end of the duration.
	s, err := newSession(ctx, options, out)
	if err != nil {
		return err
	}
	defer s.close()
	address, stopServing, err := s.startServer()
	if err != nil {
		return err
	}
	defer stopServing()
	signalCommand, stopListening := onSaveSignal(func() { s.alarms.requestSave() })
	defer stopListening()
	record := func(ctx context.Context) error { return capture.Watch(ctx, s.Options.Options, s.Schedule, s, out) }
	return s.run(ctx, record, func() { s.printGreeting(address, signalCommand) })
}

// newSession opens the archive, the logs and the rolling trace. The caller closes the session.
func newSession(ctx context.Context, options Options, out *console.Console) (s *session, err error) {
	s = &session{Options: options, out: out, status: newStatusReporter(out), alarms: newAlarmQueue(options.Cooldown)}
	start := time.Now()
	s.Trigger = &s.onDemand.trigger
	s.Schedule.StartNS = start.UnixNano()
	s.analyzer = live.NewRollingAnalyzer(live.Options{
		Schedule: s.Schedule, Start: start, SlowStepFactor: s.SlowStepFactor, Collectives: s.Collectives,
	})
	s.archive, err = openArchive(s.Output, s.MaxDiskBytes)
	if err != nil {
		return nil, err
	}
	s.logs, err = newLogWatcher(ctx, s.Logs, s.Rules, s.Encoding)
	if err != nil {
		return nil, err
	}
	s.recent, err = trace.NewRolling(trace.RollingOptions{
		MaxAge:          s.retention(),
		MaxEvents:       maxEvents,
		LastingWarnings: []string{counter.MissingID},
		FallbackDir:     s.Output,
		OnDiskFailure:   s.raiseDiskFull,
	})
	if err != nil {
		s.logs.close()
		return nil, err
	}
	return s, nil
}

// close deletes the rolling trace, and stops following the logs.
func (s *session) close() {
	s.recent.Close()
	s.logs.close()
}

// retention returns how long events and log lines are kept. Besides --keep, it covers the longest time that can pass
// between a fault and its save.
func (s *session) retention() time.Duration {
	return s.Keep + max(s.Stall, live.SGLangCounterLag) + s.Schedule.Period + minSaveInterval
}

// run calls record, which feeds the session until its context ends. Once the first target is being watched, it calls
// onStart, and begins to check for faults and to save traces.
func (s *session) run(ctx context.Context, record func(context.Context) error, onStart func()) error {
	recording, stopRecording := context.WithCancelCause(ctx)
	defer stopRecording(nil)
	// The checks outlast the recording, so that they see the workers' last records.
	checking, stopChecking := context.WithCancel(context.Background())
	var background sync.WaitGroup
	var reportErr error
	background.Go(func() {
		select {
		case <-s.status.started:
		case <-checking.Done():
			return
		}
		onStart()
		if s.Duration > 0 {
			timer := time.AfterFunc(s.Duration, func() { stopRecording(nil) })
			defer timer.Stop()
		}
		background.Go(func() { s.analysisLoop(checking) })
		reportErr = s.alarmLoop(checking)
		if reportErr != nil {
			stopRecording(reportErr)
		}
	})
	recordErr := record(recording)
	stopChecking()
	background.Wait()
	return errors.Join(cmp.Or(recordErr, reportErr), s.failedSavesError())
}

// printGreeting tells the user where the metrics and the traces are, and how to ask for a trace.
func (s *session) printGreeting(address, signalCommand string) {
	var saveCommands []string
	if signalCommand != "" {
		saveCommands = append(saveCommands, signalCommand)
	}
	if address != "" {
		s.out.Printf("Metrics are at http://%s/metrics.", address)
	}
	if address != "" && runtime.GOOS == "linux" { // Elsewhere the user who sent a request cannot be looked up.
		saveCommands = append(saveCommands, "curl -X POST http://"+address+"/save")
	}
	s.out.Printf("Watching. When something goes wrong, the last %v are saved in %s. Ctrl-C ends it.",
		s.Keep, console.QuotePath(s.Output))
	lead := "To save now:"
	for _, command := range saveCommands {
		s.out.Printf("  %s `%s`", lead, command)
		lead = "or:"
	}
	s.status.startPrinting()
	if len(s.recent.ActiveWorkers()) == 0 {
		s.status.printOnce("There is no worker yet. Any worker that starts will be watched.")
	}
}

// alarmLoop checks the logs and the engines for faults, and saves a trace when alarms are due. When ctx ends, it checks
// the logs once more and saves whatever is waiting. It fails only if OnSave does.
func (s *session) alarmLoop(ctx context.Context) error {
	defer s.alarms.close()
	hangs := live.NewHangDetector(s.Schedule, s.Stall, s.Schedule.Burst)
	for sleep(ctx, checkInterval) {
		now := time.Now()
		workers := s.recent.ActiveWorkers()
		s.alarms.raise(now, s.logs.check(now, s.retention(), false)...)
		s.raiseAlerts(reasonHang, hangs.Check(now, checkInterval, workers, s.counters.Latest()))
		if s.anyRecordedOnDemand(workers) && s.alarms.needKernels() && !s.onDemand.startOrPoll(ctx) {
			continue // The save waits for the kernels that are being recorded for it.
		}
		if err := s.saveAlarms(s.alarms.takeIfDue(now)); err != nil {
			return err
		}
	}
	now := time.Now()
	s.alarms.raise(now, s.logs.check(now, s.retention(), true)...)
	return s.saveAlarms(s.alarms.takeAll(now))
}

// analysisLoop runs the analyzers on the latest events until ctx ends. It takes at most a third of the time, so that
// the recording can keep up.
func (s *session) analysisLoop(ctx context.Context) {
	for pause := minAnalysisInterval / 2; sleep(ctx, pause); {
		began := time.Now()
		snapshot := s.recent.Snapshot()
		alerts := s.analyzer.Update(ctx, time.Now(), s.withoutEarlierOnDemandWork(snapshot), s.recent.ActiveWorkers())
		_ = snapshot.Close() // Closing a snapshot cannot fail.
		s.raiseAlerts(reasonSlowStep, alerts)
		pause = max(minAnalysisInterval, 2*time.Since(began))
	}
}

// sleep waits for the duration, and reports false if ctx ends first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}

// raiseAlerts raises an alarm, with the given reason, for each alert of a detector.
func (s *session) raiseAlerts(reason string, alerts []live.Alert) {
	for _, alert := range alerts {
		s.alarms.raise(time.Now(), alarm{Alert: alert, reason: reason})
	}
}

// raiseDiskFull raises an alarm when the rolling trace cannot be written. A full disk can be the cause of the faults
// that follow, and may leave no later chance to save.
func (s *session) raiseDiskFull(summary string) {
	s.status.printOnce("warning: " + summary)
	diskFull := finding.Finding{
		ID:       diskFullID,
		Severity: finding.Warning,
		Summary:  summary,
		Advice:   "Free some space on the machine that runs watch, set TMPDIR to a larger disk, or lower --keep.",
	}
	s.raiseAlerts(reasonDiskFull, []live.Alert{{Finding: diskFull, Subject: summary, At: time.Now()}})
}

// saveAlarms saves one trace for the alarms, if there are any, and passes it to OnSave. A save that fails is only a
// warning for now, because a full disk may have room the next time.
func (s *session) saveAlarms(alarms []alarm) error {
	if len(alarms) == 0 {
		return nil
	}
	s.onDemand.reset()
	snapshot := s.recent.Snapshot()
	saved, err := s.saveTrace(context.Background(), snapshot, alarms)
	_ = snapshot.Close() // Closing a snapshot cannot fail.
	s.alarms.recordOutcome(alarms, saved, err)
	if err != nil {
		s.lastSaveError = err.Error()
		s.out.Printf("warning: nothing was saved for %s: %v", alarms[0].ID, err)
		return nil // failedSavesError reports it at the end.
	}
	return s.OnSave(saved)
}

// failedSavesError returns an error that counts the traces which could not be saved, or nil if there are none.
func (s *session) failedSavesError() error {
	failed := s.alarms.saveCounts().failed
	if failed == 0 {
		return nil
	}
	// The cause is not wrapped, because it is not what ended the command.
	return fmt.Errorf("%s could not be saved; the last because: %s",
		format.CountOf(failed, "trace", "traces"), s.lastSaveError)
}
