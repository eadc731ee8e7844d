package importer

import (
	"context"

	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// storedTrace is the path of one of our own traces, given together with other inputs.
type storedTrace string

// Import copies the trace, with new worker ids.
func (s storedTrace) Import(ctx context.Context, target *intake.Target) error {
	reader, err := trace.Open(string(s))
	if err != nil {
		return err
	}
	defer reader.Close()
	target.TrustTimes = true
	workers := reader.Workers()
	newID := map[int32]int32{}
	for n, worker := range workers {
		newID[worker.ID] = target.WorkerID(n)
	}
	for _, worker := range workers {
		worker.ID = newID[worker.ID]
		if worker.SharesProcessWith.Known() {
			worker.SharesProcessWith = trace.Some(int64(newID[int32(worker.SharesProcessWith.Or(0))]))
		}
		worker.Arguments = redact.Arguments(worker.Arguments) // Older traces kept more of a command line.
		target.SetWorker(worker)
	}
	err = reader.Scan(ctx, trace.Query{Columns: trace.AllColumns}, func(batch *trace.Batch) error {
		id := newID[batch.Worker[0]]
		for row := range batch.Worker {
			batch.Worker[row] = id
		}
		return target.Write(batch)
	})
	for _, warning := range reader.Warnings() {
		target.Warn(warning)
	}
	return err
}
