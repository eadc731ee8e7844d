package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	"golang.org/x/sync/errgroup"
)

const (
	// maxParallelSyncs lets the file system commit many files together, which it does if they wait together.
	maxParallelSyncs = 16
	// maxParallelMerges bounds memory, because each merge holds a whole segment.
	maxParallelMerges = 3
)

// segmentStore holds the segment files that a Writer has made. It writes, merges and expires them.
type segmentStore struct {
	dir     string
	traceID string
	// mergeDeadline is set by Writer.Hurry. Optional merges are abandoned once it has passed.
	mergeDeadline atomic.Pointer[time.Time]

	mu         sync.Mutex
	lastNumber int
	// segments are in the order in which they were stored.
	segments []*segment
	// unstored holds the batches that the disk refused, so that a Rolling trace can write them elsewhere.
	unstored []*Batch
	err      error // It is the first failure.
}

// nextName returns an unused name for a segment in the given subdirectory.
func (st *segmentStore) nextName(dir string) string {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.lastNumber++
	return fmt.Sprintf("%s/%08d.arrow", dir, st.lastNumber)
}

// write stores a batch as a segment, and reports whether that succeeded. The segments named in replaces are dropped
// from the store's list, but their files are left for the caller to remove.
func (st *segmentStore) write(name string, batch *Batch, codec ipc.Option, replaces []string) (ok bool) {
	s := &segment{name: name, textSize: batch.textSize()}
	index := segmentIndex{Trace: st.traceID, Name: name, Replaces: replaces}
	content, index, err := encodeSegment(batch, s.dir(), index, codec)
	s.segmentIndex = index
	if err == nil {
		err = os.MkdirAll(filepath.Join(st.dir, s.dir()), 0o777)
	}
	if err == nil {
		err = writeAtomically(st.dir, name, content, len(replaces) > 0)
	}
	if err != nil {
		st.recordFailure(err)
		return false
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	st.segments = slices.DeleteFunc(st.segments, func(old *segment) bool { return slices.Contains(replaces, old.name) })
	s.storedAt = time.Now()
	st.segments = append(st.segments, s)
	return true
}

// keepUnstored remembers a batch that could not be written.
func (st *segmentStore) keepUnstored(batch *Batch) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.unstored = append(st.unstored, batch)
}

// sortedSegments returns the stored segments, ordered by name.
func (st *segmentStore) sortedSegments() []*segment {
	st.mu.Lock()
	defer st.mu.Unlock()
	return slices.SortedFunc(slices.Values(st.segments), func(a, b *segment) int { return cmp.Compare(a.name, b.name) })
}

// recordFailure remembers err, unless it is nil or there has been an earlier failure.
func (st *segmentStore) recordFailure(err error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.err = cmp.Or(st.err, err)
}

// failure returns the first error that the disk gave, or nil.
func (st *segmentStore) failure() error {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.err
}

// sync waits until all segments are on the disk. It is done only at the end, because a capture that waited for each
// segment would drop events whenever the disk was busy.
func (st *segmentStore) sync() {
	var group errgroup.Group
	group.SetLimit(maxParallelSyncs)
	for _, s := range st.sortedSegments() {
		group.Go(func() error {
			file, err := os.OpenFile(filepath.Join(st.dir, s.name), os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			return cmp.Or(file.Sync(), file.Close())
		})
	}
	st.recordFailure(group.Wait())
}

// compact merges neighbouring small segments, and rewrites those whose workers have a shift in time.
// It calls updateManifest after each merge, before it removes the files that were merged.
func (st *segmentStore) compact(shifts map[int32]int64, updateManifest func() error) {
	isShifted := func(s *segment) bool {
		return slices.ContainsFunc(s.Parts, func(p partIndex) bool { return shifts[p.Worker] != 0 })
	}
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxParallelMerges))
	for _, run := range mergeableRuns(st.sortedSegments()) {
		isOptional := !slices.ContainsFunc(run, isShifted)
		if isOptional && (len(run) == 1 || st.isOutOfTime()) {
			continue
		}
		name := st.nextName(run[0].dir())
		group.Go(func() error {
			err := st.merge(name, run, shifts, isOptional)
			if errors.Is(err, errOutOfTime) {
				return nil
			}
			if err != nil {
				return err
			}
			if err := updateManifest(); err != nil {
				return err
			}
			return st.remove(run)
		})
	}
	st.recordFailure(group.Wait())
}

