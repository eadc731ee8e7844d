package rpc

// This file turns each batch that an agent sends into the trace's terms: its worker ids, its clock and its window.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/rpc/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

const (
	// maxQueueDelay is how long after the window a kernel may start, and still have been launched within it.
	maxQueueDelay = 100 * time.Millisecond

	// These bound the memory that one faulty agent can make the client use.
	maxWorkersPerAgent  = 1 << 12
	maxWarningsPerAgent = 1 << 10
)

// storeBatch writes the reader's current batch and its metadata to the recording, and reports the progress.
func (r *receiver) storeBatch(reader *flight.Reader) error {
	var metadata wire.Metadata
	metadataErr := json.Unmarshal(reader.LatestAppMetadata(), &metadata)
	if err := errors.Join(metadataErr, r.batch.SetRecord(reader.Record())); err != nil {
		return fmt.Errorf("the agent sent a malformed batch: %w", err)
	}
	if !r.sharedWindow {
		r.openWindow()
	}
	r.storeWarnings(metadata.Warnings)
	r.warnIfLateStart()
	if err := r.storeWorkers(metadata.Workers); err != nil {
		return err
	}
	batch, err := r.translateBatch()
	if err != nil {
		return err
	}
	if err := r.writer.Write(batch); err != nil {
		return err
	}
	if r.hasProcesses {
		if err := r.flushIfDue(); err != nil {
			return err
		}
	}
	r.notifyWatcher(metadata)
	r.updateProgress(func(p *Progress) {
		p.Events += int64(batch.Len())
		if metadata.Status != "" {
			p.Status = r.client.target.messagePrefix() + metadata.Status
		}
		if !r.begun {
			p.Agents++
		}
	})
	return nil
}

// storeWarnings passes on the agent's warnings under its target's name, up to maxWarningsPerAgent.
// A watcher gets them all, since it forgets old ones.
func (r *receiver) storeWarnings(warnings []trace.Warning) {
	r.warningCount += len(warnings)
	if r.warningCount > maxWarningsPerAgent && r.watcher == nil {
		return
	}
	for _, warning := range warnings {
		warning.Message = r.client.target.messagePrefix() + warning.Message
		r.writer.Warn(warning)
	}
}

// warnIfLateStart warns if the agent's first batch comes after the shared window has opened.
func (r *receiver) warnIfLateStart() {
	start := r.windowStart.Load()
	if !r.sharedWindow || r.begun || start == nil {
		return
	}
	r.writer.Warn(trace.Warning{
		ID: lateStart,
		Message: fmt.Sprintf("%sbegan to record %.1f s after the others",
			r.client.target.messagePrefix(), time.Since(*start).Seconds()),
	})
}

// storeWorkers gives each new or changed worker its id in the trace and its target's labels, and stores it.
func (r *receiver) storeWorkers(workers []trace.Worker) error {
	slices.SortFunc(workers, func(a, b trace.Worker) int { return cmp.Compare(a.ID, b.ID) })
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, worker := range workers {
		agentID := worker.ID
		previous, seen := r.workers[agentID]
		switch {
		case seen:
			worker.ID = previous.ID
		case len(r.workers) == maxWorkersPerAgent:
			return fmt.Errorf("the agent sent more than the limit of %d workers", maxWorkersPerAgent)
		default:
			worker.ID = r.nextWorkerID.Add(1) - 1
		}
		if !seen && worker.Role != trace.HostRole {
			r.progress.Workers++
			r.hasProcesses = true
		}
		worker.Clock = r.clock
		worker.SharesProcessWith = r.traceWorkerID(worker.SharesProcessWith)
		r.client.target.labelWorker(&worker)
		r.applyAdjust(&worker)
		r.progress.Dropped += worker.Dropped - previous.Dropped
		r.workers[agentID] = worker
		r.writer.SetWorker(worker)
	}
	return nil
}

// traceWorkerID translates the agent's id of a worker. The result is unknown if the agent has not described it.
func (r *receiver) traceWorkerID(agentID trace.Optional) trace.Optional {
	worker, known := r.workers[int32(agentID.Or(-1))]
	if !known {
		return trace.Optional{}
	}
	return trace.Some(int64(worker.ID))
}

// applyAdjust calls RecordOptions.Adjust. For an entry that only holds a host's counters, only the host may change.
func (r *receiver) applyAdjust(worker *trace.Worker) {
	if r.Adjust == nil {
		return
	}
	if worker.Role != trace.HostRole {
		r.Adjust(worker)
		return
	}
	adjusted := *worker
	r.Adjust(&adjusted)
	worker.Host = adjusted.Host
}

// notifyWatcher passes new log text and exited workers to the watcher, if there is one.
func (r *receiver) notifyWatcher(metadata wire.Metadata) {
	if r.watcher == nil {
		return
	}
	for name, text := range metadata.Logs {
		if targetName := r.client.target.Name; targetName != "" {
			name = targetName + ":" + name
		}
		r.watcher.Log(name, text)
	}
	for _, agentID := range metadata.Gone {
		if worker, known := r.workers[agentID]; known {
			r.watcher.Gone(worker.ID)
		}
	}
}

// translateBatch gives the current batch the trace's worker ids and clock, marks the user's
// extra collectives, and leaves out the events that lie outside a shared window.
func (r *receiver) translateBatch() (*trace.Batch, error) {
	batch := &r.batch
	var offset int64
	if r.clock != nil {
		offset = r.clock.OffsetNS
	}
	from, to := r.windowBounds()
	var lastAgentID, traceID int32
	anyOutside := false
	for row, agentID := range batch.Worker {
		if row == 0 || agentID != lastAgentID {
			worker, known := r.workers[agentID]
			if !known {
				return nil, fmt.Errorf("the agent sent events of a worker %d that it never described", agentID)
			}
			lastAgentID = agentID
			traceID = worker.ID
		}
		batch.Worker[row] = traceID
		batch.Start[row] -= offset
		anyOutside = anyOutside || !overlaps(batch, row, from, to)
	}
	if anyOutside {
		batch = eventsOverlapping(batch, from, to)
	}
	if len(r.Collectives) > 0 {
		if r.classifier == nil {
			r.classifier = kernelclass.NewClassifier(r.Collectives...)
		}
		batch.MarkCollectives(r.classifier.IsCollective)
	}
	return batch, nil
}

// windowBounds returns the span of time, in nanoseconds since the epoch, whose events are kept.
// Before a shared window opens, the span is empty.
func (r *receiver) windowBounds() (from, to int64) {
	if !r.sharedWindow || r.Engine != nil { // The times in an engine's profile may not count from the epoch.
		return math.MinInt64, math.MaxInt64
	}
	from, to = math.MaxInt64, math.MaxInt64
	if start := r.windowStart.Load(); start != nil {
		from = start.UnixNano()
	}
	if end := r.windowEnd.Load(); end != nil { // An agent behind a stalled link goes on recording after the end.
		to = end.Add(maxQueueDelay).UnixNano()
	}
	return from, to
}

// overlaps reports whether the event in a row is at least partly between from and to.
func overlaps(batch *trace.Batch, row int, from, to int64) bool {
	return batch.Start[row]+batch.Duration[row] >= from && batch.Start[row] <= to
}

// eventsOverlapping returns a new batch of the events that are at least partly between from and to.
func eventsOverlapping(batch *trace.Batch, from, to int64) *trace.Batch {
	kept := new(trace.Batch)
	for row := range batch.Len() {
		if overlaps(batch, row, from, to) {
			kept.Append(new(batch.Event(row)))
		}
	}
	return kept
}
