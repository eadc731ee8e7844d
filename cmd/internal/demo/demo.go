// Package demo starts the integrated engine, puts it under load and records it, for `kernelight demo`.
package demo

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/bench"
	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// maxRepeatTime limits how long a scenario repeats its load while it waits for a race to be lost.
const maxRepeatTime = 2 * time.Minute

// DefaultOutput returns a new path for the trace of a demo that was given none.
func DefaultOutput() string {
	name := fmt.Sprintf("kernelight-demo-%d-%s.trace", os.Getpid(), time.Now().Format("150405"))
	return filepath.Join(os.TempDir(), name)
}

// Record starts the scenario's engines, loads them and records them. It returns the report of the scenario's last
// client. The engines have exited by the time it returns.
func Record(
	ctx context.Context,
	scenario Scenario,
	options capture.Options,
	out *console.Console,
) (*load.Report, error) {
	d := &deployment{}
	defer d.close()
	var requests bench.Requests
	sessions, err := d.prepare(ctx, scenario, options.Duration, requests.Add, out)
	if err != nil {
		return nil, err
	}

	var report *load.Report
	d.configureCapture(&options)
	options.AddFiles = func(writer *trace.Writer) error {
		crash := d.crashError()
		if crash != nil || report == nil {
			return crash
		}
		d.stop() // Its log is then whole.
		return d.save(writer, report)
	}
	err = requests.Record(ctx, options, out, func() {
		report = scenario.run(ctx, sessions)
		if hasFailures(report) && ctx.Err() == nil {
			time.Sleep(time.Second) // A request that fails during a step is recorded only when that step ends.
		}
	})
	if err != nil || report == nil {
		return nil, cmp.Or(d.crashError(), err, ctx.Err())
	}
	if scenario.repeatUntilFailure && !hasFailures(report) && ctx.Err() == nil {
		out.Printf("warning: no request failed in %v; this fault is a matter of chance.", maxRepeatTime)
	}
	return report, nil
}

// prepare starts the engines, and returns one load session for each of the scenario's clients.
func (d *deployment) prepare(
	ctx context.Context,
	scenario Scenario,
	duration time.Duration,
	finished func(load.Result),
	out *console.Console,
) ([]*load.Session, error) {
	out.Printf("Starting the integrated engine: %s.", scenario.About)
	d.logs = map[string]fmt.Stringer{}
	if err := d.start(ctx, scenario); err != nil {
		return nil, err
	}
	sessions := make([]*load.Session, len(scenario.clients))
	for i, c := range scenario.clients {
		clientLog := new(memoryLog)
		d.logs[c.name+".log"] = clientLog
		c.URL = "http://engine"
		c.Dial = d.frontEngine().dial
		c.Duration = cmp.Or(c.Duration, duration)
		c.Finished = withLogging(clientLog, finished)
		if i == len(sessions)-1 {
			c.Progress = bench.ProgressPrinter(out)
		}
		var err error
		sessions[i], err = load.Prepare(ctx, c.Options)
		if err != nil {
			return nil, d.frontEngine().stopWithError(err)
		}
	}
	return sessions, nil
}

// configureCapture makes a capture record the engines' processes, and their rails if they have any.
func (d *deployment) configureCapture(options *capture.Options) {
	options.PIDs = d.pids()
	if d.sysfs != nil {
		options.Sampling.Sysfs = filepath.Join(d.sysfs.Path, "decode")
	}
}

func hasFailures(report *load.Report) bool {
	return len(report.Levels) > 0 && report.Levels[0].Failed > 0
}

// run runs all clients at once, each after its delay, and returns the last client's report.
func (s Scenario) run(ctx context.Context, sessions []*load.Session) *load.Report {
	reports := make([]*load.Report, len(sessions))
	var clients sync.WaitGroup
	for i, session := range sessions {
		clients.Go(func() {
			select {
			case <-time.After(s.clients[i].delay):
			case <-ctx.Done():
			}
			reports[i] = session.Run(ctx)
			deadline := time.Now().Add(maxRepeatTime)
			for s.repeatUntilFailure && !hasFailures(reports[i]) && ctx.Err() == nil && time.Now().Before(deadline) {
				reports[i] = session.Run(ctx)
			}
		})
	}
	clients.Wait()
	return reports[len(reports)-1]
}

// withLogging returns a callback that passes each request's result to next, and writes a log line for it.
func withLogging(to io.Writer, next func(load.Result)) func(load.Result) {
	logger := log.New(to, "", log.LstdFlags|log.Lmicroseconds)
	return func(r load.Result) {
		elapsed := r.Ended.Round(10 * time.Microsecond)
		next(r)
		if r.Failure == nil {
			logger.Printf("INFO request finished id=%s output_tokens=%d elapsed=%v",
				r.ID, r.OutputTokens.Value, elapsed)
		} else if !r.Interrupted {
			logger.Print(bench.FailureLine(r.Failure, r.Ended))
		}
	}
}

// WriteNextSteps suggests commands for the demo's trace.
func WriteNextSteps(out io.Writer, program, tracePath string) error {
	_, err := fmt.Fprintf(out, `
The trace is in %[2]s, with the logs under logs/. Try next:

  Its timeline, or the engine's as it runs
    %[1]s view %[2]s
    %[1]s demo --view
  An incident, such as hot-experts or e2e-timeout
    %[1]s demo --scenario NAME
  A page to send, and a flame graph
    %[1]s export %[2]s --format html -o demo.html
    %[1]s export %[2]s --format pprof -o demo.pprof
    go tool pprof -http localhost:8080 demo.pprof
  The figures, for a script
    %[1]s analyze %[2]s --json
  The same by hand, with the engine in another terminal
    %[1]s serve --tp 2 --port 8000
    %[1]s bench localhost:8000 -c 4 -d 10s --input-tokens 100 --attach -o mine.trace
  A real server, to attach to in the same way
    %[1]s run -- vllm serve MODEL
  A profiler's trace that you already have
    %[1]s analyze FILE_OR_DIRECTORY
`, format.Printable(console.QuotePath(program)), format.Printable(console.QuotePath(tracePath)))
	return err
}
