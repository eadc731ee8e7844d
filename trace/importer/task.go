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
	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/perfetto"
)

// importTask is the state of one import, from listing its inputs to storing its warnings.
type importTask struct {
	options Options
	inputs  []*input
	// sources are the inputs that are read. The workers of sources[n] have the ids that leave the remainder n when
	// they are divided by len(sources).
	sources []*input

	unpacker        textio.Unpacker
	unpackProblems  []error
	hasPipedArchive bool

	totalBytes int64
	doneBytes  atomic.Int64
}

// runTask lists the inputs, finds their formats, and calls use with the task. It then removes all temporary files.
func runTask(ctx context.Context, paths []string, options Options, use func(*importTask) error) error {
	if err := textio.CheckEncoding(options.Encoding); err != nil {
		return err
	}
	inputs, err := listInputs(ctx, paths)
	if err != nil {
		return err
	}
	t := &importTask{options: options, inputs: inputs}
	defer t.close()
	err = t.findSources(ctx)
	if err == nil {
		err = use(t)
	}
	return t.withDisplayPaths(err)
}

func (t *importTask) close() {
	for _, in := range t.inputs {
		in.Close()
	}
	_ = t.unpacker.Close() // A later run removes whatever stays.
}

// sourceOf returns the input that a worker came from.
func (t *importTask) sourceOf(workerID int32) *input { return t.sources[int(workerID)%len(t.sources)] }

// isRequired reports whether a failure to read the input fails the whole import. A bad file in a directory does not.
func (t *importTask) isRequired(in *input) bool { return in.wasGiven() && !t.options.KeepGoing }

