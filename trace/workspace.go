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

// workspace is the set of segment files that a Writer has made.
type workspace struct {
	folder  string
	traceID string
	// mergeUntil is set once the writer is in a hurry. Merges that can be left out are given up then.
	mergeUntil atomic.Pointer[time.Time]

	mu       sync.Mutex
	named    int
	segments []*segment
	unstored []*Batch // for CopyTo: those that the disk refused
	err      error    // the first failure
}

func (ws *workspace) nextName(folder string) string {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.named++
	return fmt.Sprintf("%s/%08d.arrow", folder, ws.named)
}

// store writes a batch as a segment, which takes the place of those that it replaces. Their files stay.
func (ws *workspace) store(name string, batch *Batch, codec ipc.Option, replaces []string) (ok bool) {
	s := &segment{name: name, textSize: batch.textSize()}
	index := segmentIndex{Trace: ws.traceID, Name: name, Replaces: replaces}
	content, index, err := encodeSegment(batch, s.folder(), index, codec)
	s.segmentIndex = index
	if err == nil {
		err = os.MkdirAll(filepath.Join(ws.folder, s.folder()), 0o777)
	}
	if err == nil {
		err = writeWhole(ws.folder, name, content, len(replaces) > 0)
	}
	if err != nil {
		ws.fail(err)
		return false
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.segments = slices.DeleteFunc(ws.segments, func(old *segment) bool { return slices.Contains(replaces, old.name) })
	ws.segments, s.stored = append(ws.segments, s), time.Now()
	return true
}

func (ws *workspace) keepUnstored(batch *Batch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.unstored = append(ws.unstored, batch)
}

func (ws *workspace) sealed() []*segment {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return slices.SortedFunc(slices.Values(ws.segments), func(a, b *segment) int { return cmp.Compare(a.name, b.name) })
}

func (ws *workspace) fail(err error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.err = cmp.Or(ws.err, err)
}

func (ws *workspace) failure() error {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return ws.err
}

// sync waits for the disk. It is left to the end, because a capture that
// waited for each segment would drop events whenever the disk was busy.
func (ws *workspace) sync() {
	const atOnce = 16 // A file system commits together the files that wait together.
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, s := range ws.sealed() {
		group.Go(func() error {
			file, err := os.OpenFile(filepath.Join(ws.folder, s.name), os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			return cmp.Or(file.Sync(), file.Close())
		})
	}
	ws.fail(group.Wait())
}

// compact merges neighbouring small segments, and applies shifts in time.
// It calls relist after each merge, before it removes the files that were merged.
func (ws *workspace) compact(shifts map[int32]int64, relist func() error) {
	isShifted := func(s *segment) bool {
		return slices.ContainsFunc(s.Parts, func(p part) bool { return shifts[p.Worker] != 0 })
	}
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), 3))
	for _, run := range mergeableRuns(ws.sealed()) {
		isOptional := !slices.ContainsFunc(run, isShifted)
		if isOptional && (len(run) == 1 || ws.isOutOfTime()) {
			continue
		}
		name := ws.nextName(run[0].folder())
		group.Go(func() error {
			err := ws.rewrite(name, run, shifts, isOptional)
			if errors.Is(err, errOutOfTime) {
				return nil
			}
			if err != nil {
				return err
			}
			if err := relist(); err != nil {
				return err
			}
			return ws.remove(run)
		})
	}
	ws.fail(group.Wait())
}

var errOutOfTime = errors.New("no time is left for merging")

func (ws *workspace) isOutOfTime() bool {
	deadline := ws.mergeUntil.Load()
	return deadline != nil && time.Now().After(*deadline)
}

func (ws *workspace) remove(segments []*segment) error {
	for _, s := range segments {
		if err := os.Remove(filepath.Join(ws.folder, s.name)); err != nil {
			return err
		}
	}
	return nil
}

// mergeableRuns groups neighbours that fit in one segment.
func mergeableRuns(segments []*segment) (runs [][]*segment) {
	var rows, textSize int
	for i, s := range segments {
		rows, textSize = rows+s.rows(), textSize+s.textSize
		if i == 0 || s.folder() != segments[i-1].folder() || rows > segmentRows || textSize > segmentTextSize {
			runs = append(runs, nil)
			rows, textSize = s.rows(), s.textSize
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], s)
	}
	return runs
}

func (ws *workspace) rewrite(name string, run []*segment, shifts map[int32]int64, isOptional bool) error {
	reader := newReader(ws.folder, manifest{}, run)
	reader.shifts = shifts
	var merged Batch
	var rows []int32
	err := reader.Scan(context.Background(), Query{Columns: AllColumns}, func(batch *Batch) error {
		if isOptional && ws.isOutOfTime() {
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
	ws.store(name, &merged, small, replaces)
	return ws.failure()
}
