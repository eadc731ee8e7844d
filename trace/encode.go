package trace

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/kernelight/kernelight/trace/internal/arrowfile"
	"github.com/kernelight/kernelight/trace/internal/checksum"
)

// These are the two ways to compress a segment.
var (
	// compactCodec gives the smaller files, for a trace that is kept.
	compactCodec = ipc.WithZstd()
	// fastCodec is quick enough to keep up with a capture.
	fastCodec = ipc.WithLZ4()
)

// storedColumns says which columns the segments of each directory hold.
var storedColumns = map[string]Columns{
	eventsDir:   AllColumns &^ ColumnValue,
	countersDir: ColumnName | ColumnDevice | ColumnAttributes | ColumnValue,
}

// segmentDirFor returns the subdirectory of a trace in which events of a kind are stored.
func segmentDirFor(kind Kind) string {
	if kind == Counter {
		return countersDir
	}
	return eventsDir
}

// encodeSegment returns a batch as a checksummed Arrow file. It also returns the index with the file's parts added.
func encodeSegment(batch *Batch, dir string, index segmentIndex, codec ipc.Option) ([]byte, segmentIndex, error) {
	groups := groupRows(batch)
	for _, rows := range groups {
		index.Parts = append(index.Parts, describePart(batch, rows))
	}
	indexText, err := json.Marshal(index)
	if err != nil {
		return nil, index, err
	}
	metadata := arrow.NewMetadata([]string{checksum.Key}, []string{checksum.Value(indexText)})
	stored := slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return !c.isIn(storedColumns[dir]) })
	builder := newRecordBuilder(batch, stored, &metadata)

	var out appendOnlyFile
	allocator := ipc.WithAllocator(arrowfile.PooledAllocator)
	writer, err := ipc.NewFileWriter(&out, ipc.WithSchema(builder.schema), allocator, codec)
	if err != nil {
		return nil, index, err
	}
	for _, rows := range groups {
		record := builder.record(rows)
		err := writer.Write(record)
		record.Release()
		if err != nil {
			return nil, index, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, index, err
	}
	return out.Bytes(), index, checksum.Apply(out.Bytes())
}

// groupRows splits a batch's rows into the parts of a segment, ordered by worker.
// Each worker gets one part for its device events and one for its other events.
func groupRows(batch *Batch) [][]int32 {
	// groupNumbers holds the positions of a worker's two groups, counting from 1. Zero means that there is none yet.
	type groupNumbers struct{ device, other int }
	var groups [][]int32
	byWorker := map[int32]*groupNumbers{}
	var current *groupNumbers
	for row, worker := range batch.Worker {
		if row == 0 || worker != batch.Worker[row-1] {
			current = byWorker[worker]
			if current == nil {
				current = new(groupNumbers)
				byWorker[worker] = current
			}
		}
		number := &current.other
		if batch.Kind[row].OnDevice() {
			number = &current.device
		}
		if *number == 0 {
			groups = append(groups, nil)
			*number = len(groups)
		}
		groups[*number-1] = append(groups[*number-1], int32(row))
	}
	slices.SortStableFunc(groups, func(a, b []int32) int { return cmp.Compare(batch.Worker[a[0]], batch.Worker[b[0]]) })
	return groups
}

// describePart returns the index entry of the part that holds the given rows, which all belong to one worker.
func describePart(batch *Batch, rows []int32) partIndex {
	p := partIndex{Worker: batch.Worker[rows[0]], Rows: len(rows), Start: math.MaxInt64, End: math.MinInt64}
	var present [math.MaxUint8 + 1]bool
	for _, row := range rows {
		present[batch.Kind[row]] = true
		p.Start = min(p.Start, batch.Start[row])
		p.End = max(p.End, batch.Start[row]+batch.Duration[row])
	}
	for kind, name := range kindNames {
		if present[kind] {
			p.Kinds = append(p.Kinds, name)
		}
	}
	return p
}

// appendOnlyFile satisfies Arrow's file writer, which seeks only to learn its position.
type appendOnlyFile struct{ bytes.Buffer }

// Seek returns the current size. It supports no other use.
func (f *appendOnlyFile) Seek(offset int64, whence int) (int64, error) {
	if offset != 0 || whence != io.SeekCurrent {
		return 0, errors.ErrUnsupported
	}
	return int64(f.Len()), nil
}
