package profiler

import (
	"cmp"
	"context"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

// copyToSink passes the ranks, their events and the import's warnings to the sink, under the capture's worker ids.
func (e *export) copyToSink(ctx context.Context, reader *trace.Reader, ranks []trace.Worker) error {
	captureIDs := e.declareWorkers(ranks)
	for _, warning := range reader.Warnings() {
		e.sink.Warn(warning)
	}
	cutoff := int64(math.MaxInt64)
	if e.stagesExportInTurn(ranks) {
		cutoff = pipelineCutoff(reader.Extents(), ranks, e.began)
	}
	query := trace.Query{Columns: trace.AllColumns, Workers: slices.Sorted(maps.Keys(captureIDs))}
	return reader.Scan(ctx, query, func(batch *trace.Batch) error {
		for row := range batch.Len() {
			event := batch.Event(row)
			if event.Start+event.Duration <= cutoff {
				event.Worker = captureIDs[event.Worker]
				e.sink.Add(&event)
			}
		}
		return nil
	})
}

// declareWorkers adds each rank to the sink, with what the engine's processes say of it. It returns the
// capture's id for each imported id.
func (e *export) declareWorkers(ranks []trace.Worker) map[int32]int32 {
	captureIDs := map[int32]int32{}
	for _, w := range ranks {
		captureIDs[w.ID] = e.sink.NewWorkerID()
	}
	version := proc.PythonPackageVersion(e.launcher.PID, e.engine)
	arguments := redact.Arguments(e.launcher.Arguments)
	for _, w := range ranks {
		w.ID = captureIDs[w.ID]
		w.Engine = e.engine
		w.Role = e.launcher.Role()
		w.Arguments = arguments
		if w.SharesProcessWith.Known() {
			w.SharesProcessWith = trace.Some(int64(captureIDs[int32(w.SharesProcessWith.Or(0))]))
		}
		if w.Host == "" && e.launcher.Found() {
			w.Host, _ = os.Hostname() // It stays unknown on failure.
		}
		if process, found := e.processThatWrote(w); found {
			completeRanks(&w, process.Worker)
		}
		w.Versions = maps.Clone(w.Versions)
		discovery.SetVersion(&w, e.engine, version)
		e.sink.SetWorker(w)
	}
	return captureIDs
}

// completeRanks overrides a file's ranks with those in its process's title. For a dense model, vLLM's file
// names give only one rank, and that counts from 0 in every data-parallel replica.
func completeRanks(fromFile *trace.Worker, fromTitle trace.Worker) {
	if len(fromTitle.Ranks) == 0 {
		return
	}
	ranks := map[string]int{}
	maps.Copy(ranks, fromFile.Ranks)
	maps.Copy(ranks, fromTitle.Ranks)
	fromFile.Ranks = ranks
	fromFile.Rank = cmp.Or(fromTitle.Rank, fromFile.Rank)
}

// pipelineCutoff returns the time after which a pipeline's events are left out: shortly after the first stage's
// last event. The later stages keep recording while they wait for the first to export, and that wait would
// look like a pipeline bubble.
func pipelineCutoff(extents []trace.Extent, ranks []trace.Worker, began time.Time) int64 {
	const drainTime = 250 * time.Millisecond // The later stages finish the batches that they hold in this time.
	inFirstStage := map[int32]bool{}
	for _, w := range ranks {
		inFirstStage[w.ID] = w.Ranks["pp"] == 0
	}
	var end int64
	for _, extent := range extents {
		if inFirstStage[extent.Worker] {
			end = max(end, extent.End)
		}
	}
	if end < began.UnixNano() { // The first stage is on another host, or its times are not the wall clock's.
		return math.MaxInt64
	}
	return end + int64(drainTime)
}
