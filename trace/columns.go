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

// column connects a field of Batch with the Arrow field in which it is stored.
type column struct {
	field    arrow.Field
	bit      Columns // It is 0 for a column that is always read.
	vectorIn func(*Batch) vector
}

// isIn reports whether a query for the given set of columns reads this one.
func (c column) isIn(set Columns) bool { return c.bit == 0 || c.bit&set != 0 }

var (
	kindType = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}
	textType = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}
	intType  = arrow.PrimitiveTypes.Int64
)

func requiredField(name string, t arrow.DataType) arrow.Field {
	return arrow.Field{Name: name, Type: t}
}

func nullableField(name string, t arrow.DataType) arrow.Field {
	return arrow.Field{Name: name, Type: t, Nullable: true}
}

// columns defines the file format. Names and types never change, and new columns are added at the end.
var columns = []column{
	{requiredField("kind", kindType), 0, func(b *Batch) vector { return kindVector{plainVector[Kind]{&b.Kind}} }},
	{nullableField("name", textType), ColumnName, func(b *Batch) vector { return textVector{&b.Name} }},
	{requiredField("start_ns", intType), 0, func(b *Batch) vector { return plainVector[int64]{&b.Start} }},
	{requiredField("duration_ns", intType), 0, func(b *Batch) vector { return plainVector[int64]{&b.Duration} }},
	{
		requiredField("worker", arrow.PrimitiveTypes.Int32),
		0,
		func(b *Batch) vector { return plainVector[int32]{&b.Worker} },
	},
	{nullableField("device", intType), ColumnDevice, func(b *Batch) vector { return optionalVector{&b.Device} }},
	{nullableField("stream", intType), ColumnStream, func(b *Batch) vector { return optionalVector{&b.Stream} }},
	{
		nullableField("correlation", intType),
		ColumnCorrelation,
		func(b *Batch) vector { return optionalVector{&b.Correlation} },
	},
	{nullableField("bytes", intType), ColumnBytes, func(b *Batch) vector { return optionalVector{&b.Bytes} }},
	{nullableField("thread", intType), ColumnThread, func(b *Batch) vector { return optionalVector{&b.Thread} }},
	{nullableField("operator", intType), ColumnOperator, func(b *Batch) vector { return optionalVector{&b.Operator} }},
	{nullableField("sequence", intType), ColumnSequence, func(b *Batch) vector { return optionalVector{&b.Sequence} }},
	{
		nullableField("attributes", textType),
		ColumnAttributes,
		func(b *Batch) vector { return textVector{&b.Attributes} },
	},
	{nullableField("stack", textType), ColumnStack, func(b *Batch) vector { return textVector{&b.Stack} }},
	{
		requiredField("value", arrow.PrimitiveTypes.Float64),
		ColumnValue,
		func(b *Batch) vector { return plainVector[float64]{&b.Value} },
	},
}

// vector is one column of one batch. It hides the column's Go type from the code that handles all columns alike.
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

// newBuffer returns a zeroed Arrow buffer of the given size in bytes.
func newBuffer(mem memory.Allocator, size int) *memory.Buffer {
	buffer := memory.NewResizableBuffer(mem)
	buffer.Resize(size)
	return buffer
}

