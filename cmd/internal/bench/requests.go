package bench

import (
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

// maxRecordingTime is the duration that a capture is given when the end of the load will stop it.
const maxRecordingTime = 7 * 24 * time.Hour

// Requests collects the results of a load's requests, to store them in a trace. It is safe for concurrent use.
type Requests struct {
	mu      sync.Mutex
	results []load.Result
	pause   *capture.ExportPause
}

// Add keeps one request's result. It is meant to be load.Options.Finished.
func (r *Requests) Add(result load.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results = append(r.results, result)
}

// Record records the workers while runLoad runs, and then puts the requests on the workers' timeline.
// Their times need no correction, because a trace is on this machine's clock.
func (r *Requests) Record(ctx context.Context, options capture.Options, out *console.Console, runLoad func()) error {
	options.Duration = maxRecordingTime
	options.During = runLoad
	options.Finish = r.writeTo
	r.pause = options.Pause
	return capture.Run(ctx, options, out)
}

// writeTo adds a worker for this client to the trace, with one event for each request.
func (r *Requests) writeTo(w *trace.Writer) error {
	const maxBatchRows = 1 << 14
	client := trace.Worker{ID: int32(len(w.Workers())), Role: trace.ClientRole, PID: trace.Some(int64(os.Getpid()))}
	client.Host, _ = os.Hostname() // On failure the host stays unknown.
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
		if batch.Len() == maxBatchRows {
			if err := w.Write(&batch); err != nil {
				return err
			}
			batch.Reset()
		}
	}
	return w.Write(&batch)
}

// attributes returns the JSON attributes of a request's event.
// It leaves out a TTFT that the engine's pause to export its profile may have lengthened.
func (r *Requests) attributes(result load.Result) string {
	fields := map[string]any{"level": result.Level.String(), "turn": result.Turn, "outcome": "ok"}
	setIfKnown := func(name string, count load.Count) {
		if count.Known {
			fields[name] = count.Value
		}
	}
	setIfKnown("prompt_tokens", result.PromptTokens)
	setIfKnown("output_tokens", result.OutputTokens)
	setIfKnown("cached_tokens", result.CachedTokens)
	if result.ID != "" {
		fields["id"] = result.ID
	}
	if r.pause.MayHaveDelayed(result.Due.Add(result.Ended)) {
		fields["delayed_by_export"] = true
	}
	if result.FirstToken > 0 && !r.pause.MayHaveDelayed(result.Due.Add(result.FirstToken)) {
		fields["first_token_ns"] = result.FirstToken
	}
	if result.Interrupted {
		fields["outcome"] = "interrupted"
	} else if result.Failure != nil {
		fields["outcome"] = "failed"
		fields["error"] = result.Failure.Error()
	}
	text, _ := json.Marshal(fields) // Values of these types always encode.
	return string(text)
}
