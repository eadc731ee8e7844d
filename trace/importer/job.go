package importer

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/perfetto"
)

// job is one reading of the inputs.
type job struct {
	Options
	inputs []*input
	// sources are the inputs that are read. The nth has the workers whose ids leave n when divided by their number.
	sources    []*input
	totalBytes int64
	doneBytes  atomic.Int64
}

// newJob lists the inputs and finds their formats.
func newJob(ctx context.Context, paths []string, options Options) (*job, error) {
	if options.Note == nil {
		options.Note = func(string) {}
	}
	inputs, err := listInputs(ctx, paths)
	if err != nil {
		return nil, err
	}
	j := &job{Options: options, inputs: inputs}
	if err := j.recogniseAll(ctx); err != nil {
		j.close()
		return nil, err
	}
	return j, nil
}

func (j *job) close() {
	for _, in := range j.inputs {
		in.Close()
	}
}

func (j *job) sourceOf(worker int32) *input { return j.sources[int(worker)%len(j.sources)] }

// mustRead reports whether an input's failure fails the import. One bad file in a folder costs only itself.
func (j *job) mustRead(in *input) bool { return in.folder == "" && !j.KeepGoing }

func (j *job) recogniseAll(ctx context.Context) error {
	var found []*intake.Found
	for _, in := range j.inputs {
		if in.isTrace || in.Err != nil || in.Repeats != "" {
			continue
		}
		in.Progress = j.advance
		if !recogniseUnlessCancelled(ctx, in) {
			return ctx.Err()
		}
		found = append(found, in.Found)
	}
	for _, format := range formats {
		if format.Gather != nil {
			format.Gather(ctx, found)
		}
	}
	j.chooseTraces()
	for _, in := range j.inputs {
		switch {
		case in.Err != nil && j.mustRead(in):
			return named(in.Path, in.Err)
		case in.Err != nil:
			in.Close()
		case in.Source != nil:
			j.sources = append(j.sources, in)
			if info, err := os.Stat(in.Path); err == nil && !info.IsDir() {
				j.totalBytes += info.Size()
			}
		}
	}
	return ctx.Err()
}

// chooseTraces passes over a trace in a folder, which is most likely an earlier import of the files beside it.
// Where the folder has only exports beside it, they may be parts of that trace, which is then read too.
func (j *job) chooseTraces() {
	hasExport, hasProfile := map[string]bool{}, map[string]bool{}
	for _, in := range j.inputs {
		in.isExport = perfetto.IsExport(in.Source)
		hasExport[in.folder] = hasExport[in.folder] || in.isExport
		hasProfile[in.folder] = hasProfile[in.folder] || in.Source != nil && !in.isExport
	}
	for _, in := range j.inputs {
		switch {
		case !in.isTrace || in.Repeats != "":
		case in.folder == "" || hasExport[in.folder] && !hasProfile[in.folder]:
			in.Source = storedTrace(in.Path)
		default:
			in.Err = errTraceInFolder
		}
	}
}

// recogniseUnlessCancelled does not wait for a pipe that has stalled.
func recogniseUnlessCancelled(ctx context.Context, in *input) bool {
	if ctx.Err() != nil {
		return false
	}
	f, done := in.Found, make(chan struct{})
	go func() {
		defer close(done)
		f.Source, f.Err = recognise(ctx, f.Input)
		f.Rest()
	}()
	select {
	case <-done:
		return true
	case <-ctx.Done():
	}
	select {
	case <-done: // in time to remove what it had unpacked
	case <-time.After(200 * time.Millisecond):
		in.Found = &intake.Found{Input: &intake.Input{}} // The old one is still in use, and cannot be closed.
	}
	return false
}

func (j *job) advance(bytes int64) {
	done := j.doneBytes.Add(bytes)
	if j.Progress != nil {
		j.Progress(done, max(done, j.totalBytes))
	}
}

// read writes the events and workers of every source.
func (j *job) read(ctx context.Context, w *trace.Writer) error {
	group, groupCtx := errgroup.WithContext(ctx)
	// Each file keeps about two cores busy by itself.
	group.SetLimit(min((runtime.GOMAXPROCS(0)+1)/2, 4))
	classifier := kernelclass.NewClassifier(j.Collectives...)
	for n, in := range j.sources {
		in.target = &intake.Target{
			Writer: w, Classifier: classifier, Path: in.Path, Name: in.Name,
			FirstID: int32(n), IDStride: int32(len(j.sources)),
		}
		group.Go(func() error { return j.readSource(groupCtx, in) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return j.checkFolders()
}

func (j *job) readSource(ctx context.Context, in *input) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	in.CancelWith(ctx)
	in.Err = in.Source.Import(ctx, in.target)
	in.Source = nil
	if in.Err != nil && (in.target.Events > 0 || ctx.Err() != nil || j.mustRead(in)) {
		return cmp.Or(ctx.Err(), in.failure())
	}
	in.Close()
	in.times = in.target.TimeFilter()
	return nil
}

// checkFolders fails if a folder that the user named has given nothing.
func (j *job) checkFolders() error {
	gave, reasons := map[string]bool{}, map[string]*input{}
	for _, in := range j.inputs {
		gave[in.folder] = gave[in.folder] || in.isRead()
		if in.Err != nil && (reasons[in.folder] == nil || !isUnknown(in.Err)) {
			reasons[in.folder] = in
		}
	}
	for _, in := range j.inputs {
		if in.folder == "" || gave[in.folder] || reasons[in.folder] != in {
			continue
		}
		if !j.KeepGoing {
			return fmt.Errorf("%s: the folder holds no readable trace (%w)", in.folder, in.failure())
		}
		in.standsForFolder = true
	}
	return nil
}

// readAndFinish completes the trace, and reports that it is sound, unless it needs a review.
func (j *job) readAndFinish(ctx context.Context, w *trace.Writer) (sound bool, err error) {
	if err := j.read(ctx, w); err != nil {
		return false, err
	}
	hasFalseTimes := slices.ContainsFunc(j.sources, func(in *input) bool { return in.times != nil })
	workers := w.Workers()
	if hasFalseTimes || j.markExportPauses(workers) || len(j.possibleDuplicates(workers)) > 0 {
		return false, nil
	}
	return true, j.finish(ctx, w)
}

// finish stores the labels and the warnings that only all inputs together show.
func (j *job) finish(ctx context.Context, w *trace.Writer) error {
	for _, in := range j.sources {
		if in.Err != nil {
			continue
		}
		for _, warning := range in.target.Warnings() {
			w.Warn(warning)
		}
	}
	j.warnOfSkipped(ctx, w)
	j.warnOfDuplicates(w)
	j.placeWorkers(w)
	j.checkRanks(w)
	return ctx.Err()
}