// findSources recognizes every input, unpacks archives, lets the formats group their files, and fills t.sources.
func (t *importTask) findSources(ctx context.Context) error {
	recognized := map[*input]bool{}
	for pending := t.inputs; len(pending) > 0; pending = t.expandArchives(ctx) {
		for _, in := range pending {
			if in.isTrace || in.Err != nil || in.DuplicateOf != "" {
				continue
			}
			in.Encoding = t.options.Encoding
			in.Progress = t.addProgress
			if err := recognizeUnlessCancelled(ctx, in); err != nil {
				return err
			}
			recognized[in] = true
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var files []*importkit.File
	for _, in := range t.inputs {
		if recognized[in] {
			files = append(files, in.File)
		}
	}
	for _, format := range formats {
		if format.GroupFiles != nil {
			format.GroupFiles(ctx, files)
		}
	}
	t.chooseTraces()
	return cmp.Or(t.collectSources(), ctx.Err())
}

// recognizeUnlessCancelled sets the input's Source or Err. If the context ends first, it returns the context's error
// without waiting for a pipe that has stalled.
func recognizeUnlessCancelled(ctx context.Context, in *input) error {
	const cleanUpTime = 200 * time.Millisecond // It lets the goroutine finish, so that its copy can be removed.
	if ctx.Err() != nil {
		return ctx.Err()
	}
	file := in.File
	done := make(chan struct{})
	go func() {
		defer close(done)
		file.Source, file.Err = recognizeFormat(ctx, file.Input)
		file.Release()
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-time.After(cleanUpTime):
		// The goroutine still uses the old file, so that cannot be closed.
		in.File = &importkit.File{Input: &importkit.Input{}}
	}
	return ctx.Err()
}

// chooseTraces decides which Kernelight traces are read. One that the user named is. One that was found in a directory
// is most likely an earlier import of the files beside it, so it is read only if those files are all Perfetto
// exports, which may be parts of it.
func (t *importTask) chooseTraces() {
	dirHasExport, dirHasProfile := map[string]bool{}, map[string]bool{}
	for _, in := range t.inputs {
		in.isExport = perfetto.IsExport(in.Source)
		if in.isExport {
			dirHasExport[in.givenDir] = true
		} else if in.Source != nil {
			dirHasProfile[in.givenDir] = true
		}
	}
	for _, in := range t.inputs {
		switch {
		case !in.isTrace || in.DuplicateOf != "":
		case in.wasGiven() || dirHasExport[in.givenDir] && !dirHasProfile[in.givenDir]:
			in.Source = traceSource{path: in.Path}
		default:
			in.Err = errTraceInDir
		}
	}
}

// collectSources fills t.sources and t.totalBytes. It fails at the first required input that has an error.
func (t *importTask) collectSources() error {
	for _, in := range t.inputs {
		switch {
		case in.Err != nil && t.isRequired(in):
			return prefixPath(in.Path, in.Err)
		case in.Err != nil:
			in.Close()
		case in.Source != nil:
			t.sources = append(t.sources, in)
			if info, err := os.Stat(in.Path); err == nil && !info.IsDir() {
				t.totalBytes += info.Size()
			}
		}
	}
	return nil
}

func (t *importTask) addProgress(bytes int64) {
	done := t.doneBytes.Add(bytes)
	if t.options.Progress != nil {
		t.options.Progress(done, max(done, t.totalBytes))
	}
}

// importDirectly reads the sources into w, and completes the trace. If the events need filtering, it reports that
// instead, and leaves w holding all of them.
func (t *importTask) importDirectly(ctx context.Context, w *trace.Writer) (needsFilter bool, err error) {
	if err := t.readSources(ctx, w); err != nil {
		return false, err
	}
	hasFalseTimes := slices.ContainsFunc(t.sources, func(in *input) bool { return in.timeFilter != nil })
	workers := w.Workers()
	if hasFalseTimes || t.setPipelineCutoffs(workers) || len(t.possibleDuplicates(workers)) > 0 {
		return true, nil
	}
	return false, t.finish(ctx, w)
}

// readSources writes the events and workers of every source to w. It reads several sources at a time.
func (t *importTask) readSources(ctx context.Context, w *trace.Writer) error {
	const (
		coresPerSource       = 2 // One source keeps about so many busy.
		maxConcurrentSources = 4
	)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(min((runtime.GOMAXPROCS(0)+1)/coresPerSource, maxConcurrentSources))
	classifier := kernelclass.NewClassifier(t.options.Collectives...)
	for n, in := range t.sources {
		in.target = &importkit.Target{
			Writer:     w,
			Classifier: classifier,
			Path:       in.Path,
			Name:       in.Name,
			FirstID:    int32(n),
			IDStride:   int32(len(t.sources)),
		}
		group.Go(func() error { return t.readSource(groupCtx, in) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return t.checkGivenDirs()
}

// readSource imports one source. If an input that is not required fails before its first event, the error stays in
// in.Err to become a warning. Any other failure is returned, because events that were written cannot be taken back.
func (t *importTask) readSource(ctx context.Context, in *input) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	in.CancelWith(ctx)
	in.Err = in.Source.Import(ctx, in.target)
	in.Source = nil
	if in.Err != nil && in.HasInvalidUTF8() {
		in.Err = fmt.Errorf("%w. Also, %w", in.Err, textio.ErrNotUTF8)
	}
	if in.Err != nil && (in.target.Events > 0 || ctx.Err() != nil || t.isRequired(in)) {
		return cmp.Or(ctx.Err(), in.errWithPath())
	}
	in.Close()
	in.timeFilter = in.target.TimeFilter()
	return nil
}

// checkGivenDirs fails if nothing was imported from a directory or archive that the user named. The error is that of
// one of its files, and a damaged profile is preferred to a file of unknown format.
func (t *importTask) checkGivenDirs() error {
	hasImport := map[string]bool{}
	bestExplanation := map[string]*input{}
	for _, in := range t.inputs {
		hasImport[in.givenDir] = hasImport[in.givenDir] || in.isImported()
		if in.Err != nil && (bestExplanation[in.givenDir] == nil || !isUnknownFormat(in.Err)) {
			bestExplanation[in.givenDir] = in
		}
	}
	for _, in := range t.inputs {
		if in.wasGiven() || hasImport[in.givenDir] || bestExplanation[in.givenDir] != in {
			continue
		}
		if !t.options.KeepGoing {
			return fmt.Errorf("%s: it holds no readable trace (%w)", in.givenDir, in.errWithPath())
		}
		in.explainsEmptyDir = true
	}
	return nil
}

// finish stores the sources' warnings, and then the labels and warnings that show only when all inputs are seen
// together.
func (t *importTask) finish(ctx context.Context, w *trace.Writer) error {
	for _, in := range t.sources {
		if in.Err != nil {
			continue
		}
		for _, warning := range in.target.Warnings() {
			t.warn(w, warning)
		}
	}
	t.noteInvalidUTF8()
	t.warnOfUnpackProblems(w)
	t.warnOfSkippedFiles(w)
	t.warnOfDuplicates(w)
	t.labelRuns(w)
	t.checkRanks(w)
	return ctx.Err()
}

// noteInvalidUTF8 tells the user which of the files that were read may need --encoding.
func (t *importTask) noteInvalidUTF8() {
	var paths []string
	for _, in := range t.inputs {
		if in.Err == nil && in.HasInvalidUTF8() {
			paths = append(paths, in.Path)
		}
	}
	if len(paths) > 0 {
		t.note(fmt.Sprintf("note: some text in %s is not valid UTF-8; if names look wrong, %s",
			listSome(paths, ", "), textio.EncodingAdvice))
	}
}
