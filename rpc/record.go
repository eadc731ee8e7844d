package rpc

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"

	"github.com/kernelight/kernelight/trace"
)

// flushInterval bounds what a killed capture loses.
const flushInterval = time.Second

// RecordOptions says what to record.
type RecordOptions struct {
	// PIDs chooses these processes and their descendants; none means every worker.
	PIDs     []int
	Duration time.Duration
	// Progress, if set, is called several times a second, first when recording has begun.
	Progress func(Progress)
}

// Progress is the state of a capture.
type Progress struct {
	Workers int
	Events  int64 // with counter samples
	Dropped int64
	Elapsed time.Duration
}

// Record captures workers into a trace, which the caller then closes. Ending
// ctx ends the capture early and is no error. If the result counts any
// workers, the trace holds what arrived, even when there is an error too.
func (c *Client) Record(ctx context.Context, w *trace.Writer, options RecordOptions) (Progress, error) {
	// The call must outlive ctx, to take what the workers still hold.
	call, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer hangUp(nil)
	var watch watchdog
	go watch.run(call, func() { hangUp(errSilent) })

	id := rand.Text()
	reader, err := c.openCapture(call, ticket{workersRequest{options.PIDs}, options.Duration, id})
	if err != nil {
		return Progress{}, c.explain(call, err)
	}
	defer reader.Release()
	defer context.AfterFunc(ctx, func() { c.stop(call, id) })()

	r := receiver{writer: w, dropped: map[int32]int64{}, began: time.Now()}
	for reader.Next() {
		watch.pause() // a slow disk is not the agent's silence
		if err := r.take(reader); err != nil {
			return r.Progress, err
		}
		if options.Progress != nil {
			options.Progress(r.Progress)
		}
		watch.restart()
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

// stop needs no error: if the agent is gone, the capture ends by itself.
func (c *Client) stop(ctx context.Context, id string) {
	if results, err := c.flight.DoAction(ctx, &flight.Action{Type: actionStop, Body: []byte(id)}); err == nil {
		_, _ = results.Recv()
	}
}

// receiver writes a capture's messages to a trace.
type receiver struct {
	Progress
	writer         *trace.Writer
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
		r.writer.SetWorker(worker)
		r.Dropped += worker.Dropped - r.dropped[worker.ID]
		r.dropped[worker.ID] = worker.Dropped
	}
	for _, warning := range news.Warnings {
		r.writer.Warn(warning)
	}
	r.Workers, r.Elapsed = len(r.dropped), time.Since(r.began)
	r.Events += int64(r.batch.Len())
	if err := r.writer.Write(&r.batch); err != nil || time.Since(r.flushed) < flushInterval {
		return err
	}
	r.flushed = time.Now()
	return r.writer.Flush()
}
