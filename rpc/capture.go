package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/trace"
)

// capture is the agent's side of a recording.
type capture struct {
	sources []*source
	funnel  *funnel
	began   time.Time
}

type source struct {
	worker        trace.Worker
	stream        *collector.Stream
	announced     bool
	reportedDrops int64
}

func startCapture(ctx context.Context, pids []int) (*capture, error) {
	processes, err := collector.Discover(ctx, pids)
	if err != nil {
		return nil, err
	}
	if len(processes) == 0 {
		return nil, errors.New("no workers found; start one, for instance with `kernelight serve`")
	}
	streams, errs := make([]*collector.Stream, len(processes)), make([]error, len(processes))
	var group sync.WaitGroup
	for i, process := range processes {
		group.Go(func() { streams[i], errs[i] = collector.Attach(ctx, process) })
	}
	group.Wait()

	c := &capture{funnel: newFunnel(), began: time.Now()}
	var refusals []string
	for i, process := range processes {
		if errs[i] != nil {
			refusal := fmt.Sprintf("%s: %v", nameOf(process.Worker), errs[i])
			refusals = append(refusals, refusal)
			c.funnel.warn(trace.Warning{ID: "worker-not-recorded", Message: "could not record " + refusal})
			continue
		}
		process.Worker.ID = int32(len(c.sources))
		c.sources = append(c.sources, &source{worker: process.Worker, stream: streams[i]})
	}
	if len(c.sources) == 0 {
		return nil, errors.New("cannot record " + strings.Join(refusals, "; "))
	}
	return c, nil
}

func nameOf(worker trace.Worker) string {
	if worker.Rank.Known() {
		return fmt.Sprintf("pid %s (rank %s)", worker.PID, worker.Rank)
	}
	return "pid " + worker.PID.String()
}

// run sends events until the window closes and the workers have sent their
// last, or until every worker has gone.
func (c *capture) run(window context.Context, stream flight.DataStreamWriter) error {
	var readers sync.WaitGroup
	for _, s := range c.sources {
		context.AfterFunc(window, s.stream.Stop)
		readers.Go(func() { c.read(s) })
	}
	finished := make(chan struct{})
	go func() {
		readers.Wait()
		close(finished)
	}()

	batch := new(trace.Batch)
	empty := batch.Record()
	defer empty.Release()
	writer := flight.NewRecordWriter(stream, ipc.WithSchema(empty.Schema()))
	ticker := time.NewTicker(sendInterval)
	defer ticker.Stop()
	for last := false; ; {
		var news update
		batch, news.Warnings = c.funnel.exchange(batch)
		news.Workers = c.changedWorkers()
		if err := send(writer, batch, news); err != nil || last {
			return errors.Join(err, writer.Close())
		}
		select {
		case <-ticker.C:
		case <-c.funnel.full:
		case <-finished:
			last = true
		}
	}
}

func (c *capture) read(s *source) {
	var event trace.Event
	for {
		err := s.stream.Next(&event)
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			c.funnel.warn(trace.Warning{
				ID:      "worker-lost",
				Message: fmt.Sprintf("lost %s %.1f s into the capture: %v; kept what it had sent", nameOf(s.worker), time.Since(c.began).Seconds(), err),
				Advice:  "The worker's own log, or the kernel's if it ran out of memory, should say why.",
			})
			_ = s.stream.Close() // sends it dormant, if it is still alive
			return
		}
		event.Worker = s.worker.ID
		c.funnel.add(&event)
	}
}

func (c *capture) changedWorkers() (changed []trace.Worker) {
	for _, s := range c.sources {
		if dropped := s.stream.Dropped(); !s.announced || dropped != s.reportedDrops {
			worker := s.worker
			worker.Dropped, s.reportedDrops, s.announced = dropped, dropped, true
			changed = append(changed, worker)
		}
	}
	return changed
}

func send(writer *flight.Writer, batch *trace.Batch, news update) error {
	metadata, err := json.Marshal(news)
	if err != nil {
		return err
	}
	record := batch.Record()
	defer record.Release()
	return writer.WriteWithAppMetadata(record, metadata)
}

func (c *capture) close() {
	for _, s := range c.sources {
		_ = s.stream.Close() // it may be closed already
	}
	c.funnel.close()
}
