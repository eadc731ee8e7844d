package trace

import (
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/kernelight/kernelight/trace/internal/arrowfile"
)

// Record returns the batch as an Arrow record with the columns of a trace's
// files. The caller releases it.
func (b *Batch) Record() arrow.Record {
	all := b.selectRows(nil, func(int) bool { return true })
	return newRecordBuilder(b, columns, nil).record(all)
}

// SetRecord replaces the batch's events with those of a record that Record made, in this release or another.
// It ignores columns and kinds that this release does not know.
func (b *Batch) SetRecord(record arrow.Record) error {
	if err := b.decode(arrowfile.RecordColumns{Record: record}, AllColumns); err != nil {
		return err
	}
	b.keepRows(b.selectRows(nil, func(row int) bool { return b.Kind[row].isKnown() }))
	return nil
}

var errMissingColumn = errors.New("it is missing")

// columnSource is an Arrow file or record, from which columns can be read by name.
type columnSource interface {
	Column(field arrow.Field) (arrowfile.Column, error)
}

// decode replaces the batch with the wanted columns of source. A missing optional column reads as all null.
func (b *Batch) decode(source columnSource, wanted Columns) error {
	b.Reset()
	for _, c := range columns {
		if !c.isIn(wanted) {
			continue
		}
		raw, err := source.Column(c.field)
		switch {
		case err != nil:
		case !raw.Missing:
			err = c.vectorIn(b).decode(raw)
		case c.bit == 0:
			err = errMissingColumn
		default:
			c.vectorIn(b).appendRows(c.vectorIn(&Batch{}), make([]int32, b.Len()))
		}
		if err != nil {
			return fmt.Errorf("column %s: %w", c.field.Name, err)
		}
	}
	return nil
}

// recordBuilder turns rows of one batch into Arrow records. The records share their dictionaries, as the record
// batches of one Arrow file must.
type recordBuilder struct {
	batch        *Batch
	columns      []column
	schema       *arrow.Schema
	dictionaries []arrow.Array
}

// newRecordBuilder returns a builder of records that have the given columns and schema metadata.
func newRecordBuilder(batch *Batch, columns []column, metadata *arrow.Metadata) *recordBuilder {
	m := &recordBuilder{batch: batch, columns: columns, dictionaries: make([]arrow.Array, len(columns))}
	fields := make([]arrow.Field, len(columns))
	for i, c := range columns {
		fields[i] = c.field
		if values := c.vectorIn(batch).dictionary(); values != nil {
			m.dictionaries[i] = stringArray(values)
		}
	}
	m.schema = arrow.NewSchema(fields, metadata)
	return m
}

// record returns the given rows as an Arrow record, which the caller releases.
func (m *recordBuilder) record(rows []int32) arrow.Record {
	arrays := make([]arrow.Array, len(m.columns))
	for i, c := range m.columns {
		validity, values, nulls := c.vectorIn(m.batch).encode(rows, arrowfile.PooledAllocator)
		data := array.NewData(c.field.Type, len(rows), []*memory.Buffer{validity, values}, nil, nulls, 0)
		if m.dictionaries[i] != nil {
			data.SetDictionary(m.dictionaries[i].Data())
		}
		arrays[i] = array.MakeFromData(data)
		defer arrays[i].Release()
		data.Release()
		values.Release()
		if validity != nil {
			validity.Release()
		}
	}
	return array.NewRecord(m.schema, arrays, int64(len(rows)))
}
