package arrowfile

import (
	"encoding/binary"
	"errors"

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

type codec int8

const (
	uncompressed codec = iota - 1
	lz4Frame
	zstdFrame
)

var errMetadata = errors.New("its Arrow metadata is malformed")

// table panics on an offset outside its bytes; see guard.
type table struct{ flatbuffers.Table }

func guard(err *error) {
	if recover() != nil {
		*err = errMetadata
	}
}

func rootTable(bytes []byte) table {
	return table{flatbuffers.Table{Bytes: bytes, Pos: flatbuffers.GetUOffsetT(bytes)}}
}

func slot(field int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*field) }

func (t table) offset(field int) flatbuffers.UOffsetT {
	return flatbuffers.UOffsetT(t.Offset(slot(field)))
}

func (t table) child(field int) table {
	return table{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(t.Pos + t.offset(field))}}
}

// structs returns the bytes of a vector of fixed-size structs.
func (t table) structs(field, size int) []byte {
	offset := t.offset(field)
	if offset == 0 {
		return nil
	}
	return t.Bytes[t.Vector(offset):len(t.Bytes):len(t.Bytes)][:t.VectorLen(offset)*size]
}

func int64At(bytes []byte, offset int) int64 {
	return int64(binary.LittleEndian.Uint64(bytes[offset:]))
}

// block locates one message in the file.
type block struct{ offset, metadataSize int64 }

func parseFooter(bytes []byte) (dictionaries, batches []block, err error) {
	defer guard(&err)
	const blockSize = 24
	blocks := func(field int) (found []block) {
		for raw := rootTable(bytes).structs(field, blockSize); len(raw) > 0; raw = raw[blockSize:] {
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
	body           int64 // position in the file
	dictionaryID   int64
	rows           int64
	nodes, buffers []pair
	codec          codec
}

func parseMessage(bytes []byte, isDictionary bool) (m message, err error) {
	defer guard(&err)
	const prefixSize, pairSize = 8, 16 // the prefix is a continuation mark and a length
	batch := rootTable(bytes[prefixSize:]).child(messageHeader)
	if isDictionary {
		m.dictionaryID = batch.GetInt64Slot(slot(dictionaryID), 0)
		batch = batch.child(dictionaryData)
	}
	pairs := func(field int) (found []pair) {
		for raw := batch.structs(field, pairSize); len(raw) > 0; raw = raw[pairSize:] {
			found = append(found, pair{int64At(raw, 0), int64At(raw, 8)})
		}
		return found
	}
	m.rows = batch.GetInt64Slot(slot(batchLength), 0)
	m.nodes, m.buffers = pairs(batchNodes), pairs(batchBuffers)
	m.codec = uncompressed
	if batch.offset(batchCompression) != 0 {
		compression := batch.child(batchCompression)
		m.codec = codec(compression.GetInt8Slot(slot(compressionCodec), 0))
	}
	return m, nil
}
