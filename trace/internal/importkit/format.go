// Package importkit holds what the importers of all formats share: the Format that each one implements, the Input
// that it reads, and the Target and Sink that it writes events to. It also finds events whose times are false.
package importkit

import (
	"context"
	"errors"

	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
)

var (
	// ErrUnknownFormat is wrapped by the error for a file that is not a profile at all, as opposed to a profile
	// that cannot be read.
	ErrUnknownFormat = errors.New("unknown format")
	// ErrNotJSON is wrapped together with ErrUnknownFormat when a file does not even start like JSON.
	ErrNotJSON = errors.New("it is not JSON")
	// ErrEmpty is returned for a file with no content.
	ErrEmpty = errors.New("the file is empty")
)

// Format describes how to import one profiler's files. Only Recognize is required.
type Format struct {
	// Recognize looks at an input's content, and returns the Source that imports it. It returns nil and no error
	// for a file of another format.
	Recognize func(ctx context.Context, in *Input) (Source, error)
	// GroupFiles sees all files, of every format, before any is imported. It merges the files of one recording
	// into one Source, and marks the files that repeat another.
	GroupFiles func(ctx context.Context, all []*File)
	// InferRanks sets the ranks that show only when all workers of one run are seen together.
	InferRanks func(run []*trace.Worker)
}

// Source is an input whose format has been recognized.
type Source interface {
	// Import writes the input's events and workers to the target. Damage after the first event is a warning
	// on the target, and not an error.
	Import(ctx context.Context, target *Target) error
}

// File is an input together with the result of recognizing it. If Source, Err and DuplicateOf are all unset,
// the Source of another file covers this one.
type File struct {
	*Input
	Source Source
	Err    error
	// DuplicateOf is the path of another input that holds this file's events, or empty.
	DuplicateOf string
}

// MarkCovered leaves the file out with no warning, because the Source of another file reads it or makes it needless.
func (f *File) MarkCovered() {
	f.Source = nil
	f.Err = nil
}

// MarkDuplicateOf leaves the file out, and has it reported as a duplicate of the original.
func (f *File) MarkDuplicateOf(original *File) {
	f.MarkCovered()
	f.DuplicateOf = original.Path
}

// DropCompressedCopies returns one of each set of files whose names differ only in a compression suffix, such as
// NAME and NAME.gz. It keeps the one with the most text, since the other may be truncated, and marks the rest as
// duplicates. It is for a GroupFiles that merges files by their names.
func DropCompressedCopies(ctx context.Context, files []*File) []*File {
	var kept []*File
	indexByName := map[string]int{}
	for _, file := range files {
		name := textio.TrimCompressionSuffix(file.Path)
		i, seen := indexByName[name]
		switch {
		case !seen:
			indexByName[name] = len(kept)
			kept = append(kept, file)
		case file.measureText(ctx) > kept[i].measureText(ctx):
			kept[i].MarkDuplicateOf(file)
			kept[i] = file
		default:
			file.MarkDuplicateOf(kept[i])
		}
	}
	return kept
}
