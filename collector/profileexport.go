package collector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

const (
	// firstFileTimeout allows for ranks that are still writing when the engine says that it has stopped.
	firstFileTimeout = 10 * time.Second
	lateRankTimeout  = 3 * time.Second
	// An export whose end the engine does not report gets a base time, and a multiple of the time recorded.
	unreportedExportTime = 2 * time.Minute
	exportTimeFactor     = 10
)

// export gathers the files of a profile that has ended.
type export struct {
	*Profile
	sink        Sink
	recorded    time.Duration
	exportBegan time.Time
	stopErr     error
}

func (e *export) collect(ctx context.Context) error {
	timeout := firstFileTimeout
	if failedInServer(e.stopErr) && !mayNotHaveArrived(e.stopErr) &&
		e.kind == vllm { // Its HTTP process can fail at once, while the workers export.
		timeout = e.unreportedTimeout()
	}
	files, err := e.folder.waitForFiles(ctx, 1, timeout)
	switch {
	case err != nil:
		return err
	case len(files) == 0 && e.stopErr != nil:
		return fmt.Errorf("could not stop the engine's profiler: %w", e.stopErr)
	case len(files) == 0:
		return fmt.Errorf("the engine left no profile in %s; if it runs in a container or on another host, "+
			"run kernelight there, or name a folder that both share with --profile-dir", e.folder.path)
	}
	reader, err := e.readAllRanks(ctx, files)
	if err != nil {
		return err
	}
	defer reader.Close()
	ranks := e.ranksIn(reader)
	if len(ranks) == 0 {
		return fmt.Errorf("no file in %s is a readable profile of this engine's: %v", e.folder.path, reader.Warnings())
	}
	anyKernels, kernelsErr := e.checkKernels(reader, ranks)
	if kernelsErr != nil && !anyKernels {
		return kernelsErr
	}
	if err := e.deliver(ctx, reader, ranks); err != nil {
		return err
	}
	// An SGLang that has reached its limit on steps refuses to stop again.
	if e.stopErr != nil && (e.kind == vllm || e.stepLimit == 0 || !refusedWith(e.stopErr)) {
		e.sink.Warn(
			trace.Warning{
				ID:      "profiler-not-stopped",
				Message: "the engine wrote a profile but did not confirm that it stopped: " + e.stopErr.Error(),
			},
		)
	}
	if len(ranks) < e.expectedRanks(ranks) {
		return errors.Join(e.reportMissingRanks(ranks), kernelsErr)
	}
	if kernelsErr != nil {
		return kernelsErr
	}
	lostSome := slices.ContainsFunc(reader.Warnings(), func(w trace.Warning) bool { return !w.Harmless() })
	if e.ours && !lostSome {
		_ = os.RemoveAll(e.folder.path) // it is the engine's, and may not be ours to remove
	}
	return nil
}

func (e *export) unreportedTimeout() time.Duration {
	return min(unreportedExportTime+exportTimeFactor*e.recorded, stopTimeout)
}

// readAllRanks reads the files, waits for those of the ranks that they show to be missing, and reads again.
func (e *export) readAllRanks(ctx context.Context, files []string) (*trace.Reader, error) {
	firstExport := time.Since(e.exportBegan)
	for {
		parseRawFolders(ctx, files, e.sink)
		e.sink.SetStatus(fmt.Sprintf("Reading %d file(s) from %s", len(files), e.folder.path))
		reader, err := importer.Open(ctx, files, importer.Options{KeepGoing: true})
		if err != nil {
			return nil, err
		}
		ranks := e.ranksIn(reader)
		missing := e.expectedRanks(ranks) - len(ranks)
		if missing <= 0 {
			return reader, nil
		}
		e.sink.SetStatus(fmt.Sprintf("Waiting for %d more rank(s) to export", missing))
		more, _ := e.folder.waitForFiles(ctx, len(files)+missing, e.timeoutForMissing(ranks, firstExport))
		if len(more) <= len(files) { // What has been read still stands, even if ctx has ended.
			return reader, nil
		}
		files = more
		if err := reader.Close(); err != nil {
			return nil, err
		}
	}
}

// exportsInTurn is true of SGLang's pipelines. It answers the stop when the first stage has exported, and the others follow.
func (p *Profile) exportsInTurn(ranks []trace.Worker) bool {
	return p.kind == sglang && slices.ContainsFunc(ranks, func(w trace.Worker) bool {
		_, inPipeline := w.Ranks["pp"]
		return inPipeline
	})
}

