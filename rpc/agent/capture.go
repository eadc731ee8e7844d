package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

const (
	// sendInterval is how often the agent sends a batch, even an empty one, so that silence means trouble.
	sendInterval = 100 * time.Millisecond
	// railsSendInterval replaces it when only rails are sampled, since a message then costs more than its samples.
	railsSendInterval = time.Second
)

// captureControl lets an action reach a running capture.
type captureControl struct {
	// stop ends the recording. interrupt also cuts short the capture's last waits for its workers.
	stop, interrupt context.CancelFunc
	// demands is set for a watch. See collector.WatchOptions.
	demands chan chan struct{}
}

// controlCapture applies a stop, interrupt or demand action. It does nothing if the capture has ended.
func (s *server) controlCapture(ctx context.Context, action *flight.Action) {
	value, isRunning := s.captures.Load(string(action.Body))
	if !isRunning {
		return
	}
	control := value.(*captureControl)
	switch action.Type {
	case wire.ActionStop:
		control.stop()
	case wire.ActionInterrupt:
		control.interrupt()
	case wire.ActionDemand:
		control.recordOnDemand(ctx)
	}
}

// recordOnDemand makes a watch record its on-demand workers, and returns when it has or ctx has ended.
func (c *captureControl) recordOnDemand(ctx context.Context) {
	if c.demands == nil {
		return
	}
	done := make(chan struct{})
	select {
	case c.demands <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// DoGet runs the capture that the ticket describes, and streams its events until it ends.
func (s *server) DoGet(request *flight.Ticket, stream flight.FlightService_DoGetServer) error {
	var ticket wire.Ticket
	if err := json.Unmarshal(request.Ticket, &ticket); err != nil || ticket.DurationNS <= 0 {
		return status.Error(codes.InvalidArgument, "a ticket must be JSON with a positive duration_ns")
	}
	// Each of these contexts ends with the one before it: ctx when nobody wants the events any more,
	// interrupted at the interrupt action, and stopped at the stop action.
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(s.lifetime, cancel)()
	interrupted, interrupt := context.WithCancel(ctx)
	defer interrupt()
	stopped, stop := context.WithCancel(interrupted)
	defer stop()

	buffer := newBatchBuffer()
	defer buffer.close()
	defer context.AfterFunc(ctx, buffer.close)()
	options := s.captureOptions(ticket, buffer)
	if ticket.ID != "" {
		control := &captureControl{stop: stop, interrupt: interrupt}
		if options.Watch != nil {
			control.demands = make(chan chan struct{})
			options.Watch.Demands = control.demands
		}
		s.captures.Store(ticket.ID, control)
		defer s.captures.Delete(ticket.ID)
	}

	running := &s.capturing
	if ticket.Engine != nil {
		running = &s.profiling
	}
	running.RLock()
	record, err := collector.StartCapture(ctx, interrupted, options, buffer)
	if err != nil {
		running.RUnlock()
		return userError(err)
	}
	window, closeWindow := context.WithTimeout(stopped, ticket.DurationNS)
	defer closeWindow()
	finished := make(chan error, 1)
	go func() {
		defer running.RUnlock()
		finished <- userError(record(window))
	}()
	interval := sendInterval
	if ticket.RailsOnly {
		interval = railsSendInterval
	}
	return sendBatches(buffer, stream, interval, finished)
}

// captureOptions translates a ticket for the collector. A watch reports its logs and exited workers to the buffer.
func (s *server) captureOptions(ticket wire.Ticket, buffer *batchBuffer) collector.CaptureOptions {
	options := collector.CaptureOptions{
		Scope:      ticket.Scope,
		Sampling:   ticket.Sampling,
		DeviceOnly: ticket.DeviceOnly,
		RailsOnly:  ticket.RailsOnly,
		Engine:     ticket.Engine,
		Inject:     ticket.Inject,
		Probe:      ticket.Probe,
		NVMLPath:   s.nvmlPath(),
	}
	if ticket.Watch != nil {
		schedule := *ticket.Watch
		schedule.StartNS -= int64(clockSkew)
		options.Watch = &collector.WatchOptions{Schedule: schedule, OnExit: buffer.markExited, OnLog: buffer.addLog}
	}
	return options
}

// sendBatches sends the buffer's contents at each interval, or sooner when it fills, until the capture has finished.
// It returns the capture's error, unless sending fails first.
func sendBatches(
	buffer *batchBuffer, stream flight.DataStreamWriter, interval time.Duration, finished <-chan error,
) error {
	batch := new(trace.Batch)
	empty := batch.Record()
	defer empty.Release()
	writer := flight.NewRecordWriter(stream, ipc.WithSchema(empty.Schema()))
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var captureErr error
	isLast := false
	for {
		var metadata wire.Metadata
		batch, metadata = buffer.swap(batch)
		if clockSkew != 0 {
			for row := range batch.Start {
				batch.Start[row] += int64(clockSkew)
			}
		}
		if err := wire.SendBatch(writer, batch, metadata); err != nil || isLast {
			return cmp.Or(err, writer.Close(), captureErr)
		}
		select {
		case <-ticker.C:
		case <-buffer.full:
		case captureErr = <-finished:
			isLast = true
		}
	}
}
