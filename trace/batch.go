package trace

import "slices"

// Batch holds events as pointer-free columns, which are named like the fields of Event. Row i of every column
// belongs to the same event. The zero value is an empty batch. A column that a query did not ask for is empty.
type Batch struct {
	Kind     []Kind
	Start    []int64
	Duration []int64
	Worker   []int32

	Name, Attributes, Stack Texts

	Device, Stream, Thread, Correlation, Operator, Bytes, Sequence []Optional

	Value []float64

	// Horizon is set by Reader.Scan: no event of this batch or of a later one
	// starts before it. A caller can therefore finish its work on earlier times, and free that memory.
	Horizon int64
}

// Len returns the number of events.
func (b *Batch) Len() int { return len(b.Kind) }

// Append adds an event. The batch copies the strings that it keeps.
func (b *Batch) Append(e *Event) {
	b.Kind = append(b.Kind, e.Kind)
	b.Start = append(b.Start, e.Start)
	b.Duration = append(b.Duration, e.Duration)
	b.Worker = append(b.Worker, e.Worker)
	b.Name.IDs = append(b.Name.IDs, b.Name.intern(e.Name))
	b.Attributes.IDs = append(b.Attributes.IDs, b.Attributes.intern(e.Attributes))
	b.Stack.IDs = append(b.Stack.IDs, b.Stack.intern(e.Stack))
	b.Device = append(b.Device, e.Device)
	b.Stream = append(b.Stream, e.Stream)
	b.Thread = append(b.Thread, e.Thread)
	b.Correlation = append(b.Correlation, e.Correlation)
	b.Operator = append(b.Operator, e.Operator)
	b.Bytes = append(b.Bytes, e.Bytes)
	b.Sequence = append(b.Sequence, e.Sequence)
	b.Value = append(b.Value, e.Value)
}

// Event returns one row as an Event. The fields of columns that were not read are unknown.
func (b *Batch) Event(row int) Event {
	return Event{
		Kind: b.Kind[row], Start: b.Start[row], Duration: b.Duration[row], Worker: b.Worker[row],
		Name: b.Name.At(row), Attributes: b.Attributes.At(row), Stack: b.Stack.At(row),
		Device: valueAt(b.Device, row), Stream: valueAt(b.Stream, row), Thread: valueAt(b.Thread, row),
		Correlation: valueAt(b.Correlation, row), Operator: valueAt(b.Operator, row),
		Bytes: valueAt(b.Bytes, row), Sequence: valueAt(b.Sequence, row), Value: valueAt(b.Value, row),
	}
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	for _, c := range columns {
		c.vectorIn(b).reset()
	}
}

// appendRows adds the given rows of another batch.
func (b *Batch) appendRows(from *Batch, rows []int32) {
	for _, c := range columns {
		c.vectorIn(b).appendRows(c.vectorIn(from), rows)
	}
}

// keepRows removes all but the given rows, which must be in ascending order.
func (b *Batch) keepRows(rows []int32) {
	if len(rows) == b.Len() {
		return
	}
	for _, c := range columns {
		c.vectorIn(b).keepRows(rows)
	}
}

// selectRows returns the rows for which keep is true. It reuses the memory of rows.
func (b *Batch) selectRows(rows []int32, keep func(row int) bool) []int32 {
	rows = slices.Grow(rows[:0], b.Len())
	for row := range b.Kind {
		if keep(row) {
			rows = append(rows, int32(row))
		}
	}
	return rows
}

// textSize returns the number of bytes in the batch's string dictionaries.
func (b *Batch) textSize() int { return b.Name.size + b.Attributes.size + b.Stack.size }

// valueAt returns a column's value in a row, or the zero value if the column was not read.
func valueAt[T any](column []T, row int) (value T) {
	if len(column) > 0 {
		value = column[row]
	}
	return value
}

// gather appends the given rows of from to another column. It appends zeros if from was not read.
func gather[T any](to, from []T, rows []int32) []T {
	// Growing by a large factor, up to a whole segment, avoids copying a long column many times as append would.
	const growthFactor = 7
	if len(rows) > cap(to)-len(to) {
		to = slices.Grow(to, max(len(rows), min(growthFactor*len(to), maxSegmentRows-len(to))))
	}
	added := to[len(to) : len(to)+len(rows)]
	if len(from) == 0 {
		clear(added)
	} else {
		for i, row := range rows {
			added[i] = from[row]
		}
	}
	return to[:len(to)+len(rows)]
}

// keepInPlace moves the given rows, which must be in ascending order, to the front of a column and returns them.
func keepInPlace[T any](column []T, rows []int32) []T {
	if len(column) == 0 {
		return column
	}
	return gather(column[:0], column, rows)
}
