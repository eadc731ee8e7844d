package rpc

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/kernelname"
)

// flushInterval bounds what a killed capture loses.
const flushInterval = time.Second

// startTime is how much longer the agent may take over its first word: profilers start slowly.
const startTime = time.Minute

// RecordOptions says what to record.
type RecordOptions struct {
	// PIDs chooses these processes and their descendants; none means every worker.
	PIDs     []int
	Duration time.Duration
	// DeviceOnly records kernels, copies and fills alone, which costs a worker less.
	DeviceOnly bool
	// Engine, if set, records through that engine's own profiler instead of attaching.
	Engine *collector.Engine
	// Collectives adds to the known families of collective kernels.
	Collectives []*regexp.Regexp
	// Adjust, if set, may correct what is known of each worker.
	Adjust func(*trace.Worker)
	// Progress, if set, is called several times a second, first when recording has begun.
	Progress func(Progress)
}

// Progress is the state of a capture.
type Progress struct {
	Workers int
	Events  int64 // with counter samples
	Dropped int64
	Elapsed time.Duration
	Status  string // what the capture is waiting for, if anything
}

// Record captures workers into a trace, which the caller then closes. Ending
// ctx ends the capture early and is no error. If the result counts any
// workers, the trace holds what arrived, even when there is an error too.
func (c *Client) Record(ctx context.Context, w *trace.Writer, options RecordOptions) (Progress, error) {
	// The call must outlive ctx, to take what the workers still hold.
	call, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer hangUp(nil)
	var watch watchdog
	watch.allow(startTime)
	go watch.run(call, func() { hangUp(errSilent) })

	id := rand.Text()
	reader, err := c.openCapture(call, ticket{
		workersRequest: workersRequest{options.PIDs}, DurationNS: options.Duration, DeviceOnly: options.DeviceOnly, Engine: options.Engine, ID: id,
	})
	if err != nil {
		return Progress{}, c.explain(call, err)
	}
	defer reader.Release()
	// If the agent is gone, the capture ends by itself.
	defer context.AfterFunc(ctx, func() { _ = c.act(call, actionStop, []byte(id)) })()

	r := receiver{writer: w, adjust: options.Adjust, dropped: map[int32]int64{}, began: time.Now()}
	if len(options.Collectives) > 0 {
		r.classifier = kernelname.NewClassifier(options.Collectives...)
	}
	for reader.Next() {
		watch.pause() // a slow disk is not the agent's silence
		if err := r.take(reader); err != nil {
			return r.Progress, err
		}
		if options.Progress != nil {
			options.Progress(r.Progress)
		}
		watch.allow(0)
	}
	if err = reader.Err(); err != nil {
		err = c.explain(call, err)
		w.Warn(trace.Warning{ID: "capture-cut-short", Message: fmt.Sprintf("the capture broke off after %.1f s: %v", r.Elapsed.Seconds(), err)})
	}
	return r.Progress, err
}

func (c *Client) openCapture(ctx context.Context, t ticket) (*flight.Reader, error) {
	body, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	stream, err := c.flight.DoGet(ctx, &flight.Ticket{Ticket: body})
	if err != nil {
		return nil, err
	}
	return flight.NewRecordReader(stream)
}

// act runs an action that has no result.
func (c *Client) act(ctx context.Context, action string, body []byte) error {
	results, err := c.flight.DoAction(ctx, &flight.Action{Type: action, Body: body})
	if err == nil {
		_, err = results.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// StopEngine stops an engine's profiler, for when the agent that started it is lost.
func (c *Client) StopEngine(ctx context.Context, engine collector.Engine) error {
	body, err := json.Marshal(engine)
	if err != nil {
		return err
	}
	if err := c.act(ctx, actionStopEngine, body); err != nil {
		return c.explain(ctx, err)
	}
	return nil
}

// receiver writes a capture's messages to a trace.
type receiver struct {
	Progress
	writer         *trace.Writer
	adjust         func(*trace.Worker)
	classifier     *kernelname.Classifier
	batch          trace.Batch
	dropped        map[int32]int64 // by worker
	began, flushed time.Time
}

func (r *receiver) take(reader *flight.Reader) error {
	var news update
	if err := errors.Join(json.Unmarshal(reader.LatestAppMetadata(), &news), r.batch.SetRecord(reader.Record())); err != nil {
		return fmt.Errorf("the agent sent a malformed batch: %w", err)
	}
	for _, worker := range news.Workers {
		if r.adjust != nil {
			r.adjust(&worker)
		}
		r.writer.SetWorker(worker)
		r.Dropped += worker.Dropped - r.dropped[worker.ID]
		r.dropped[worker.ID] = worker.Dropped
	}
	for _, warning := range news.Warnings {
		r.writer.Warn(warning)
	}
	if r.classifier != nil {
		r.classifier.Mark(&r.batch)
	}
	r.Workers, r.Elapsed, r.Status = len(r.dropped), time.Since(r.began), news.Status
	r.Events += int64(r.batch.Len())
	if err := r.writer.Write(&r.batch); err != nil || r.Workers == 0 || time.Since(r.flushed) < flushInterval {
		return err
	}
	r.flushed = time.Now()
	return r.writer.Flush()
}