// validityBitmap returns Arrow's bitmap of the given rows, in which a zero value is null, and the number of nulls.
func validityBitmap[T comparable](column []T, rows []int32, mem memory.Allocator) (*memory.Buffer, int) {
	bitmap := newBuffer(mem, (len(rows)+7)/8)
	bits := bitmap.Bytes()
	nulls := len(rows)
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

// isNull reports whether a validity bitmap marks a row as null. A nil bitmap means that no row is.
func isNull(validity []byte, row int) bool {
	return validity != nil && !bitutil.BitIsSet(validity, row)
}

// plainVector is a column of numbers that are never null.
type plainVector[T Kind | int32 | int64 | float64] struct{ values *[]T }

func (p plainVector[T]) reset() { *p.values = (*p.values)[:0] }

func (p plainVector[T]) keepRows(rows []int32) { *p.values = keepInPlace(*p.values, rows) }

func (p plainVector[T]) dictionary() []string { return nil }

func (p plainVector[T]) appendRows(from vector, rows []int32) {
	*p.values = gather(*p.values, *from.(plainVector[T]).values, rows)
}

// encode copies the given rows into an Arrow buffer. There is no validity bitmap, because no row is null.
func (p plainVector[T]) encode(rows []int32, mem memory.Allocator) (validity, values *memory.Buffer, nulls int) {
	valueBytes := len(arrow.GetBytes(make([]T, 1)))
	values = newBuffer(mem, len(rows)*valueBytes)
	gather(arrow.GetData[T](values.Bytes())[:0], *p.values, rows)
	return nil, values, 0
}

func (p plainVector[T]) decode(from arrowfile.Column) error {
	*p.values = append((*p.values)[:0], arrow.GetData[T](from.Values)[:from.Rows]...)
	return nil
}

// kindVector is the column of kinds, which is stored as a dictionary of their names.
type kindVector struct{ plainVector[Kind] }

func (k kindVector) dictionary() []string { return kindNames }

func (k kindVector) appendRows(from vector, rows []int32) {
	k.plainVector.appendRows(from.(kindVector).plainVector, rows)
}

// decode maps the file's dictionary to this release's kinds. A kind that it does not know becomes 0.
func (k kindVector) decode(from arrowfile.Column) error {
	var byID [256]Kind // An id past the end of the dictionary stays 0, which means unknown.
	for id, name := range from.Dictionary[:min(len(from.Dictionary), len(byID))] {
		byID[id] = kindNamed(name)
	}
	*k.values = slices.Grow((*k.values)[:0], from.Rows)[:from.Rows]
	for row, id := range from.Values[:from.Rows] {
		(*k.values)[row] = byID[id]
	}
	return nil
}

// optionalVector is a column of integers, in which an unknown value is stored as null.
type optionalVector struct{ values *[]Optional }

func (o optionalVector) reset() { *o.values = (*o.values)[:0] }

func (o optionalVector) keepRows(rows []int32) { *o.values = keepInPlace(*o.values, rows) }

func (o optionalVector) dictionary() []string { return nil }

func (o optionalVector) appendRows(from vector, rows []int32) {
	*o.values = gather(*o.values, *from.(optionalVector).values, rows)
}

// encode returns the given rows as Arrow's validity and value buffers, and the number of unknown values.
func (o optionalVector) encode(rows []int32, mem memory.Allocator) (validity, values *memory.Buffer, nulls int) {
	column := *o.values
	validity, nulls = validityBitmap(column, rows, mem)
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

// decode replaces the column with Arrow's integers, in which a null becomes an unknown value.
func (o optionalVector) decode(from arrowfile.Column) error {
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

// textVector is a dictionary-encoded column of strings. The empty string has id 0, and is stored as null.
type textVector struct{ *Texts }

func (t textVector) keepRows(rows []int32) { t.IDs = keepInPlace(t.IDs, rows) }

func (t textVector) appendRows(from vector, rows []int32) {
	t.Texts.appendRows(from.(textVector).Texts, rows)
}

// dictionary returns the column's distinct strings, which always begin with the empty one.
func (t textVector) dictionary() []string {
	if len(t.Values) == 0 {
		return []string{""}
	}
	return t.Values
}

// encode returns the ids of the given rows as Arrow's validity and value buffers, and the number of empty strings.
func (t textVector) encode(rows []int32, mem memory.Allocator) (validity, values *memory.Buffer, nulls int) {
	validity, nulls = validityBitmap(t.IDs, rows, mem)
	_, values, _ = plainVector[int32]{&t.IDs}.encode(rows, mem)
	return validity, values, nulls
}

// decode replaces the column, and checks that every id points into the dictionary.
func (t textVector) decode(from arrowfile.Column) error {
	if len(from.Dictionary) == 0 || from.Dictionary[0] != "" {
		return errors.New("a dictionary does not begin with the empty string")
	}
	t.useSharedDictionary(from.Dictionary)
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

// stringArray copies strings into an Arrow array.
func stringArray(values []string) arrow.Array {
	builder := array.NewStringBuilder(memory.DefaultAllocator)
	defer builder.Release()
	builder.AppendValues(values, nil)
	return builder.NewArray()
}
