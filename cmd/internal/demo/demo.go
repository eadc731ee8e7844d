// Package demo shows the main job on the integrated engine.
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

// chanceTime bounds the wait for a fault that is a matter of chance.
const chanceTime = 2 * time.Minute

// DefaultOutput returns a new path for the trace of a demo that was given none.
func DefaultOutput() string {
	return filepath.Join(
		os.TempDir(),
		fmt.Sprintf("kernelight-demo-%d-%s.trace", os.Getpid(), time.Now().Format("150405")),
	)
}

// Record starts the scenario's engines, and loads and records them as a user
// would. They have exited when it returns. It returns the client's view.
func Record(
	ctx context.Context,
	scenario Scenario,
	options capture.Options,
	out *console.Console,
) (*load.Report, error) {
	s := &stage{}
	defer s.close()
	var requests bench.Requests
	sessions, err := s.prepare(ctx, scenario, options.Duration, requests.Add, out)
	if err != nil {
		return nil, err
	}

	var report *load.Report
	s.aim(&options)
	options.AddFiles = func(writer *trace.Writer) error {
		death := s.death()
		if death != nil || report == nil {
			return death
		}
		s.stop() // Its log is then whole.
		return s.save(writer, report)
	}
	err = requests.Record(ctx, options, out, func() {
		report = scenario.run(ctx, sessions)
		if hasFailures(report) && ctx.Err() == nil {
			time.Sleep(time.Second) // a request can fail in mid-step, and is recorded only after that
		}
	})
	if err != nil || report == nil {
		return nil, cmp.Or(s.death(), err, ctx.Err())
	}
	if scenario.again && !hasFailures(report) && ctx.Err() == nil {
		out.Say("warning: no request failed in %v; this fault is a matter of chance.", chanceTime)
	}
	return report, nil
}

// prepare starts the engines, and returns a session for each client.
func (s *stage) prepare(
	ctx context.Context,
	scenario Scenario,
	duration time.Duration,
	finished func(load.Result),
	out *console.Console,
) ([]*load.Session, error) {
	out.Say("Starting the integrated engine: %s.", scenario.About)
	s.logs = map[string]fmt.Stringer{}
	if err := s.start(ctx, scenario); err != nil {
		return nil, err
	}
	sessions := make([]*load.Session, len(scenario.clients))
	for i, c := range scenario.clients {
		clientLog := new(logFile)
		s.logs[c.name+".log"], c.URL, c.Dial = clientLog, "http://engine", s.front().dial
		c.Duration, c.Finished = cmp.Or(c.Duration, duration), logging(clientLog, finished)
		if i == len(sessions)-1 {
			c.Progress = bench.ShowProgress(out)
		}
		var err error
		sessions[i], err = load.Prepare(ctx, c.Options)
		if err != nil {
			return nil, s.front().explain(err)
		}
	}
	return sessions, nil
}

// aim points a capture at the engines.
func (s *stage) aim(options *capture.Options) {
	options.PIDs = s.pids()
	if s.sysfs != nil {
		options.Sampling.Sysfs = filepath.Join(s.sysfs.Path, "decode")
	}
}

func hasFailures(report *load.Report) bool {
	return len(report.Levels) > 0 && report.Levels[0].Failed > 0
}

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
			for began := time.Now(); s.again && !hasFailures(reports[i]) && ctx.Err() == nil && time.Since(began) < chanceTime; {
				reports[i] = session.Run(ctx)
			}
		})
	}
	clients.Wait()
	return reports[len(reports)-1]
}

func logging(to io.Writer, next func(load.Result)) func(load.Result) {
	logger := log.New(to, "", log.LstdFlags|log.Lmicroseconds)
	return func(r load.Result) {
		elapsed := r.Ended.Round(10 * time.Microsecond)
		next(r)
		if r.Failure == nil {
			logger.Printf(
				"INFO request finished id=%s output_tokens=%d elapsed=%v",
				r.ID,
				r.OutputTokens.Value,
				elapsed,
			)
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
    %[1]s analyze FILE_OR_FOLDER
`, format.Printable(console.QuotePath(program)), format.Printable(console.QuotePath(tracePath)))
	return err
}