// endOfFirstStage returns when the profile of a pipeline ended. The later stages record
// on while they wait for the first to export, and that would pass for a bubble.
func endOfFirstStage(extents []trace.Extent, ranks []trace.Worker, began time.Time) int64 {
	const drainTime = 250 * time.Millisecond // in which the later stages finish the batches that they hold
	var end int64
	for _, extent := range extents {
		if slices.ContainsFunc(
			ranks,
			func(w trace.Worker) bool { return w.ID == extent.Worker && w.Ranks["pp"] == 0 },
		) {
			end = max(end, extent.End)
		}
	}
	if end < began.UnixNano() { // The first stage is on another host, or its times are not the wall clock's.
		return math.MaxInt64
	}
	return end + int64(drainTime)
}

// timeoutForMissing returns how long the folder may stay unchanged while ranks are missing.
func (e *export) timeoutForMissing(ranks []trace.Worker, firstExport time.Duration) time.Duration {
	restAreElsewhere := e.ours && e.client.ProfileFolder == "" && e.localRanks() > 0
	switch {
	case len(ranks) < e.localRanks(), e.stopErr != nil:
		return max(e.unreportedTimeout(), 2*firstExport)
	case e.exportsInTurn(ranks) && !restAreElsewhere:
		stages := e.expectedRanks(ranks) / len(ranks)
		return max(e.unreportedTimeout(), time.Duration(stages)*firstExport)
	case restAreElsewhere:
		return lateRankTimeout
	}
	return lateRankTimeout + 2*firstExport
}

// localRanks counts the workers that are known to be this engine's, and that are still alive.
func (p *Profile) localRanks() (count int) {
	for _, w := range p.workers {
		if p.launcher.isAncestorOf(w.pid()) && w.Worker.Ranks != nil && commandLine(w.pid()) != nil {
			count++
		}
	}
	return count
}

// expectedRanks counts the processes too, since a file's world size covers only its own data-parallel replica.
func (p *Profile) expectedRanks(ranks []trace.Worker) int {
	expected := p.localRanks()
	for _, w := range ranks {
		expected = max(expected, int(w.WorldSize.Or(0)))
	}
	return expected
}

// reportMissingRanks returns an error if a rank on this machine is among them.
func (e *export) reportMissingRanks(ranks []trace.Worker) error {
	warning := trace.Warning{
		ID: "missing-ranks",
		Message: fmt.Sprintf(
			"only %d of the engine's %d ranks left a profile in %s",
			len(ranks),
			e.expectedRanks(ranks),
			e.folder.path,
		),
		Advice: "Ranks on other hosts write there. Copy their files over and use `kernelight import`, or give them all a shared folder.",
	}
	if len(ranks) >= e.localRanks() {
		e.sink.Warn(warning)
		return nil
	}
	warning.Advice = "Some on this host are missing. See the engine's log; if their files come later, use `kernelight import`."
	e.sink.Warn(warning)
	return errors.New(warning.Message)
}

// ranksIn leaves out the profile of vLLM's HTTP process, which is no rank, and those of another engine that shares the folder.
func (p *Profile) ranksIn(reader *trace.Reader) []trace.Worker {
	host, _ := os.Hostname() // If it is unknown, no file is taken for another engine's.
	workers := slices.DeleteFunc(reader.Workers(), func(w trace.Worker) bool {
		if _, isOurs := p.processOf(w); isOurs || p.ours || w.Host != host {
			return false
		}
		pid := int(w.PID.Or(0))
		return titleOf(pid).engine != "" && p.isOfAnotherEngine(pid)
	})
	isRank := func(w trace.Worker) bool { return w.Device.Known() || w.Rank.Known() || w.Ranks != nil }
	if !slices.ContainsFunc(workers, isRank) {
		return workers
	}
	return slices.DeleteFunc(workers, func(w trace.Worker) bool { return !isRank(w) })
}

// processOf finds the process that wrote a file, which holds the pid that it has in its container.
func (p *Profile) processOf(w trace.Worker) (Process, bool) {
	for _, process := range p.workers {
		if p.launcher.engine != "" && trace.Some(int64(cmp.Or(innerPID(process.pid()), process.pid()))) == w.PID {
			return process, true
		}
	}
	return Process{}, false
}

