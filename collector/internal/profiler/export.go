package profiler

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

// export is a profile that has ended, and whose files the engine is writing.
type export struct {
	*Profile
	sink          sink.Sink
	profileLength time.Duration
	exportBegan   time.Time
	stopErr       error // the outcome of the stop request
}

// collect waits for the ranks' files, checks them, and passes their events to the sink. It can return an error
// after it has passed on the ranks that are usable.
func (e *export) collect(ctx context.Context) error {
	files, err := e.waitForFirstFile(ctx)
	if err != nil {
		return err
	}
	reader, err := e.importAllRanks(ctx, files)
	if err != nil {
		return err
	}
	defer reader.Close()
	ranks := e.ranksIn(reader)
	if len(ranks) == 0 {
		return fmt.Errorf("no file in %s is a readable profile of this engine's: %v",
			e.directory.path, reader.Warnings())
	}
	anyKernels, kernelsErr := e.checkKernels(reader, ranks)
	if kernelsErr != nil && !anyKernels {
		return kernelsErr
	}
	if err := e.copyToSink(ctx, reader, ranks); err != nil {
		return err
	}
	// An SGLang that has reached its limit on steps refuses to stop again.
	refusalIsExpected := e.engine == engines.SGLang && e.stepLimit > 0 && isAnswer(e.stopErr)
	if e.stopErr != nil && !refusalIsExpected {
		e.sink.Warn(trace.Warning{
			ID:      finding.ProfilerNotStopped,
			Message: "the engine wrote a profile but did not confirm that it stopped: " + e.stopErr.Error(),
		})
	}
	if len(ranks) < e.expectedRankCount(ranks) {
		return errors.Join(e.reportMissingRanks(ranks), kernelsErr)
	}
	if kernelsErr != nil {
		return kernelsErr
	}
	importLostData := slices.ContainsFunc(reader.Warnings(), func(w trace.Warning) bool { return !w.Harmless() })
	if e.ownsDirectory && !importLostData {
		_ = os.RemoveAll(e.directory.path) // The engine made it, so this user may not be allowed to remove it.
	}
	return nil
}

// waitForFirstFile returns the profile's finished files once there is at least one.
func (e *export) waitForFirstFile(ctx context.Context) ([]string, error) {
	timeout := e.timing.firstFile
	// vLLM's HTTP process can fail the stop at once, while its workers go on to export.
	if e.engine == engines.VLLM && isServerError(e.stopErr) && !mayNotHaveArrived(e.stopErr) {
		timeout = e.unconfirmedExportTimeout()
	}
	files, err := e.directory.waitForFiles(ctx, 1, timeout)
	switch {
	case err != nil || len(files) > 0:
		return files, err
	case e.stopErr != nil:
		return nil, fmt.Errorf("could not stop the engine's profiler: %w", e.stopErr)
	}
	return nil, fmt.Errorf("the engine left no profile in %s; if it runs in a container or on another host, "+
		"run kernelight there, or name a directory that both share with --profile-dir", e.directory.path)
}

// unconfirmedExportTimeout returns how long to wait for an export whose end the engine will not report.
// An export takes longer for a longer profile.
func (e *export) unconfirmedExportTimeout() time.Duration {
	const base, perProfileLength = 2 * time.Minute, 10
	return min(base+perProfileLength*e.profileLength, stopTimeout)
}

// importAllRanks imports the files. While they show that ranks are missing, it waits for more files and imports again.
func (e *export) importAllRanks(ctx context.Context, files []string) (*trace.Reader, error) {
	firstExportTime := time.Since(e.exportBegan)
	for {
		parseRawAscendProfiles(ctx, files, e.sink)
		e.sink.SetStatus(fmt.Sprintf("Reading %d file(s) from %s", len(files), e.directory.path))
		reader, err := importer.Open(ctx, files, importer.Options{KeepGoing: true})
		if err != nil {
			return nil, err
		}
		ranks := e.ranksIn(reader)
		missing := e.expectedRankCount(ranks) - len(ranks)
		if missing <= 0 {
			return reader, nil
		}
		e.sink.SetStatus(fmt.Sprintf("Waiting for %d more rank(s) to export", missing))
		moreFiles, _ := e.directory.waitForFiles(ctx, len(files)+missing, e.missingRankTimeout(ranks, firstExportTime))
		if len(moreFiles) <= len(files) { // What has been read still stands, even if ctx has ended.
			return reader, nil
		}
		files = moreFiles
		if err := reader.Close(); err != nil {
			return nil, err
		}
	}
}

// stagesExportInTurn reports whether the ranks are those of an SGLang pipeline. It answers the stop when its
// first stage has exported, and the other stages follow one at a time.
func (p *Profile) stagesExportInTurn(ranks []trace.Worker) bool {
	return p.engine == engines.SGLang && slices.ContainsFunc(ranks, func(w trace.Worker) bool {
		_, inPipeline := w.Ranks["pp"]
		return inPipeline
	})
}

