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

// The two ways to compress a segment.
var small, quick = ipc.WithZstd(), ipc.WithLZ4()

// storedColumns says which columns the segments of each folder hold.
var storedColumns = map[string]Columns{
	eventsFolder:   AllColumns &^ ColumnValue,
	countersFolder: ColumnName | ColumnDevice | ColumnAttributes | ColumnValue,
}

func folderOf(kind Kind) string {
	if kind == Counter {
		return countersFolder
	}
	return eventsFolder
}

// encodeSegment returns a batch as a sealed Arrow file, and the index with the file's parts added.
func encodeSegment(batch *Batch, folder string, index segmentIndex, codec ipc.Option) ([]byte, segmentIndex, error) {
	groups := groupRows(batch)
	for _, rows := range groups {
		index.Parts = append(index.Parts, describePart(batch, rows))
	}
	indexText, err := json.Marshal(index)
	if err != nil {
		return nil, index, err
	}
	metadata := arrow.NewMetadata([]string{checksum.Key}, []string{checksum.Value(indexText)})
	stored := slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return !c.in(storedColumns[folder]) })
	maker := newRecordMaker(batch, stored, &metadata)

	var out appendOnlyFile
	writer, err := ipc.NewFileWriter(&out, ipc.WithSchema(maker.schema), ipc.WithAllocator(arrowfile.Recycler), codec)
	if err != nil {
		return nil, index, err
	}
	for _, rows := range groups {
		record := maker.record(rows)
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

// groupRows splits a batch into the rows of each part.
func groupRows(batch *Batch) [][]int32 {
	var groups [][]int32
	groupsOf := map[int32]*[2]int{} // per worker: device events and the rest, as index plus one
	var current *[2]int
	for row, worker := range batch.Worker {
		if row == 0 || worker != batch.Worker[row-1] {
			current = groupsOf[worker]
			if current == nil {
				current = new([2]int)
				groupsOf[worker] = current
			}
		}
		group := &current[1]
		if batch.Kind[row].OnDevice() {
			group = &current[0]
		}
		if *group == 0 {
			groups = append(groups, nil)
			*group = len(groups)
		}
		groups[*group-1] = append(groups[*group-1], int32(row))
	}
	slices.SortStableFunc(groups, func(a, b []int32) int { return cmp.Compare(batch.Worker[a[0]], batch.Worker[b[0]]) })
	return groups
}

func describePart(batch *Batch, rows []int32) part {
	p := part{Worker: batch.Worker[rows[0]], Rows: len(rows), Start: math.MaxInt64, End: math.MinInt64}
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

func (f *appendOnlyFile) Seek(offset int64, whence int) (int64, error) {
	if offset != 0 || whence != io.SeekCurrent {
		return 0, errors.ErrUnsupported
	}
	return int64(f.Len()), nil
}