// checkKernels fails if an engine on GPUs has recorded no work on them, or one of its ranks has run steps without any.
func (e *export) checkKernels(reader *trace.Reader, ranks []trace.Worker) (anyKernels bool, err error) {
	onGPU := e.usesGPU || e.hasCUDAWorkers() ||
		slices.ContainsFunc(ranks, func(w trace.Worker) bool { return w.DeviceType == "gpu" })
	if !onGPU {
		return false, nil
	}
	hasKernels := map[int32]bool{}
	for _, extent := range reader.Extents() {
		hasKernels[extent.Worker] = hasKernels[extent.Worker] || extent.OnDevice
	}
	lockedOut := 0
	for _, w := range ranks {
		if hasKernels[w.ID] {
			anyKernels = true
		} else if hasSteps(reader, w.ID) {
			lockedOut++
		}
	}
	if e.hasCUDAWorkers() && (anyKernels || lockedOut > 0) {
		e.launcher.remember(profilerLacksCUPTI, !anyKernels)
	}
	const cause = "PyTorch's profiler records none if the probe, Nsight or another tool held CUPTI when it first ran. " +
		"Restart the engine, or record it with the probe"
	switch {
	case lockedOut > 0:
		return anyKernels, fmt.Errorf(
			"the engine's profile in %s has steps but no kernels for %d of %d ranks. %s",
			e.folder.path,
			lockedOut,
			len(ranks),
			cause,
		)
	case !anyKernels:
		return false, fmt.Errorf(
			"the engine's profile in %s has no kernels. If it had no requests, record it under load. Otherwise: %s",
			e.folder.path,
			cause,
		)
	}
	return true, nil
}

func hasSteps(reader *trace.Reader, worker int32) (found bool) {
	query := trace.Query{Workers: []int32{worker}, Kinds: []trace.Kind{trace.Step}}
	_ = reader.Scan(context.Background(), query, func(batch *trace.Batch) error { // It cannot fail.
		found = found || batch.Len() > 0
		return nil
	})
	return found
}

func (e *export) deliver(ctx context.Context, reader *trace.Reader, ranks []trace.Worker) error {
	ids := map[int32]int32{}
	query := trace.Query{Columns: trace.AllColumns}
	for _, w := range ranks {
		ids[w.ID] = e.sink.NewWorkerID()
		query.Workers = append(query.Workers, w.ID)
	}
	role, version := e.launcher.role(), installedVersion(e.launcher.pid, e.kind)
	arguments := redact.Arguments(e.launcher.arguments)
	for _, w := range ranks {
		w.ID, w.Engine, w.Role, w.Arguments = ids[w.ID], e.kind, role, arguments
		if w.SharesProcessWith.Known() {
			w.SharesProcessWith = trace.Some(int64(ids[int32(w.SharesProcessWith.Or(0))]))
		}
		if w.Host == "" && e.launcher.engine != "" {
			w.Host, _ = os.Hostname() // stays unknown on failure
		}
		if process, found := e.processOf(w); found {
			takeRanks(&w, process.Worker)
		}
		w.Versions = maps.Clone(w.Versions)
		setVersion(&w, e.kind, version)
		e.sink.SetWorker(w)
	}
	for _, warning := range reader.Warnings() {
		e.sink.Warn(warning)
	}
	until := int64(math.MaxInt64)
	if e.exportsInTurn(ranks) {
		until = endOfFirstStage(reader.Extents(), ranks, e.began)
	}
	return reader.Scan(ctx, query, func(batch *trace.Batch) error {
		for row := range batch.Len() {
			event := batch.Event(row)
			if event.Start+event.Duration > until {
				continue
			}
			event.Worker = ids[event.Worker]
			e.sink.Add(&event)
		}
		return nil
	})
}

// takeRanks completes a file's ranks from its process's title. For a dense model, vLLM's
// file names give only a rank, and that counts from 0 in every data-parallel replica.
func takeRanks(w *trace.Worker, process trace.Worker) {
	if len(process.Ranks) == 0 {
		return
	}
	ranks := map[string]int{}
	maps.Copy(ranks, w.Ranks)
	maps.Copy(ranks, process.Ranks)
	w.Ranks = ranks
	w.Rank = cmp.Or(process.Rank, w.Rank)
}
