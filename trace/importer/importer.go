// Package importer turns other profilers' files into traces.
package importer

import (
	"context"
	"errors"
	"regexp"

	"github.com/kernelight/kernelight/trace"
)

// Options adjusts an import. The functions may be called concurrently.
type Options struct {
	// Collectives adds to the known families of collective kernels.
	Collectives []*regexp.Regexp
	// Encoding names the encoding of text files that have no byte order mark, such as "gbk". It is UTF-8 if empty.
	Encoding string
	// Note, if set, is told of what a user may not expect, such as a README in a folder being skipped.
	// Whatever may be part of a profile and is left out is stored in the trace as a warning.
	Note func(text string)
	// KeepGoing makes a named file or folder that cannot be read a warning, as a file in a folder is.
	KeepGoing bool
	// Progress, if set, is told how many bytes of the files have been read.
	Progress func(done, total int64)
}

// Most inputs are read once, straight into the trace. But a duplicate or a false time shows only when all has been
// read, and a trace's writer cannot take events back. Such inputs are read into a temporary trace, which is reviewed
// and then copied without them.

// Open returns the inputs as one trace: files, folders of them, or traces.
// Anything but a single trace is imported into a temporary one, as is a trace whose collectives are marked anew.
func Open(ctx context.Context, paths []string, options Options) (*trace.Reader, error) {
	if len(paths) == 1 && len(options.Collectives) == 0 && trace.IsTrace(paths[0]) {
		return trace.Open(paths[0])
	}
	j, err := newJob(ctx, paths, options)
	if err != nil {
		return nil, err
	}
	defer j.close()
	var sound bool
	staged, err := trace.Temporary(func(w *trace.Writer) (err error) {
		sound, err = j.readAndFinish(ctx, w)
		return err
	})
	if err != nil || sound {
		return staged, err
	}
	defer staged.Close()
	return trace.Temporary(func(w *trace.Writer) error { return j.review(ctx, staged, w) })
}

// Create imports the inputs into a new trace. If it fails, the output's path is left as it was.
func Create(ctx context.Context, paths []string, output string, write trace.WriteOptions, options Options) error {
	err := create(output, write, func(w *trace.Writer) error { return importInto(ctx, paths, w, options, false) })
	if errors.Is(err, errNeedsReview) {
		return create(output, write, func(w *trace.Writer) error { return importInto(ctx, paths, w, options, true) })
	}
	return err
}

func create(output string, options trace.WriteOptions, fill func(*trace.Writer) error) error {
	w, err := trace.Create(output, options)
	if err != nil {
		return err
	}
	defer w.Abort()
	if err := fill(w); err != nil {
		return err
	}
	return w.Close()
}

var errNeedsReview = errors.New("the inputs must be read again, and reviewed")

func importInto(ctx context.Context, paths []string, w *trace.Writer, options Options, review bool) error {
	j, err := newJob(ctx, paths, options)
	if err != nil {
		return err
	}
	defer j.close()
	if !review && !j.expectsReview() {
		sound, err := j.readAndFinish(ctx, w)
		if err == nil && !sound {
			return errNeedsReview
		}
		return err
	}
	staged, err := trace.Temporary(func(w *trace.Writer) error { return j.read(ctx, w) })
	if err != nil {
		return err
	}
	defer staged.Close()
	return j.review(ctx, staged, w)
}
