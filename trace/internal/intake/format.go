// Package intake is what the importers of all formats share.
package intake

import (
	"context"
	"errors"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

// ErrUnknownFormat is wrapped when a file is no trace at all, as opposed to a
// trace that cannot be read.
var ErrUnknownFormat = errors.New("unknown format")

// ErrNotJSON goes with ErrUnknownFormat when a file does not even begin like JSON.
var ErrNotJSON = errors.New("it is not JSON")

// Format is one profiler's files.
type Format struct {
	// Recognise looks at an input's content. It returns neither a source nor
	// an error for a file that is not its own.
	Recognise func(ctx context.Context, in *Input) (Source, error)
	// Gather, if set, sees all inputs before any is imported. It joins the
	// files of one recording, and sets aside those that repeat another.
	Gather func(ctx context.Context, all []*Found)
	// Place, if set, labels the workers of one run by what only shows when they are seen together.
	Place func(run []*trace.Worker)
}

// Source is an input whose format has been recognised.
type Source interface {
	Import(ctx context.Context, target *Target) error
}

// Found is what is to become of an input. With neither Source nor Err, another input's source covers it.
type Found struct {
	*Input
	Source Source
	Err    error
	// Repeats, if set, says which other input holds this one's events.
	Repeats string
}

// Join leaves out an input that another input's source reads.
func (f *Found) Join() { f.Source, f.Err = nil, nil }

// SetAside leaves out an input whose events another one holds.
func (f *Found) SetAside(other *Found) { f.Source, f.Err, f.Repeats = nil, nil, other.Path }

// WithoutPackedTwins is for a Gather that joins files by their names. Where both NAME and NAME.gz are there, it sets
// aside the one with less text.
func WithoutPackedTwins(ctx context.Context, files []*Found) (kept []*Found) {
	places := map[string]int{}
	for _, f := range files {
		name := strings.TrimSuffix(f.Path, ".gz")
		place, isTwin := places[name]
		switch {
		case !isTwin:
			places[name] = len(kept)
			kept = append(kept, f)
		case f.TextSize(ctx) > kept[place].TextSize(ctx):
			kept[place].SetAside(f)
			kept[place] = f
		default:
			f.SetAside(kept[place])
		}
	}
	return kept
}
