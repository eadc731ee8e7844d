// Package arrowfile reads single columns of Arrow IPC files, which may be damaged. The Arrow library's own reader
// does not suit this: it decompresses every column of a batch, with a new decoder each time, and it trusts the sizes
// that it finds in the file.
package arrowfile

import (
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
)

// Column is the raw form of a fixed-width or dictionary column. Its buffers
// hold at least Rows entries.
type Column struct {
	Missing    bool
	Rows       int
	Validity   []byte // It is nil if no row is null.
	Values     []byte
	Dictionary []string
}

// checkLengths returns the column, or an error if its buffers are too short for its number of rows.
func (c Column) checkLengths(field arrow.Field) (Column, error) {
	width := field.Type.(arrow.FixedWidthDataType).Bytes()
	if c.Rows < 0 || len(c.Values)/width < c.Rows || (c.Validity != nil && len(c.Validity)*8 < c.Rows) {
		return Column{}, errors.New("its buffers are shorter than its rows")
	}
	return c, nil
}

// fieldIndex returns the position of a field in a schema, or -1 if it is absent. It fails if the type differs.
func fieldIndex(schema *arrow.Schema, field arrow.Field) (int, error) {
	positions := schema.FieldIndices(field.Name)
	if len(positions) == 0 {
		return -1, nil
	}
	if found := schema.Field(positions[0]).Type; !arrow.TypeEqual(found, field.Type) {
		return -1, fmt.Errorf("its type is %s, not %s", found, field.Type)
	}
	return positions[0], nil
}

// RecordColumns gives the columns of a record that is already in memory.
type RecordColumns struct{ Record arrow.Record }

// Column returns the column with the field's name, which must have its type.
func (r RecordColumns) Column(field arrow.Field) (Column, error) {
	position, err := fieldIndex(r.Record.Schema(), field)
	if position < 0 {
		return Column{Missing: true}, err
	}
	data := r.Record.Column(position).Data()
	if data.Offset() != 0 {
		return Column{}, errors.New("it is a slice of another array")
	}
	column := Column{Rows: int(r.Record.NumRows())}
	if validity := data.Buffers()[0]; validity != nil && data.NullN() > 0 {
		column.Validity = validity.Bytes()
	}
	if values := data.Buffers()[1]; values != nil {
		column.Values = values.Bytes()
	}
	if encoded, ok := r.Record.Column(position).(*array.Dictionary); ok {
		values := encoded.Dictionary().(*array.String)
		buffers := values.Data().Buffers()
		var text []byte
		if buffers[2] != nil {
			text = buffers[2].Bytes()
		}
		column.Dictionary, err = splitStrings(values.Len(), buffers[1].Bytes(), text)
		if err != nil {
			return Column{}, err
		}
	}
	return column.checkLengths(field)
}

// splitStrings copies the strings of an Arrow string array out of its offset and text buffers, checking each offset.
func splitStrings(count int, offsetBytes, textBytes []byte) ([]string, error) {
	offsets, text := arrow.GetData[int32](offsetBytes), string(textBytes)
	if count < 1 || len(offsets) <= count {
		return nil, errors.New("its dictionary is empty or cut short")
	}
	values := make([]string, count)
	for i := range values {
		from, to := offsets[i], offsets[i+1]
		if from < 0 || from > to || int(to) > len(text) {
			return nil, errors.New("its dictionary has a bad offset")
		}
		values[i] = text[from:to]
	}
	return values, nil
}
