package trace

import (
	"errors"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/bitutil"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/kernelight/kernelight/trace/internal/arrowfile"
)

// Columns is a set of columns to read. Kind, start, duration and worker are
// always read.
type Columns uint32

// The columns that a query can ask for.
const (
	ColumnName Columns = 1 << iota
	ColumnDevice
	ColumnStream
	ColumnThread
	ColumnCorrelation
	ColumnOperator
	ColumnBytes
	ColumnSequence
	ColumnAttributes
	ColumnStack
	ColumnValue

	AllColumns = ^Columns(0)
)

// column ties a field of Batch to its Arrow form.
type column struct {
	field arrow.Field
	bit   Columns // 0 for those that are always read
	of    func(*Batch) vector
}

func (c column) in(set Columns) bool { return c.bit == 0 || c.bit&set != 0 }

var (
	kindType = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}
	textType = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}
	intType  = arrow.PrimitiveTypes.Int64
)

func required(name string, t arrow.DataType) arrow.Field { return arrow.Field{Name: name, Type: t} }
func nullable(name string, t arrow.DataType) arrow.Field {
	return arrow.Field{Name: name, Type: t, Nullable: true}
}

// columns is the file format: names and types never change, and new ones go last.
var columns = []column{
	{required("kind", kindType), 0, func(b *Batch) vector { return kinds{plain[Kind]{&b.Kind}} }},
	{nullable("name", textType), ColumnName, func(b *Batch) vector { return texts{&b.Name} }},
	{required("start_ns", intType), 0, func(b *Batch) vector { return plain[int64]{&b.Start} }},
	{required("duration_ns", intType), 0, func(b *Batch) vector { return plain[int64]{&b.Duration} }},
	{required("worker", arrow.PrimitiveTypes.Int32), 0, func(b *Batch) vector { return plain[int32]{&b.Worker} }},
	{nullable("device", intType), ColumnDevice, func(b *Batch) vector { return optionals{&b.Device} }},
	{nullable("stream", intType), ColumnStream, func(b *Batch) vector { return optionals{&b.Stream} }},
	{nullable("correlation", intType), ColumnCorrelation, func(b *Batch) vector { return optionals{&b.Correlation} }},
	{nullable("bytes", intType), ColumnBytes, func(b *Batch) vector { return optionals{&b.Bytes} }},
	{nullable("thread", intType), ColumnThread, func(b *Batch) vector { return optionals{&b.Thread} }},
	{nullable("operator", intType), ColumnOperator, func(b *Batch) vector { return optionals{&b.Operator} }},
	{nullable("sequence", intType), ColumnSequence, func(b *Batch) vector { return optionals{&b.Sequence} }},
	{nullable("attributes", textType), ColumnAttributes, func(b *Batch) vector { return texts{&b.Attributes} }},
	{nullable("stack", textType), ColumnStack, func(b *Batch) vector { return texts{&b.Stack} }},
	{
		required("value", arrow.PrimitiveTypes.Float64),
		ColumnValue,
		func(b *Batch) vector { return plain[float64]{&b.Value} },
	},
}

// vector is one column of one batch.
type vector interface {
	reset()
	appendRows(from vector, rows []int32)
	keepRows(rows []int32)
	// dictionary returns the strings that the column's ids point to, if it has ids.
	dictionary() []string
	// encode returns the chosen rows as Arrow's validity and value buffers.
	encode(rows []int32, mem memory.Allocator) (validity, values *memory.Buffer, nulls int)
	// decode replaces the column. The buffers are known to be long enough.
	decode(from arrowfile.Column) error
}

var errBadID = errors.New("a string id points outside its dictionary")

func newBuffer(mem memory.Allocator, size int) *memory.Buffer {
	buffer := memory.NewResizableBuffer(mem)
	buffer.Resize(size)
	return buffer
}

// validityOf builds the bitmap of the rows that are not zero, and counts the rest.
func validityOf[T comparable](column []T, rows []int32, mem memory.Allocator) (*memory.Buffer, int) {
	bitmap := newBuffer(mem, (len(rows)+7)/8)
	bits, nulls := bitmap.Bytes(), len(rows)
	if len(column) == 0 {
		return bitmap, nulls
	}
	var null T
	for i, row := range rows {
		if column[row] != null {
			bits[i>>3] |= 1 << (i & 7)
			nulls--
		}
	}
	return bitmap, nulls
}

func isNull(validity []byte, row int) bool {
	return validity != nil && !bitutil.BitIsSet(validity, row)
}

