package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/internal/scratch"
)

// Reader reads a trace. It is safe for concurrent use.
type Reader struct {
	folder    string
	manifest  manifest
	segments  []*segment
	shifts    map[int32]int64 // to add to each worker's times
	limits    [][]Query       // from Narrow: of each list, one must choose an event
	filters   []filter        // from Where
	temporary *scratch.Folder // if it came from Temporary
	lender    *workspace      // of the segments, if they came from Recent
}

// Open reads a trace's manifest and the index of each segment, but no events.
func Open(path string) (*Reader, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("%s: %w", path, causeOf(err))
	}
	m, err := readManifest(path)
	if err != nil {
		return nil, err
	}
	segments, strays, err := findSegments(path, m)
	if err != nil {
		return nil, err
	}
	m.Warnings = append(m.Warnings, strayWarnings(path, strays)...)
	return newReader(path, m, segments), nil
}

func newReader(folder string, m manifest, segments []*segment) *Reader {
	// A killed capture can hold events of a worker that its manifest does not list yet.
	workers := map[int32]Worker{}
	for _, s := range segments {
		for _, p := range s.Parts {
			workers[p.Worker] = Worker{ID: p.Worker}
		}
	}
	for _, worker := range m.Workers {
		workers[worker.ID] = worker
	}
	m.Workers = slices.SortedFunc(maps.Values(workers), func(a, b Worker) int { return cmp.Compare(a.ID, b.ID) })
	return &Reader{folder: folder, manifest: m, segments: segments}
}

// Close removes the trace if it came from Temporary.
func (r *Reader) Close() error {
	if lender := r.lender; lender != nil {
		r.lender = nil
		lender.takeBack(r.segments)
	}
	if r.temporary != nil {
		return r.temporary.Remove()
	}
	return nil
}

// Workers returns the trace's workers, ordered by ID.
func (r *Reader) Workers() []Worker { return slices.Clone(r.manifest.Workers) }

// Len returns the number of events and counter samples, less those of segments
// that are known to be damaged.
func (r *Reader) Len() (events int64) {
	for _, s := range r.segments {
		if s.damage() == nil {
			events += int64(s.rows())
		}
	}
	return events
}

// Verify checks every segment now, so that Warnings is complete. Otherwise a
// segment is checked when a scan first needs it. Only ctx makes it fail.
func (r *Reader) Verify(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	for _, s := range r.segments {
		group.Go(func() error {
			if ctx.Err() == nil {
				_ = s.verify(r.folder) // the segment keeps its damage
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// Warnings returns what the trace's writer warned of, and the damage found so far.
func (r *Reader) Warnings() []Warning {
	warnings := slices.Clone(r.manifest.Warnings)
	if !r.manifest.Complete {
		warnings = append(warnings, Warning{
			ID:      "unfinished-capture",
			Message: r.folder + ": the capture is still running, was killed or could not write, so its end is missing",
		})
	}
	for _, s := range r.segments {
		if err := s.damage(); err != nil {
			warnings = append(warnings, r.damageWarning(s, err))
		}
	}
	return warnings
}

func (r *Reader) damageWarning(s *segment, err error) Warning {
	state, advice := "is damaged", "Copy the trace again from where it was made, if it is still there."
	switch {
	case errors.Is(err, fs.ErrNotExist) && !r.manifest.Complete:
		state, advice = "is missing", "If the capture was just ending, read the trace again. Otherwise copy it again."
	case errors.Is(err, fs.ErrPermission):
		state, advice = "cannot be read", "Read it as a user who may."
	}
	lost := "its events are"
	if rows := s.rows(); rows > 0 {
		lost = fmt.Sprintf("its %d events are", rows)
	}
	return Warning{
		"damaged-segment",
		fmt.Sprintf("%s: segment %s %s (%v); %s left out", r.folder, s.name, state, err, lost),
		advice,
	}
}
