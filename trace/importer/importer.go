// Package importer turns other profilers' files into traces.
package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/kineto"
	"github.com/kernelight/kernelight/trace/kernelname"
)

// Options adjusts an import. The functions may be called concurrently.
type Options struct {
	// Collectives adds to the known families of collective kernels.
	Collectives []*regexp.Regexp
	// Skipped, if set, is told of each file in a folder that is no trace.
	Skipped func(reason string)
	// Progress, if set, is told how many bytes of the files have been read.
	Progress func(done, total int64)
}

// Open returns the inputs as one trace: files, folders of them, or traces.
// Anything but a single trace is imported into a temporary one.
func Open(ctx context.Context, paths []string, options Options) (*trace.Reader, error) {
	if len(paths) == 1 && trace.IsTrace(paths[0]) {
		return trace.Open(paths[0])
	}
	return trace.Temporary(func(w *trace.Writer) error { return Import(ctx, paths, w, options) })
}

// Import adds the inputs to a trace that has no workers yet. The losses of a
// file that is cut short or damaged are stored as the trace's warnings.
func Import(ctx context.Context, paths []string, w *trace.Writer, options Options) error {
	if options.Skipped == nil {
		options.Skipped = func(string) {}
	}
	inputs, err := listInputs(paths, options.Skipped)
	if err != nil {
		return err
	}
	j := &job{Options: options, writer: w, imported: map[string]bool{}, rejected: map[string]error{}}
	for _, in := range inputs {
		if info, err := os.Stat(in.path); err == nil && !in.isTrace {
			j.totalBytes += info.Size()
		}
	}
	if err := j.run(ctx, inputs); err != nil {
		return err
	}
	for _, in := range inputs {
		if in.folder != "" && !j.imported[in.folder] {
			return fmt.Errorf("%s: the folder holds no readable trace (%w)", in.folder, j.rejected[in.folder])
		}
	}
	slices.Sort(j.skipped)
	for _, reason := range j.skipped {
		options.Skipped(reason)
	}
	return nil
}

// source is an input whose format has been recognised.
type source interface {
	Import(ctx context.Context, target *intake.Target) error
}

type job struct {
	Options
	writer     *trace.Writer
	totalBytes int64
	doneBytes  atomic.Int64

	mu       sync.Mutex
	imported map[string]bool  // by folder
	rejected map[string]error // by folder: the most telling reason
	skipped  []string
}

func (j *job) run(ctx context.Context, inputs []input) error {
	group, ctx := errgroup.WithContext(ctx)
	// Each file keeps about two cores busy by itself.
	group.SetLimit(min((runtime.GOMAXPROCS(0)+1)/2, 4))
	classifier := kernelname.NewClassifier(j.Collectives...)
	var nextID int32
	for _, in := range inputs {
		if ctx.Err() != nil {
			group.Go(ctx.Err)
			break
		}
		opened, closer, err := j.open(in)
		if err != nil {
			group.Go(func() error { return j.settle(in, err) })
			continue
		}
		target := &intake.Target{
			Writer: j.writer, Classifier: classifier, Path: in.path, Name: in.name,
			FirstID: nextID, IDStride: int32(len(inputs)),
		}
		nextID++
		group.Go(func() error {
			defer closer.Close()
			err := named(in.path, opened.Import(ctx, target))
			if err != nil && !errors.Is(err, intake.ErrUnknownFormat) {
				return err // some of its events may have been written
			}
			return j.settle(in, err)
		})
	}
	return group.Wait()
}

func (j *job) open(in input) (source, io.Closer, error) {
	if in.isTrace {
		reader, err := trace.Open(in.path)
		return storedTrace{reader}, reader, err
	}
	file, err := os.Open(in.path)
	if err != nil {
		return nil, nil, named(in.path, err)
	}
	var opened source
	text, err := intake.Text(countingReader{file, j})
	if err == nil {
		opened, err = kineto.Open(text)
	}
	if err != nil {
		return nil, nil, errors.Join(named(in.path, err), file.Close())
	}
	return opened, file, nil
}

// settle decides what the outcome of an input means for the import. One bad
// file in a folder costs only itself.
func (j *job) settle(in input, err error) error {
	if in.folder == "" {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case err == nil:
		j.imported[in.folder] = true
	case errors.Is(err, intake.ErrUnknownFormat), errors.Is(err, intake.ErrEmpty) && !traceSuffix.MatchString(in.name):
		j.skipped = append(j.skipped, err.Error())
		if j.rejected[in.folder] == nil {
			j.rejected[in.folder] = err
		}
	default: // it may be a rank's file, so every report should say that it is missing
		j.writer.Warn(trace.Warning{ID: "unreadable-input", Message: err.Error() + "; it is left out"})
		j.rejected[in.folder] = err
	}
	return nil
}

var traceSuffix = regexp.MustCompile(`(?i)\.json(\.gz)?$`)

type countingReader struct {
	io.Reader
	job *job
}

func (c countingReader) Read(into []byte) (int, error) {
	n, err := c.Reader.Read(into)
	if done := c.job.doneBytes.Add(int64(n)); c.job.Progress != nil {
		c.job.Progress(done, c.job.totalBytes)
	}
	return n, err
}
