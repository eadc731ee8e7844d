// Package parquet exports a trace as one table, in a partition of a folder that many traces can share.
package parquet

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/arrow/go/v17/parquet"
	"github.com/apache/arrow/go/v17/parquet/compress"
	"github.com/apache/arrow/go/v17/parquet/file"
	"github.com/apache/arrow/go/v17/parquet/schema"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/outlet"
)

// groupRows bounds the memory that a row group takes, as does groupBytes.
const groupRows, groupBytes = 1 << 19, 64 << 20

// Partition returns a trace's folder, as Hive spells it.
func Partition(s outlet.Source) string {
	date := "unknown" // a Hive null would stop pyarrow from opening a folder that has no other date
	if origin := outlet.Origin(s); origin >= intake.EpochFloor {
		date = time.Unix(0, origin).UTC().Format(time.DateOnly)
	}
	var name strings.Builder
	for _, b := range []byte(cmp.Or(s.Name, "trace")) {
		if b >= 'a' && b <= 'z' || b >= 'A' && b <= 'Z' || b >= '0' && b <= '9' || b == '-' || b == '_' || b == '.' {
			name.WriteByte(b)
		} else {
			fmt.Fprintf(&name, "%%%02X", b)
		}
	}
	return "date=" + date + "/trace=" + name.String()
}

// Write writes one file. Device work, host events and counters have row groups of their own, so that a query can skip the others.
func Write(ctx context.Context, w io.Writer, s outlet.Source) error {
	out := &sink{out: bufio.NewWriterSize(w, 1<<20)}
	t := newTable(out, outlet.Columns(s))
	var hostKinds []trace.Kind
	for kind := trace.Memset + 1; kind.String() != "unknown"; kind++ {
		if kind != trace.Counter {
			hostKinds = append(hostKinds, kind)
		}
	}
	for _, kinds := range [][]trace.Kind{outlet.DeviceKinds, hostKinds, {trace.Counter}} {
		err := outlet.ScanRows(ctx, s, kinds, func(r *outlet.Rows) error { return cmp.Or(t.add(r), out.err) })
		err = cmp.Or(err, t.endGroup())
		if err != nil {
			return err
		}
	}
	about, err := json.Marshal(
		map[string]any{"workers": outlet.Workers(s), "warnings": append([]trace.Warning{}, s.Reader.Warnings()...)},
	)
	if err != nil {
		return err
	}
	return cmp.Or(t.file.AppendKeyValueMetadata("kernelight", string(about)), t.file.Close(), out.out.Flush())
}

// sink keeps a failure to write from the library, which panics on some and ignores others.
type sink struct {
	out *bufio.Writer
	err error
}

func (s *sink) Write(data []byte) (int, error) {
	_, s.err = s.out.Write(data) // its error stays
	return len(data), nil
}

type table struct {
	file    *file.Writer
	columns []outlet.Column

	group       file.BufferedRowGroupWriter
	rows, bytes int

	defined  []int16
	texts    []parquet.ByteArray
	integers []int64
	reals    []float64
	asBytes  func(string) []byte
}

// sharedEncoder replaces the library's zstd, which makes an encoder of several megabytes for each page.
type sharedEncoder struct{ compress.Codec }

func (c sharedEncoder) EncodeLevel(to, from []byte, _ int) []byte { return c.Encode(to, from) }

var shareEncoder = sync.OnceFunc(func() {
	codec, _ := compress.GetCodec(compress.Codecs.Zstd) // it is built in
	compress.RegisterCodec(compress.Codecs.Zstd, sharedEncoder{codec})
})

func newTable(out io.Writer, columns []outlet.Column) *table {
	shareEncoder()
	properties := []parquet.WriterProperty{
		parquet.WithCompression(compress.Codecs.Zstd),
		parquet.WithCreatedBy("kernelight"),
	}
	var fields schema.FieldList
	for _, c := range columns {
		var logical schema.LogicalType = schema.NoLogicalType{}
		physical := parquet.Types.Int64
		if c.Text != nil {
			logical, physical = schema.StringLogicalType{}, parquet.Types.ByteArray
		} else if c.Real != nil {
			physical = parquet.Types.Double
		}
		fields = append(
			fields,
			schema.MustPrimitive(
				schema.NewPrimitiveNodeLogical(c.Name, parquet.Repetitions.Optional, logical, physical, -1, -1),
			),
		)
		properties = append(properties, parquet.WithDictionaryFor(c.Name, !c.Rises && c.Real == nil))
	}
	root := schema.MustGroup(schema.NewGroupNode("schema", parquet.Repetitions.Required, fields, -1))
	return &table{
		file: file.NewParquetWriter(
			out,
			root,
			file.WithWriterProps(parquet.NewWriterProperties(properties...)),
		),
		columns: columns,
		asBytes: outlet.Cached(func(text string) []byte { return []byte(strings.ToValidUTF8(text, "\uFFFD")) }),
	}
}

func (t *table) add(r *outlet.Rows) error {
	if t.group == nil {
		t.group, t.rows, t.bytes = t.file.AppendBufferedRowGroup(), 0, 0
	}
	for i := range t.columns {
		chunk, err := t.group.Column(i)
		if err == nil {
			err = t.addColumn(chunk, &t.columns[i], r)
		}
		if err != nil {
			return fmt.Errorf("column %s: %w", t.columns[i].Name, err)
		}
	}
	for _, text := range slices.Concat(r.Name.Values, r.Attributes.Values, r.Stack.Values) {
		t.bytes += len(text)
	}
	t.rows += r.Len()
	if t.rows >= groupRows || t.bytes >= groupBytes {
		return t.endGroup()
	}
	return nil
}

func (t *table) addColumn(chunk file.ColumnChunkWriter, c *outlet.Column, r *outlet.Rows) (err error) {
	t.defined, t.texts, t.integers, t.reals = append(
		t.defined[:0],
		make([]int16, r.Len())...), t.texts[:0], t.integers[:0], t.reals[:0]
	switch chunk := chunk.(type) {
	case *file.ByteArrayColumnChunkWriter:
		last, encoded := "", []byte(nil)
		for row := range t.defined {
			if text := c.Text(r, row); text != "" {
				if text != last {
					last, encoded = text, t.asBytes(text)
				}
				t.defined[row], t.texts = 1, append(t.texts, encoded)
			}
		}
		_, err = chunk.WriteBatch(t.texts, t.defined, nil)
	case *file.Int64ColumnChunkWriter:
		for row := range t.defined {
			if number := c.Integer(r, row); number.Known() {
				t.defined[row], t.integers = 1, append(t.integers, number.Or(0))
			}
		}
		_, err = chunk.WriteBatch(t.integers, t.defined, nil)
	case *file.Float64ColumnChunkWriter:
		for row := range t.defined {
			if number, known := c.Real(r, row); known {
				t.defined[row], t.reals = 1, append(t.reals, number)
			}
		}
		_, err = chunk.WriteBatch(t.reals, t.defined, nil)
	}
	return err
}

func (t *table) endGroup() (err error) {
	if t.group != nil {
		err, t.group = t.group.Close(), nil
	}
	return err
}