// missingRankTimeout returns how long the directory may stay unchanged while ranks are missing.
// firstExportTime is how long the first files took.
func (e *export) missingRankTimeout(ranks []trace.Worker, firstExportTime time.Duration) time.Duration {
	// Ranks on other hosts write to their own /tmp, so their files will not come here.
	restAreRemote := e.ownsDirectory && e.client.ProfileDirectory == "" && e.localRankCount() > 0
	switch {
	case len(ranks) < e.localRankCount(), e.stopErr != nil:
		return max(e.unconfirmedExportTimeout(), 2*firstExportTime)
	case restAreRemote:
		return e.timing.lateRank
	case e.stagesExportInTurn(ranks):
		stages := e.expectedRankCount(ranks) / len(ranks)
		return max(e.unconfirmedExportTimeout(), time.Duration(stages)*firstExportTime)
	}
	return e.timing.lateRank + 2*firstExportTime
}

// expectedRankCount returns how many ranks should export. It counts the local processes as well as reading the
// files' world size, which covers only one data-parallel replica.
func (p *Profile) expectedRankCount(ranks []trace.Worker) int {
	expected := p.localRankCount()
	for _, w := range ranks {
		expected = max(expected, int(w.WorldSize.Or(0)))
	}
	return expected
}

// reportMissingRanks warns that some ranks left no file. It also returns an error if any of those is on this machine.
func (e *export) reportMissingRanks(ranks []trace.Worker) error {
	warning := trace.Warning{
		ID: finding.MissingRanks,
		Message: fmt.Sprintf("only %d of the engine's %d ranks left a profile in %s",
			len(ranks), e.expectedRankCount(ranks), e.directory.path),
	}
	if len(ranks) >= e.localRankCount() {
		warning.Advice = "Ranks on other hosts write their files there. " +
			"Copy those over and use `kernelight import`, or give all hosts a shared directory."
		e.sink.Warn(warning)
		return nil
	}
	warning.Advice = "Some ranks on this host are missing. " +
		"See the engine's log; if their files come later, use `kernelight import`."
	e.sink.Warn(warning)
	return errors.New(warning.Message)
}

// ranksIn returns the imported workers that are this engine's ranks. It leaves out those of another engine
// that shares the directory, and vLLM's HTTP process.
func (p *Profile) ranksIn(reader *trace.Reader) []trace.Worker {
	host, _ := os.Hostname() // If it is unknown, no file is taken for another engine's.
	workers := slices.DeleteFunc(reader.Workers(), func(w trace.Worker) bool {
		_, isOurProcess := p.processThatWrote(w)
		if isOurProcess || p.ownsDirectory || w.Host != host {
			return false
		}
		pid := int(w.PID.Or(0))
		return launcher.TitleOf(pid).Engine != "" && p.belongsToAnotherServer(pid)
	})
	isRank := func(w trace.Worker) bool { return w.Device.Known() || w.Rank.Known() || w.Ranks != nil }
	if !slices.ContainsFunc(workers, isRank) {
		return workers
	}
	return slices.DeleteFunc(workers, func(w trace.Worker) bool { return !isRank(w) })
}

// checkKernels fails if an engine on GPUs has recorded no work on them, or if one of its ranks has run steps
// without any. It stores the outcome in the engine's ProfilerLacksCUPTI marker.
func (e *export) checkKernels(reader *trace.Reader, ranks []trace.Worker) (anyKernels bool, err error) {
	filesNameGPU := slices.ContainsFunc(ranks, func(w trace.Worker) bool { return w.DeviceType == "gpu" })
	if !filesNameGPU && !e.serverReportsGPU && !e.hasCUDAWorkers() {
		return false, nil
	}
	hasKernels := map[int32]bool{}
	for _, extent := range reader.Extents() {
		hasKernels[extent.Worker] = hasKernels[extent.Worker] || extent.OnDevice
	}
	ranksWithOnlySteps := 0
	for _, w := range ranks {
		if hasKernels[w.ID] {
			anyKernels = true
		} else if hasSteps(reader, w.ID) {
			ranksWithOnlySteps++
		}
	}
	if e.hasCUDAWorkers() && (anyKernels || ranksWithOnlySteps > 0) { // An idle engine proves nothing.
		e.launcher.SetMarker(launcher.ProfilerLacksCUPTI, !anyKernels)
	}
	const cause = "PyTorch's profiler records none if the probe, Nsight or another tool held CUPTI " +
		"when it first ran. Restart the engine, or record it with the probe"
	switch {
	case ranksWithOnlySteps > 0:
		return anyKernels, fmt.Errorf("the engine's profile in %s has steps but no kernels for %d of %d ranks. %s",
			e.directory.path, ranksWithOnlySteps, len(ranks), cause)
	case !anyKernels:
		return false, fmt.Errorf("the engine's profile in %s has no kernels. "+
			"If it had no requests, record it under load. Otherwise: %s", e.directory.path, cause)
	}
	return true, nil
}

// hasSteps reports whether a worker has any step event.
func hasSteps(reader *trace.Reader, worker int32) (found bool) {
	query := trace.Query{Workers: []int32{worker}, Kinds: []trace.Kind{trace.Step}}
	_ = reader.Scan(context.Background(), query, func(batch *trace.Batch) error { // It cannot fail.
		found = found || batch.Len() > 0
		return nil
	})
	return found
}
