package parquet

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v17/parquet"
	"github.com/apache/arrow/go/v17/parquet/compress"
	"github.com/apache/arrow/go/v17/parquet/file"
	"github.com/apache/arrow/go/v17/parquet/schema"

	"github.com/kernelight/kernelight/trace/internal/exportsource"
)

// A row group is held in memory until it ends, which it does at either of these limits.
const maxGroupRows, maxGroupTextBytes = 1 << 19, 64 << 20

// tableWriter writes rows of events into the row groups of one file.
type tableWriter struct {
	file    *file.Writer
	columns []exportsource.Column

	// group is nil between row groups.
	group                     file.BufferedRowGroupWriter
	groupRows, groupTextBytes int

	toValidUTF8 func(string) []byte

	// These buffers hold one column of one batch. A definition level is 1 for a value and 0 for null.
	definitionLevels []int16
	texts            []parquet.ByteArray
	integers         []int64
	floats           []float64
}

// sharedEncoder replaces the library's zstd codec, which makes an encoder of several megabytes for each page.
type sharedEncoder struct{ compress.Codec }

// EncodeLevel ignores the level, since the codec's Encode reuses one encoder.
func (c sharedEncoder) EncodeLevel(to, from []byte, _ int) []byte { return c.Encode(to, from) }

var registerSharedEncoder = sync.OnceFunc(func() {
	codec, _ := compress.GetCodec(compress.Codecs.Zstd) // It is built in.
	compress.RegisterCodec(compress.Codecs.Zstd, sharedEncoder{codec})
})

// newTableWriter begins a file whose columns are all nullable, and compressed with zstd.
func newTableWriter(out io.Writer, columns []exportsource.Column) *tableWriter {
	registerSharedEncoder()
	properties := []parquet.WriterProperty{
		parquet.WithCompression(compress.Codecs.Zstd),
		parquet.WithCreatedBy("kernelight"),
	}
	var fields schema.FieldList
	for _, c := range columns {
		fields = append(fields, schemaField(c))
		properties = append(properties, parquet.WithDictionaryFor(c.Name, !c.MostlyDistinct && c.Float == nil))
	}
	root := schema.MustGroup(schema.NewGroupNode("schema", parquet.Repetitions.Required, fields, unset))
	options := file.WithWriterProps(parquet.NewWriterProperties(properties...))
	toValidUTF8 := func(text string) []byte { return []byte(strings.ToValidUTF8(text, "\uFFFD")) }
	return &tableWriter{
		file:        file.NewParquetWriter(out, root, options),
		columns:     columns,
		toValidUTF8: exportsource.Memoize(toValidUTF8),
	}
}

// unset is what the schema package takes for no field id, and for no fixed length.
const unset = -1

// schemaField returns the Parquet type of a column.
func schemaField(c exportsource.Column) schema.Node {
	var logical schema.LogicalType = schema.NoLogicalType{}
	physical := parquet.Types.Int64
	switch {
	case c.Text != nil:
		logical = schema.StringLogicalType{}
		physical = parquet.Types.ByteArray
	case c.Float != nil:
		physical = parquet.Types.Double
	}
	node, err := schema.NewPrimitiveNodeLogical(c.Name, parquet.Repetitions.Optional, logical, physical, unset, unset)
	return schema.MustPrimitive(node, err)
}

// addRows adds a batch to the current row group, and ends that group if it is full.
func (t *tableWriter) addRows(rows *exportsource.Rows) error {
	if t.group == nil {
		t.group = t.file.AppendBufferedRowGroup()
		t.groupRows = 0
		t.groupTextBytes = 0
	}
	for i := range t.columns {
		chunk, err := t.group.Column(i)
		if err == nil {
			err = t.writeColumn(chunk, &t.columns[i], rows)
		}
		if err != nil {
			return fmt.Errorf("column %s: %w", t.columns[i].Name, err)
		}
	}
	for _, text := range slices.Concat(rows.Name.Values, rows.Attributes.Values, rows.Stack.Values) {
		t.groupTextBytes += len(text)
	}
	t.groupRows += rows.Len()
	if t.groupRows >= maxGroupRows || t.groupTextBytes >= maxGroupTextBytes {
		return t.endRowGroup()
	}
	return nil
}

// writeColumn writes one column's values for a batch of rows.
func (t *tableWriter) writeColumn(
	chunk file.ColumnChunkWriter, c *exportsource.Column, rows *exportsource.Rows,
) (err error) {
	t.definitionLevels = append(t.definitionLevels[:0], make([]int16, rows.Len())...)
	switch chunk := chunk.(type) {
	case *file.ByteArrayColumnChunkWriter:
		t.texts = t.texts[:0]
		var lastText string
		var lastBytes []byte
		for row := range t.definitionLevels {
			text := c.Text(rows, row)
			if text == "" {
				continue
			}
			if text != lastText {
				lastText = text
				lastBytes = t.toValidUTF8(text)
			}
			t.definitionLevels[row] = 1
			t.texts = append(t.texts, lastBytes)
		}
		_, err = chunk.WriteBatch(t.texts, t.definitionLevels, nil)
	case *file.Int64ColumnChunkWriter:
		t.integers = t.integers[:0]
		for row := range t.definitionLevels {
			if number := c.Integer(rows, row); number.Known() {
				t.definitionLevels[row] = 1
				t.integers = append(t.integers, number.Or(0))
			}
		}
		_, err = chunk.WriteBatch(t.integers, t.definitionLevels, nil)
	case *file.Float64ColumnChunkWriter:
		t.floats = t.floats[:0]
		for row := range t.definitionLevels {
			if number, known := c.Float(rows, row); known {
				t.definitionLevels[row] = 1
				t.floats = append(t.floats, number)
			}
		}
		_, err = chunk.WriteBatch(t.floats, t.definitionLevels, nil)
	}
	return err
}

// endRowGroup writes out the current row group, if there is one.
func (t *tableWriter) endRowGroup() error {
	if t.group == nil {
		return nil
	}
	err := t.group.Close()
	t.group = nil
	return err
}
