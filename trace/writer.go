package trace

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v17/arrow/ipc"
)

// WriteOptions adjusts Create.
type WriteOptions struct {
	// Replace allows replacing a trace or a file that is already at the path.
	Replace bool
}

// Writer writes a trace as a stream, in bounded memory. Nothing appears at its
// path before the first Flush or Close. Close and Abort must be the last
// calls; the other methods are safe for concurrent use.
type Writer struct {
	path      string
	options   WriteOptions
	workspace *workspace

	mu       sync.Mutex
	pending  map[string]*Batch // by folder
	codec    ipc.Option
	rows     []int32
	workers  map[int32]Worker
	warnings []Warning
	shifts   map[int32]int64

	encoding sync.WaitGroup
	spare    chan *Batch // a full batch is traded for one of these, which bounds memory
}

// Create starts a trace. Its error wraps fs.ErrExist if the path is taken.
func Create(path string, options WriteOptions) (*Writer, error) {
	path = filepath.Clean(path)
	if err := checkDestination(path, options.Replace); err != nil {
		return nil, err
	}
	draft := filepath.Join(filepath.Dir(path), hiddenName(filepath.Base(path)))
	if err := os.Mkdir(draft, 0o777); err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, causeOf(err))
	}
	w := newWriter(path, draft, small)
	w.options = options
	return w, nil
}

// Temporary returns the trace that fill writes, kept in the system's temporary
// folder until the reader is closed. fill must not flush or close the writer.
func Temporary(fill func(*Writer) error) (*Reader, error) {
	folder, err := os.MkdirTemp("", "kernelight-")
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary trace (set TMPDIR to a writable folder): %w", err)
	}
	w := newWriter("a temporary trace in "+os.TempDir(), folder, quick)
	if err = fill(w); err == nil {
		err = w.drain()
	}
	if err != nil {
		w.Abort()
		return nil, err
	}
	reader := newReader(folder, w.manifest(true), w.workspace.sealed())
	reader.temporary, reader.shifts = true, w.shifts
	return reader, nil
}

func newWriter(path, folder string, codec ipc.Option) *Writer {
	spare := make(chan *Batch, min(max(runtime.GOMAXPROCS(0)/2, 2), 4))
	for range cap(spare) {
		spare <- new(Batch)
	}
	return &Writer{
		path:      path,
		workspace: &workspace{folder: folder},
		codec:     codec,
		pending:   map[string]*Batch{eventsFolder: {}, countersFolder: {}},
		workers:   map[int32]Worker{},
		shifts:    map[int32]int64{},
		spare:     spare,
	}
}

// SetWorker adds a worker, or updates the one with the same ID.
func (w *Writer) SetWorker(worker Worker) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.workers[worker.ID] = worker
}

// Workers returns the workers that have been set, ordered by ID.
func (w *Writer) Workers() []Worker {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.manifest(false).Workers
}

// Warn stores a warning, which every report on the trace then shows.
func (w *Writer) Warn(warning Warning) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.warnings = append(w.warnings, warning)
}

// Shift has Close move all of a worker's events, for sources that learn their
// clock's origin only at the end.
func (w *Writer) Shift(worker int32, nanoseconds int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shifts[worker] += nanoseconds
}

// Write copies a batch's events into the trace. They may come in any order.
func (w *Writer) Write(batch *Batch) error {
	for row, kind := range batch.Kind {
		if start := batch.Start[row]; !kind.known() || batch.Duration[row] < 0 || start+batch.Duration[row] < start {
			return fmt.Errorf("event %q has no valid kind or duration", batch.Name.At(row))
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for folder := range storedColumns {
		w.rows = batch.selectRows(w.rows, func(row int) bool { return folderOf(batch.Kind[row]) == folder })
		for rows := w.rows; len(rows) > 0; {
			pending := w.pending[folder]
			taken := min(len(rows), segmentRows-pending.Len())
			pending.appendRows(batch, rows[:taken])
			rows = rows[taken:]
			if pending.Len() == segmentRows || pending.textSize() >= segmentTextSize {
				w.sealPending(folder)
			}
		}
	}
	return w.failure()
}

// sealPending hands a folder's pending events to an encoder. It needs w.mu.
func (w *Writer) sealPending(folder string) {
	batch := w.pending[folder]
	if batch.Len() == 0 {
		return
	}
	w.pending[folder] = <-w.spare
	name, codec := w.workspace.nextName(folder), w.codec
	w.encoding.Go(func() {
		w.workspace.store(name, batch, codec, nil)
		batch.Reset()
		w.spare <- batch
	})
}

// drain returns once every event written so far is in a segment.
func (w *Writer) drain() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for folder := range storedColumns {
		w.sealPending(folder)
	}
	w.encoding.Wait()
	return w.failure()
}

// Flush puts what has been written so far at the trace's path, where it opens
// even if the process is then killed.
func (w *Writer) Flush() error {
	if err := w.drain(); err != nil {
		return err
	}
	return w.publish(false)
}

// Close merges small segments and finishes the trace. If it fails, what was
// flushed stays, marked as unfinished, and nothing else does.
func (w *Writer) Close() error {
	err := w.drain()
	if err == nil {
		w.workspace.compact(w.shifts)
		w.workspace.sync()
		err = w.failure()
	}
	if err == nil {
		err = w.publish(true)
	}
	if err != nil {
		w.Abort()
	}
	return err
}

// Abort stops writing and deletes the trace, unless it has been flushed.
// After Close it does nothing.
func (w *Writer) Abort() {
	w.encoding.Wait()
	if w.workspace.folder != w.path {
		_ = os.RemoveAll(w.workspace.folder) // the caller already has an error to report
	}
}

func (w *Writer) publish(complete bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.encoding.Wait() // no file may be on its way while the folder moves
	folder, m := w.workspace.folder, w.manifest(complete)
	err := os.MkdirAll(filepath.Join(folder, eventsFolder), 0o777)
	if err == nil {
		err = m.write(folder, complete)
	}
	if err != nil {
		return w.cannotWrite(err)
	}
	if folder != w.path {
		if err := moveIntoPlace(folder, w.path, w.options.Replace); err != nil {
			return err
		}
		w.workspace.folder = w.path
		w.codec = quick // a capture must keep up; Close packs what it merges tighter
	}
	return nil
}

func (w *Writer) manifest(complete bool) manifest {
	m := manifest{manifestHeader: manifestHeader{formatName, formatVersion}, Complete: complete}
	m.Workers = slices.AppendSeq([]Worker{}, maps.Values(w.workers))
	slices.SortFunc(m.Workers, func(a, b Worker) int { return cmp.Compare(a.ID, b.ID) })
	m.Warnings = slices.SortedFunc(slices.Values(w.warnings), func(a, b Warning) int { return cmp.Compare(a.Message, b.Message) })
	if complete {
		for _, s := range w.workspace.sealed() {
			m.Segments = append(m.Segments, s.name)
		}
	}
	return m
}

func (w *Writer) failure() error { return w.cannotWrite(w.workspace.failure()) }

// ErrWrite is wrapped by errors that come from the disk rather than from the events.
var ErrWrite = errors.New("cannot write")

func (w *Writer) cannotWrite(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w %s: %w", ErrWrite, w.path, causeOf(err))
}