type plain[T Kind | int32 | int64 | float64] struct{ values *[]T }

func (p plain[T]) reset()                { *p.values = (*p.values)[:0] }
func (p plain[T]) keepRows(rows []int32) { *p.values = compact(*p.values, rows) }
func (p plain[T]) dictionary() []string  { return nil }

func (p plain[T]) appendRows(from vector, rows []int32) {
	*p.values = gather(*p.values, *from.(plain[T]).values, rows)
}

func (p plain[T]) encode(rows []int32, mem memory.Allocator) (validity, values *memory.Buffer, nulls int) {
	values = newBuffer(mem, len(rows)*len(arrow.GetBytes(make([]T, 1))))
	gather(arrow.GetData[T](values.Bytes())[:0], *p.values, rows)
	return nil, values, 0
}

func (p plain[T]) decode(from arrowfile.Column) error {
	*p.values = append((*p.values)[:0], arrow.GetData[T](from.Values)[:from.Rows]...)
	return nil
}

type kinds struct{ plain[Kind] }

func (k kinds) dictionary() []string { return kindNames }

func (k kinds) appendRows(from vector, rows []int32) { k.plain.appendRows(from.(kinds).plain, rows) }

func (k kinds) decode(from arrowfile.Column) error {
	var byID [256]Kind // stays 0, unknown, for ids past the dictionary
	for id, name := range from.Dictionary[:min(len(from.Dictionary), len(byID))] {
		byID[id] = kindNamed(name)
	}
	*k.values = slices.Grow((*k.values)[:0], from.Rows)[:from.Rows]
	for row, id := range from.Values[:from.Rows] {
		(*k.values)[row] = byID[id]
	}
	return nil
}

type optionals struct{ values *[]Optional }

func (o optionals) reset()                { *o.values = (*o.values)[:0] }
func (o optionals) keepRows(rows []int32) { *o.values = compact(*o.values, rows) }
func (o optionals) dictionary() []string  { return nil }

func (o optionals) appendRows(from vector, rows []int32) {
	*o.values = gather(*o.values, *from.(optionals).values, rows)
}

func (o optionals) encode(rows []int32, mem memory.Allocator) (validity, values *memory.Buffer, nulls int) {
	column := *o.values
	validity, nulls = validityOf(column, rows, mem)
	values = newBuffer(mem, len(rows)*arrow.Int64SizeBytes)
	if nulls == len(rows) {
		return validity, values, nulls
	}
	ints := arrow.GetData[int64](values.Bytes())
	for i, row := range rows {
		ints[i] = column[row].Or(0)
	}
	return validity, values, nulls
}

func (o optionals) decode(from arrowfile.Column) error {
	column := slices.Grow((*o.values)[:0], from.Rows)[:from.Rows]
	for row, value := range arrow.GetData[int64](from.Values)[:from.Rows] {
		column[row] = Some(value)
		if isNull(from.Validity, row) {
			column[row] = Optional{}
		}
	}
	*o.values = column
	return nil
}

// texts stores the empty string, id 0, as null.
type texts struct{ *Texts }

func (t texts) keepRows(rows []int32) { t.IDs = compact(t.IDs, rows) }

func (t texts) appendRows(from vector, rows []int32) { t.Texts.appendRows(from.(texts).Texts, rows) }

func (t texts) dictionary() []string {
	if len(t.Values) == 0 {
		return []string{""}
	}
	return t.Values
}

func (t texts) encode(rows []int32, mem memory.Allocator) (validity, values *memory.Buffer, nulls int) {
	validity, nulls = validityOf(t.IDs, rows, mem)
	_, values, _ = plain[int32]{&t.IDs}.encode(rows, mem)
	return validity, values, nulls
}

func (t texts) decode(from arrowfile.Column) error {
	if len(from.Dictionary) == 0 || from.Dictionary[0] != "" {
		return errors.New("a dictionary does not begin with the empty string")
	}
	t.adopt(from.Dictionary)
	t.IDs = append(t.IDs[:0], arrow.GetData[int32](from.Values)[:from.Rows]...)
	for row, id := range t.IDs {
		if isNull(from.Validity, row) {
			t.IDs[row] = 0
		} else if id < 0 || int(id) >= len(t.Values) {
			return errBadID
		}
	}
	return nil
}

func stringArray(values []string) arrow.Array {
	builder := array.NewStringBuilder(memory.DefaultAllocator)
	defer builder.Release()
	builder.AppendValues(values, nil)
	return builder.NewArray()
}