var errOutOfTime = errors.New("no time is left for merging")

// isOutOfTime reports whether the deadline for optional merges has passed.
func (st *segmentStore) isOutOfTime() bool {
	deadline := st.mergeDeadline.Load()
	return deadline != nil && time.Now().After(*deadline)
}

// remove deletes the files of the given segments.
func (st *segmentStore) remove(segments []*segment) error {
	for _, s := range segments {
		if err := os.Remove(filepath.Join(st.dir, s.name)); err != nil {
			return err
		}
	}
	return nil
}

// mergeableRuns splits segments into runs of neighbours, each of which fits in one segment.
func mergeableRuns(segments []*segment) (runs [][]*segment) {
	var rows, textSize int
	for i, s := range segments {
		rows += s.rows()
		textSize += s.textSize
		isFull := rows > maxSegmentRows || textSize > maxSegmentTextBytes
		if i == 0 || s.dir() != segments[i-1].dir() || isFull {
			runs = append(runs, nil)
			rows = s.rows()
			textSize = s.textSize
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], s)
	}
	return runs
}

// merge stores the events of a run of segments as one new segment, with the shifts applied.
// If isOptional is set, it gives up with errOutOfTime when the deadline passes.
func (st *segmentStore) merge(name string, run []*segment, shifts map[int32]int64, isOptional bool) error {
	reader := newReader(st.dir, manifest{}, run)
	reader.shifts = shifts
	var merged Batch
	var rows []int32
	err := reader.Scan(context.Background(), Query{Columns: AllColumns}, func(batch *Batch) error {
		if isOptional && st.isOutOfTime() {
			return errOutOfTime
		}
		rows = batch.selectRows(rows, func(int) bool { return true })
		merged.appendRows(batch, rows)
		return nil
	})
	var replaces []string
	for _, s := range run {
		replaces = append(replaces, s.name)
		err = cmp.Or(err, s.damage())
	}
	if err != nil {
		return err
	}
	st.write(name, &merged, compactCodec, replaces)
	return st.failure()
}

// expireAndRetain expires the segments that were stored before cutoff, and those older than the newest maxEvents
// events. It returns the others, whose files then stay until they are passed to release.
func (st *segmentStore) expireAndRetain(cutoff time.Time, maxEvents int64) []*segment {
	st.mu.Lock()
	defer st.mu.Unlock()
	firstKept := len(st.segments)
	for events := int64(0); firstKept > 0 && events < maxEvents; firstKept-- {
		s := st.segments[firstKept-1]
		if s.storedAt.Before(cutoff) {
			break
		}
		events += int64(s.rows())
		s.readers++
	}
	for _, s := range st.segments[:firstKept] {
		s.expired = true
		st.removeIfUnused(s)
	}
	st.segments = slices.Delete(st.segments, 0, firstKept)
	return slices.Clone(st.segments)
}

// release ends one use of the segments that expireAndRetain returned.
func (st *segmentStore) release(segments []*segment) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, s := range segments {
		s.readers--
		st.removeIfUnused(s)
	}
}

// removeIfUnused deletes the file of a segment that has expired and has no reader. The caller holds st.mu.
func (st *segmentStore) removeIfUnused(s *segment) {
	if s.expired && s.readers == 0 {
		_ = os.Remove(filepath.Join(st.dir, s.name)) // At worst it stays until the directory is removed.
	}
}
