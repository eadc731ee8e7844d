package arrowfile

import (
	"encoding/binary"
	"errors"
	"slices"

	flatbuffers "github.com/google/flatbuffers/go"
)

// The Arrow library keeps its generated flatbuffer code internal. These are
// the few fields that we need, numbered as in Arrow's File.fbs and Message.fbs.
const (
	footerDictionaries  = 2
	footerRecordBatches = 3

	messageHeader = 2

	batchLength      = 0
	batchNodes       = 1
	batchBuffers     = 2
	batchCompression = 3

	dictionaryID   = 0
	dictionaryData = 1

	compressionCodec = 0
)

// codec is the compression of a message's buffers, numbered as in Arrow's CompressionType.
type codec int8

const (
	uncompressed codec = iota - 1
	lz4Frame
	zstdFrame
)

var errMetadata = errors.New("its Arrow metadata is malformed")

// table is a FlatBuffers table. Its methods panic on an offset outside its bytes, so callers defer recoverAsMalformed.
type table struct{ flatbuffers.Table }

// recoverAsMalformed is deferred to turn a panic, which reading a damaged table causes, into errMetadata.
func recoverAsMalformed(err *error) {
	if recover() != nil {
		*err = errMetadata
	}
}

// rootTable returns the outermost table of a FlatBuffers buffer.
func rootTable(bytes []byte) table {
	return table{flatbuffers.Table{Bytes: bytes, Pos: flatbuffers.GetUOffsetT(bytes)}}
}

// vtableSlot returns where a table's vtable stores the offset of the field with the given number.
func vtableSlot(field int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*field) }

// offset returns the position of a field within the table, or 0 if the field is absent.
func (t table) offset(field int) flatbuffers.UOffsetT {
	return flatbuffers.UOffsetT(t.Offset(vtableSlot(field)))
}

// child returns the table that a field refers to.
func (t table) child(field int) table {
	return table{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(t.Pos + t.offset(field))}}
}

// vectorBytes returns the bytes of a field that is a vector of items of the given size, or nil if it is absent.
func (t table) vectorBytes(field, itemSize int) []byte {
	offset := t.offset(field)
	if offset == 0 {
		return nil
	}
	rest := slices.Clip(t.Bytes[t.Vector(offset):]) // Clipping makes a length that is too large panic.
	return rest[:t.VectorLen(offset)*itemSize]
}

// int64At reads a little-endian integer at an offset.
func int64At(bytes []byte, offset int) int64 {
	return int64(binary.LittleEndian.Uint64(bytes[offset:]))
}

// block locates one message in the file.
type block struct{ offset, metadataSize int64 }

// parseFooter returns the locations of the dictionary batches and the record batches that a file's footer lists.
func parseFooter(bytes []byte) (dictionaries, batches []block, err error) {
	defer recoverAsMalformed(&err)
	const blockSize = 24
	blocks := func(field int) (found []block) {
		for raw := rootTable(bytes).vectorBytes(field, blockSize); len(raw) > 0; raw = raw[blockSize:] {
			found = append(found, block{int64At(raw, 0), int64(binary.LittleEndian.Uint32(raw[8:]))})
		}
		return found
	}
	return blocks(footerDictionaries), blocks(footerRecordBatches), nil
}

// pair is a FieldNode (length, null count) or a Buffer (offset, length).
type pair struct{ first, second int64 }

// message describes a record batch, or the one inside a dictionary batch.
type message struct {
	body           int64 // It is the position of the message's buffers in the file.
	dictionaryID   int64
	rows           int64
	nodes, buffers []pair
	codec          codec
}

// parseMessage decodes the metadata of a record batch, or of a dictionary batch if isDictionary is set.
func parseMessage(bytes []byte, isDictionary bool) (m message, err error) {
	defer recoverAsMalformed(&err)
	const prefixSize, pairSize = 8, 16 // The prefix is a continuation mark and a length.
	batch := rootTable(bytes[prefixSize:]).child(messageHeader)
	if isDictionary {
		m.dictionaryID = batch.GetInt64Slot(vtableSlot(dictionaryID), 0)
		batch = batch.child(dictionaryData)
	}
	pairs := func(field int) (found []pair) {
		for raw := batch.vectorBytes(field, pairSize); len(raw) > 0; raw = raw[pairSize:] {
			found = append(found, pair{int64At(raw, 0), int64At(raw, 8)})
		}
		return found
	}
	m.rows = batch.GetInt64Slot(vtableSlot(batchLength), 0)
	m.nodes = pairs(batchNodes)
	m.buffers = pairs(batchBuffers)
	m.codec = uncompressed
	if batch.offset(batchCompression) != 0 {
		compression := batch.child(batchCompression)
		m.codec = codec(compression.GetInt8Slot(vtableSlot(compressionCodec), 0))
	}
	return m, nil
}
