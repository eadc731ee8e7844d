package arrowfile

import flatbuffers "github.com/google/flatbuffers/go"

// These are the numbers of fields in the tables of Arrow's Message.fbs and Schema.fbs.
const (
	messageBodyLength = 3

	schemaFields   = 1
	schemaMetadata = 2

	fieldName     = 0
	fieldTypeKind = 2
	fieldType     = 3
	fieldChildren = 5
	fieldMetadata = 6

	keyValueKey   = 0
	keyValueValue = 1

	unionTypeIDs = 1
)

// unionKind is the value of fieldTypeKind for a union.
const unionKind = 14

// maxDepth bounds the nesting of fields, and so the stack that the Arrow library uses.
const maxDepth = 64

// checkSchema refuses a schema for which the Arrow library would allocate more than the schema's own size, or overflow
// its stack. The library trusts every length, and follows a field that is its own child.
func checkSchema(bytes []byte) (err error) {
	defer recoverAsMalformed(&err)
	message := rootTable(bytes)
	checker := schemaChecker{bytesLeft: len(bytes)}
	if message.GetInt64Slot(vtableSlot(messageBodyLength), 0) != 0 {
		return errMetadata
	}
	schema := message.child(messageHeader)
	checker.checkMetadata(schema, schemaMetadata)
	checker.forEachTable(schema, schemaFields, func(field table) { checker.checkField(field, 1) })
	return nil
}

// schemaChecker walks a schema, and panics if its vectors claim more bytes in total than the schema has.
type schemaChecker struct{ bytesLeft int }

// countVector subtracts the size of a vector field from the bytes that are left, and returns its number of items.
func (c *schemaChecker) countVector(t table, field, itemSize int) int {
	length := len(t.vectorBytes(field, itemSize))
	c.bytesLeft -= length
	if c.bytesLeft < 0 {
		panic(errMetadata)
	}
	return length / itemSize
}

// forEachTable counts a field that is a vector of tables, and calls visit with each of them.
func (c *schemaChecker) forEachTable(t table, field int, visit func(table)) {
	const offsetSize = 4
	for i := range c.countVector(t, field, offsetSize) {
		item := t.Vector(t.offset(field)) + flatbuffers.UOffsetT(i*offsetSize)
		visit(table{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(item)}})
	}
}

// checkMetadata counts the keys and values of a field that holds custom metadata.
func (c *schemaChecker) checkMetadata(t table, field int) {
	c.forEachTable(t, field, func(pair table) {
		c.countVector(pair, keyValueKey, 1)
		c.countVector(pair, keyValueValue, 1)
	})
}

// checkField counts the vectors of one Arrow field and of its children. depth is the field's level of nesting.
func (c *schemaChecker) checkField(t table, depth int) {
	if depth > maxDepth {
		panic(errMetadata)
	}
	c.countVector(t, fieldName, 1)
	c.checkMetadata(t, fieldMetadata)
	if t.GetByteSlot(vtableSlot(fieldTypeKind), 0) == unionKind {
		c.countVector(t.child(fieldType), unionTypeIDs, 4)
	}
	c.forEachTable(t, fieldChildren, func(child table) { c.checkField(child, depth+1) })
}
