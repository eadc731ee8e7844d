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

// A writer encodes between these numbers of segments at once, depending on the number of CPUs.
const minEncoders, maxEncoders = 2, 4

// WriteOptions holds the options of Create.
type WriteOptions struct {
	// Replace allows replacing a trace or a file that is already at the path. That happens only when Close
	// succeeds. Files that others have put in a trace's directory stay.
	Replace bool
}

// Writer writes a trace as a stream, in bounded memory. Nothing appears at its path before the first Flush or Close.
// Close, CloseBeside and Abort must be the last calls. The other methods are safe for concurrent use.
type Writer struct {
	path    string
	options WriteOptions
	store   *segmentStore
	// draft is the directory that is being written. It is hidden until it is renamed to path.
	draft *scratch.Dir

	mu sync.Mutex
	// pending holds the events that are not in a segment yet, for each segment directory.
	pending       map[string]*Batch
	codec         ipc.Option
	rows          []int32 // It is kept only so that its memory is reused.
	workers       map[int32]Worker
	warnings      []Warning
	shifts        map[int32]int64
	publishedPath string
	files         []string

	encoders sync.WaitGroup
	// spareBatches bounds memory: a full batch is handed to an encoder only in exchange for one of these.
	spareBatches chan *Batch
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
		return nil, fmt.Errorf("cannot write %s: %w", path, withoutPath(err))
	}
	if draft.HasOtherWriter(path) {
		_ = draft.Remove() // A later run removes what stays.
		return nil, errBeingWritten(path)
	}
	w := newWriter(path, draft, compactCodec)
	w.options = options
	w.store.lastNumber = highestSegmentNumber(path)
	return w, nil
}

// Temporary calls fill to write a trace in the system's temporary directory, and returns a reader of it.
// Closing the reader deletes the trace. fill must not flush or close the writer.
func Temporary(fill func(*Writer) error) (*Reader, error) {
	dir, err := scratch.Temp("trace")
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary trace (set TMPDIR to a writable directory): %w", err)
	}
	w := newWriter("a temporary trace in "+os.TempDir(), dir, fastCodec)
	err = fill(w)
	if err == nil {
		err = w.drain()
	}
	if err != nil {
		w.Abort()
		return nil, err
	}
	reader := newReader(dir.Path, w.manifest(true), w.store.sortedSegments())
	reader.shifts = w.shifts
	reader.onClose = dir.Remove
	return reader, nil
}

// newWriter returns a writer that stores its segments in dir. Errors call the trace by path.
func newWriter(path string, dir *scratch.Dir, codec ipc.Option) *Writer {
	spare := make(chan *Batch, min(max(runtime.GOMAXPROCS(0)/2, minEncoders), maxEncoders))
	for range cap(spare) {
		spare <- new(Batch)
	}
	return &Writer{
		path:         path,
		store:        &segmentStore{dir: dir.Path, traceID: rand.Text()},
		draft:        dir,
		codec:        codec,
		pending:      map[string]*Batch{eventsDir: {}, countersDir: {}},
		workers:      map[int32]Worker{},
		shifts:       map[int32]int64{},
		spareBatches: spare,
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

// Shift adds nanoseconds to the start of all of a worker's events, including those already written. It is for sources
// that learn the origin of their clock only at the end.
func (w *Writer) Shift(worker int32, nanoseconds int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shifts[worker] += nanoseconds
}

// Write copies a batch's events into the trace. They may come in any order.
func (w *Writer) Write(batch *Batch) error {
	for row, kind := range batch.Kind {
		end := batch.Start[row] + batch.Duration[row]
		endOverflows := end < batch.Start[row]
		if !kind.isKnown() || batch.Duration[row] < 0 || endOverflows {
			return fmt.Errorf("event %q has no valid kind or duration", batch.Name.At(row))
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for dir := range storedColumns {
		w.rows = batch.selectRows(w.rows, func(row int) bool { return segmentDirFor(batch.Kind[row]) == dir })
		for rows := w.rows; len(rows) > 0; {
			pending := w.pending[dir]
			taken := min(len(rows), maxSegmentRows-pending.Len())
			pending.appendRows(batch, rows[:taken])
			rows = rows[taken:]
			if pending.Len() == maxSegmentRows || pending.textSize() >= maxSegmentTextBytes {
				w.sealPending(dir)
			}
		}
	}
	return w.failure()
}

// sealPending starts writing the pending events of one segment directory as a segment. The caller holds w.mu.
func (w *Writer) sealPending(dir string) {
	batch := w.pending[dir]
	if batch.Len() == 0 {
		return
	}
	w.pending[dir] = <-w.spareBatches
	name := w.store.nextName(dir)
	codec := w.codec
	w.encoders.Go(func() {
		if !w.store.write(name, batch, codec, nil) {
			w.store.keepUnstored(batch)
			batch = new(Batch)
		}
		batch.Reset()
		w.spareBatches <- batch
	})
}

// drain returns once every event written so far is in a segment file.
func (w *Writer) drain() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for dir := range storedColumns {
		w.sealPending(dir)
	}
	w.encoders.Wait()
	return w.failure()
}

// manifest returns a manifest of what has been stored so far. The caller holds w.mu.
func (w *Writer) manifest(complete bool) manifest {
	m := manifest{
		manifestHeader: manifestHeader{formatName, formatVersion},
		ID:             w.store.traceID,
		Complete:       complete,
	}
	m.Workers = slices.AppendSeq([]Worker{}, maps.Values(w.workers))
	slices.SortFunc(m.Workers, func(a, b Worker) int { return cmp.Compare(a.ID, b.ID) })
	m.Warnings = slices.Clone(w.warnings)
	slices.SortFunc(m.Warnings, func(a, b Warning) int { return cmp.Compare(a.Message, b.Message) })
	m.Segments = []string{}
	for _, s := range w.store.sortedSegments() {
		m.Segments = append(m.Segments, s.name)
	}
	m.Files = slices.Sorted(slices.Values(w.files))
	return m
}

// failure returns the first error that the disk gave, wrapped in ErrWrite, or nil.
func (w *Writer) failure() error { return w.wrapWriteError(w.store.failure()) }

// ErrWrite is wrapped by errors that come from the disk rather than from the events.
var ErrWrite = errors.New("cannot write")

// wrapWriteError wraps a disk's error in ErrWrite, and names the trace in place of the working file. It keeps nil.
func (w *Writer) wrapWriteError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w %s: %w", ErrWrite, w.path, withoutPath(err))
}
