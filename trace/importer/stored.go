package importer

import (
	"context"

	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// traceSource is a Kernelight trace that must be copied, because it is merged with other inputs, comes from an
// archive, or has more of its kernels marked as collectives.
type traceSource struct{ path string }

// Import copies the trace's workers, events and warnings. The workers get new ids, unless it is the only source.
func (s traceSource) Import(ctx context.Context, target *importkit.Target) error {
	reader, err := trace.Open(s.path)
	if err != nil {
		return err
	}
	defer reader.Close()
	target.TrustTimes = true
	workers := reader.Workers()
	newIDs := map[int32]int32{}
	for n, worker := range workers {
		newIDs[worker.ID] = target.WorkerID(n)
		if isOnlySource := target.IDStride == 1; isOnlySource {
			newIDs[worker.ID] = worker.ID
		}
	}
	for _, worker := range workers {
		worker.ID = newIDs[worker.ID]
		if worker.SharesProcessWith.Known() {
			sibling := int32(worker.SharesProcessWith.Or(0))
			worker.SharesProcessWith = trace.Some(int64(newIDs[sibling]))
		}
		worker.Arguments = redact.Arguments(worker.Arguments) // Older traces kept more of a command line.
		target.SetWorker(worker)
	}
	err = reader.Scan(ctx, trace.Query{Columns: trace.AllColumns}, func(batch *trace.Batch) error {
		setWorkerID(batch, newIDs[batch.Worker[0]])
		return target.Write(batch)
	})
	for _, warning := range reader.Warnings() {
		target.Warn(warning)
	}
	return err
}

// setWorkerID gives all events of a batch to one worker. A scan's batches each hold only one worker's events.
func setWorkerID(batch *trace.Batch, id int32) {
	for row := range batch.Worker {
		batch.Worker[row] = id
	}
}
