package trace

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/kernelight/kernelight/internal/scratch"
)

// WriteOptions adjusts Create.
type WriteOptions struct {
	// Replace allows replacing a trace or a file that is already at the path. That happens only when Close
	// succeeds. Files that others have put in a trace's folder stay.
	Replace bool
}

// Writer writes a trace as a stream, in bounded memory. Nothing appears at its
// path before the first Flush or Close. Close, CloseBeside and Abort must be
// the last calls; the other methods are safe for concurrent use.
type Writer struct {
	path      string
	options   WriteOptions
	workspace *workspace
	folder    *scratch.Folder // It is a hidden draft until it is renamed to path.

	mu       sync.Mutex
	pending  map[string]*Batch // by folder
	codec    ipc.Option
	rows     []int32
	workers  map[int32]Worker
	warnings []Warning
	shifts   map[int32]int64
	placed   string // for Path
	files    []string

	encoding sync.WaitGroup
	spare    chan *Batch // a full batch is traded for one of these, which bounds memory
}

// Create starts a trace. Its error wraps fs.ErrExist if the path is taken.
// It fails while another writer has the same path, even with Replace.
func Create(path string, options WriteOptions) (*Writer, error) {
	path = filepath.Clean(path)
	if err := checkDestination(path, options.Replace); err != nil {
		return nil, err
	}
	draft, err := scratch.Beside(path, 0o777)
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, causeOf(err))
	}
	if draft.HasRival(path) {
		_ = draft.Remove() // A later run removes what stays.
		return nil, errBeingWritten(path)
	}
	w := newWriter(path, draft, small)
	w.options = options
	w.workspace.named = highestSegmentNumber(path)
	return w, nil
}

// Temporary returns the trace that fill writes, kept in the system's temporary
// folder until the reader is closed. fill must not flush or close the writer.
func Temporary(fill func(*Writer) error) (*Reader, error) {
	folder, err := scratch.Temp("trace")
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary trace (set TMPDIR to a writable folder): %w", err)
	}
	w := newWriter("a temporary trace in "+os.TempDir(), folder, quick)
	err = fill(w)
	if err == nil {
		err = w.drain()
	}
	if err != nil {
		w.Abort()
		return nil, err
	}
	reader := newReader(folder.Path, w.manifest(true), w.workspace.sealed())
	reader.temporary, reader.shifts = folder, w.shifts
	return reader, nil
}

func newWriter(path string, folder *scratch.Folder, codec ipc.Option) *Writer {
	spare := make(chan *Batch, min(max(runtime.GOMAXPROCS(0)/2, 2), 4))
	for range cap(spare) {
		spare <- new(Batch)
	}
	return &Writer{
		path:      path,
		workspace: &workspace{folder: folder.Path, traceID: rand.Text()},
		folder:    folder,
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
		if !w.workspace.store(name, batch, codec, nil) {
			w.workspace.keepUnstored(batch)
			batch = new(Batch)
		}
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

func (w *Writer) manifest(complete bool) manifest {
	m := manifest{
		manifestHeader: manifestHeader{formatName, formatVersion},
		ID:             w.workspace.traceID,
		Complete:       complete,
	}
	m.Workers = slices.AppendSeq([]Worker{}, maps.Values(w.workers))
	slices.SortFunc(m.Workers, func(a, b Worker) int { return cmp.Compare(a.ID, b.ID) })
	m.Warnings = slices.SortedFunc(
		slices.Values(w.warnings),
		func(a, b Warning) int { return cmp.Compare(a.Message, b.Message) },
	)
	m.Segments = []string{}
	for _, s := range w.workspace.sealed() {
		m.Segments = append(m.Segments, s.name)
	}
	m.Files = slices.Sorted(slices.Values(w.files))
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
