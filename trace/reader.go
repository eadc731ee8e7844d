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
)

// maxParallelVerifications bounds the memory of Verify, which reads each segment whole.
const maxParallelVerifications = 4

// Reader reads a trace. It is safe for concurrent use.
type Reader struct {
	dir      string
	manifest manifest
	segments []*segment
	// shifts holds the nanoseconds to add to each worker's times.
	shifts map[int32]int64
	// narrowings holds the queries of each call of Narrow. An event must match one query of every call.
	narrowings [][]Query
	// filters holds the conditions of each call of Where.
	filters []rowFilter
	// onClose, if set, frees the files that the reader holds.
	onClose func() error
}

// Open reads a trace's manifest and the index of each segment, but no events.
func Open(path string) (*Reader, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("%s: %w", path, withoutPath(err))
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

// newReader returns a reader of the given segments, with the manifest's workers sorted by ID.
func newReader(dir string, m manifest, segments []*segment) *Reader {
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
	return &Reader{dir: dir, manifest: m, segments: segments}
}

// Close frees what the reader holds. It deletes a trace that came from Temporary.
func (r *Reader) Close() error {
	if r.onClose == nil {
		return nil
	}
	return r.onClose()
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

// Verify checks the checksum of every segment now, so that Warnings is complete. Otherwise a segment is checked when
// a scan first needs it. Verify fails only if ctx ends.
func (r *Reader) Verify(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxParallelVerifications))
	for _, s := range r.segments {
		group.Go(func() error {
			if ctx.Err() == nil {
				_ = s.verify(r.dir) // The segment remembers its damage.
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// Warnings returns the warnings that are stored in the trace, and one for each damaged segment found so far.
func (r *Reader) Warnings() []Warning {
	warnings := slices.Clone(r.manifest.Warnings)
	if !r.manifest.Complete {
		warnings = append(warnings, Warning{
			ID:      unfinishedCaptureID,
			Message: r.dir + ": the capture is still running, was killed or could not write, so its end is missing",
		})
	}
	for _, s := range r.segments {
		if err := s.damage(); err != nil {
			warnings = append(warnings, r.damageWarning(s, err))
		}
	}
	return warnings
}

// damageWarning returns the warning for a segment that cannot be read because of err.
func (r *Reader) damageWarning(s *segment, err error) Warning {
	state := "is damaged"
	advice := "Copy the trace again from where it was made, if it is still there."
	switch {
	case errors.Is(err, fs.ErrNotExist) && !r.manifest.Complete:
		state = "is missing"
		advice = "If the capture was just ending, read the trace again. Otherwise copy it again."
	case errors.Is(err, fs.ErrPermission):
		state = "cannot be read"
		advice = "Read it as a user who has permission."
	}
	lost := "its events are"
	if rows := s.rows(); rows > 0 {
		lost = fmt.Sprintf("its %d events are", rows)
	}
	return Warning{
		ID:      damagedSegmentID,
		Message: fmt.Sprintf("%s: segment %s %s (%v); %s left out", r.dir, s.name, state, err, lost),
		Advice:  advice,
	}
}
