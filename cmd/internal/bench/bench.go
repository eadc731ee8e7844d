// Package bench runs a load, and if asked records the workers meanwhile.
package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"sync"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/trace"
)

// run returns a report whenever the load began, even if the recording failed.
func run(
	ctx context.Context,
	options load.Options,
	recording *capture.Options,
	out *console.Console,
) (report *load.Report, err error) {
	defer out.EndProgress()
	var requests Requests
	options.Progress = ShowProgress(out)
	if recording != nil {
		options.Finished = requests.Add
	}
	if recording != nil && recording.Engine != nil {
		recording.Pause = capture.NewPause()
		options.Disturbed = func(ctx context.Context, level load.Level) bool {
			paused := recording.Pause.WaitIfBegun(ctx)
			if paused && ctx.Err() == nil {
				out.Say(
					"The engine paused to export its profile, so the level at %s runs again. The trace has both runs.",
					level,
				)
			}
			return paused
		}
	}
	session, err := load.Prepare(ctx, options)
	if err != nil {
		return nil, err
	}
	if recording == nil {
		report = session.Run(ctx)
	} else if err = requests.Record(ctx, *recording, out, func() { report = session.Run(ctx) }); report == nil {
		return nil, err
	}
	return report, cmp.Or(err, diagnoseFailures(ctx, report))
}

// ShowProgress returns a load's Progress.
func ShowProgress(out *console.Console) func(load.Progress) {
	return func(p load.Progress) {
		switch {
		case p.WarmingUp:
			out.Progress("warming up: waiting for the server's first answers, %.0f s", p.Elapsed.Seconds())
		case p.Draining:
			out.Progress("%s: waiting for the server to drain, %.0f s", p.Level, p.Elapsed.Seconds())
		default:
			out.Progress(
				"%s: %.0f s, %d done, %d failed, %d under way",
				p.Level,
				p.Elapsed.Seconds(),
				p.Done,
				p.Failed,
				p.InFlight,
			)
		}
	}
}

// Requests gathers a client's requests for a trace. It is safe for concurrent use.
type Requests struct {
	mu      sync.Mutex
	results []load.Result
	pause   *capture.Pause
}

// Add is a load's Finished.
func (r *Requests) Add(result load.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results = append(r.results, result)
}

// Record records the workers while during runs, and puts the requests on their
// timeline. That needs no shift: a trace is on this machine's clock.
func (r *Requests) Record(ctx context.Context, options capture.Options, out *console.Console, during func()) error {
	options.Duration, options.During, options.Finish = 7*24*time.Hour, during, r.write
	r.pause = options.Pause
	return capture.Run(ctx, options, out)
}

func (r *Requests) write(w *trace.Writer) error {
	client := trace.Worker{ID: int32(len(w.Workers())), Role: trace.ClientRole, PID: trace.Some(int64(os.Getpid()))}
	client.Host, _ = os.Hostname() // stays unknown on failure
	w.SetWorker(client)
	var batch trace.Batch
	for i, result := range r.results {
		batch.Append(&trace.Event{
			Kind:       trace.Request,
			Name:       "request",
			Worker:     client.ID,
			Start:      result.Due.UnixNano(),
			Duration:   int64(result.Ended),
			Sequence:   trace.Some(int64(i + 1)),
			Attributes: r.attributes(result),
		})
		const rowsAtOnce = 1 << 14
		if batch.Len() == rowsAtOnce {
			if err := w.Write(&batch); err != nil {
				return err
			}
			batch.Reset()
		}
	}
	return w.Write(&batch)
}

func (r *Requests) attributes(result load.Result) string {
	fields := map[string]any{"level": result.Level.String(), "turn": result.Turn, "outcome": "ok"}
	for name, count := range map[string]load.Count{"prompt_tokens": result.PromptTokens, "output_tokens": result.OutputTokens, "cached_tokens": result.CachedTokens} {
		if count.Known {
			fields[name] = count.Value
		}
	}
	if result.ID != "" {
		fields["id"] = result.ID
	}
	if r.pause.Delayed(result.Due.Add(result.Ended)) {
		fields["delayed_by_export"] = true
	}
	if result.FirstToken > 0 && !r.pause.Delayed(result.Due.Add(result.FirstToken)) {
		fields["first_token_ns"] = result.FirstToken
	}
	if result.Interrupted {
		fields["outcome"] = "interrupted"
	} else if result.Failure != nil {
		fields["outcome"], fields["error"] = "failed", result.Failure.Error()
	}
	text, _ := json.Marshal(fields) // these always encode
	return string(text)
}
