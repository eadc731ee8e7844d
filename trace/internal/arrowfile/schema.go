package arrowfile

import flatbuffers "github.com/google/flatbuffers/go"

// Fields of the tables in Arrow's Message.fbs and Schema.fbs.
const (
	messageBodyLength = 3

	schemaFields, schemaMetadata = 1, 2

	fieldName, fieldTypeKind, fieldType, fieldChildren, fieldMetadata = 0, 2, 3, 5, 6

	unionKind, unionTypeIDs = 14, 1
)

const maxDepth = 64

// vetSchema refuses a schema that would take the Arrow library more memory than its own size, or
// more stack than there is. The library believes every length, and follows a field that is its own child.
func vetSchema(bytes []byte) (err error) {
	defer guard(&err)
	message, v := rootTable(bytes), vetter{left: len(bytes)}
	if message.GetInt64Slot(slot(messageBodyLength), 0) != 0 {
		return errMetadata
	}
	schema := message.child(messageHeader)
	v.metadata(schema, schemaMetadata)
	v.each(schema, schemaFields, func(field table) { v.field(field, 1) })
	return nil
}

// vetter panics at what it refuses, as a table does.
type vetter struct{ left int }

// spend takes a vector's bytes from those that the schema has, and returns its length.
func (v *vetter) spend(t table, field, itemSize int) int {
	length := len(t.structs(field, itemSize))
	v.left -= length
	if v.left < 0 {
		panic(errMetadata)
	}
	return length / itemSize
}

func (v *vetter) each(t table, field int, visit func(table)) {
	const offsetSize = 4
	for i := range v.spend(t, field, offsetSize) {
		visit(
			table{
				flatbuffers.Table{
					Bytes: t.Bytes,
					Pos:   t.Indirect(t.Vector(t.offset(field)) + flatbuffers.UOffsetT(i*offsetSize)),
				},
			},
		)
	}
}

func (v *vetter) metadata(t table, field int) {
	v.each(t, field, func(pair table) { v.spend(pair, 0, 1); v.spend(pair, 1, 1) })
}

func (v *vetter) field(t table, depth int) {
	if depth > maxDepth {
		panic(errMetadata)
	}
	v.spend(t, fieldName, 1)
	v.metadata(t, fieldMetadata)
	if t.GetByteSlot(slot(fieldTypeKind), 0) == unionKind {
		v.spend(t.child(fieldType), unionTypeIDs, 4)
	}
	v.each(t, fieldChildren, func(child table) { v.field(child, depth+1) })
}
