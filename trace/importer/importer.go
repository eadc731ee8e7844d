// Package importer converts other profilers' files to Kernelight traces. docs/importing.md lists the formats.
//
// Open and Options are a stable API. Create serves the kernelight command, and may change.
package importer

import (
	"context"
	"errors"
	"regexp"

	"github.com/kernelight/kernelight/trace"
)

// Options adjusts an import. Its functions may be called concurrently.
type Options struct {
	// Collectives match the names of more kernels to count as collectives, besides the built-in families.
	Collectives []*regexp.Regexp
	// Encoding names the encoding of text files that have no byte order mark, such as "gbk". It is UTF-8 if empty.
	Encoding string
	// Note, if set, is called with remarks for the user, such as that a README in a directory was skipped.
	// If something that may be part of a profile is left out, that is stored in the trace as a warning instead.
	Note func(text string)
	// KeepGoing turns the failure to read one of the given paths into a warning. For a file that is found in a
	// directory, it always is one.
	KeepGoing bool
	// Progress, if set, is called with the number of bytes of the files that have been read, and their total.
	Progress func(done, total int64)
}

// Most inputs are read once, straight into the trace. But a duplicate or a false time shows only when everything has
// been read, and a trace's writer cannot take events back. In that case the events are first staged in a temporary
// trace, and then copied from there through a filter.

// Open returns the inputs as one trace. Each path is a profiler's file, a Kernelight trace, a directory of those,
// or a zip or tar archive of such a directory. Files may be compressed with gzip, zstd, xz or bzip2.
//
// A single trace is opened in place, unless Options.Collectives is set. Anything else is imported into a temporary
// trace, which closing the reader removes.
func Open(ctx context.Context, paths []string, options Options) (*trace.Reader, error) {
	if len(paths) == 1 && len(options.Collectives) == 0 && trace.IsTrace(paths[0]) {
		return trace.Open(paths[0])
	}
	var reader *trace.Reader
	err := runTask(ctx, paths, options, func(t *importTask) (err error) {
		reader, err = t.importToTemporary(ctx)
		return err
	})
	return reader, err
}

// importToTemporary imports the sources into a temporary trace. If that needs filtering, it is copied to a second one.
func (t *importTask) importToTemporary(ctx context.Context) (*trace.Reader, error) {
	var needsFilter bool
	staged, err := trace.Temporary(func(w *trace.Writer) (err error) {
		needsFilter, err = t.importDirectly(ctx, w)
		return err
	})
	if err != nil || !needsFilter {
		return staged, err
	}
	defer staged.Close()
	return trace.Temporary(func(w *trace.Writer) error { return t.copyFiltered(ctx, staged, w) })
}

// errNeedsFilter ends an attempt to import straight into the output.
var errNeedsFilter = errors.New("the inputs must be read again, and filtered")

// Create imports the same inputs as Open into a new trace at the output path. If it fails, that path is left as it was.
func Create(ctx context.Context, paths []string, output string, write trace.WriteOptions, options Options) error {
	attempt := func(mustFilter bool) error {
		w, err := trace.Create(output, write)
		if err != nil {
			return err
		}
		defer w.Abort()
		err = runTask(ctx, paths, options, func(t *importTask) error { return t.importTo(ctx, w, mustFilter) })
		if err != nil {
			return err
		}
		return w.Close()
	}
	err := attempt(false)
	if errors.Is(err, errNeedsFilter) {
		return attempt(true)
	}
	return err
}

// importTo imports the sources into w. Unless filtering is required or likely to be, it writes to w directly,
// and returns errNeedsFilter if that turns out to have been wrong.
func (t *importTask) importTo(ctx context.Context, w *trace.Writer, mustFilter bool) error {
	if !mustFilter && !t.shouldStage() {
		needsFilter, err := t.importDirectly(ctx, w)
		if needsFilter {
			return errNeedsFilter
		}
		return err
	}
	staged, err := trace.Temporary(func(w *trace.Writer) error { return t.readSources(ctx, w) })
	if err != nil {
		return err
	}
	defer staged.Close()
	return t.copyFiltered(ctx, staged, w)
}
