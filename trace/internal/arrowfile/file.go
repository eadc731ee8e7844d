package arrowfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// paddedMagicSize is the length of "ARROW1" with its padding, which starts every file.
	paddedMagicSize = 8
	// maxBufferSize bounds the memory that a damaged length can make us allocate.
	maxBufferSize = 256 << 20
)

// File reads one Arrow file at a time, and keeps its buffers for the next.
// It is not safe for concurrent use.
type File struct {
	source io.ReaderAt
	size   int64

	schema           *arrow.Schema
	layout           []fieldPosition // It holds the position of each field of the schema.
	dictionaryBlocks []block
	batchBlocks      []block
	dictionaries     map[int64][]string
	batch            message

	readScratch, validity, values []byte
	lz4                           *lz4.Reader
}

// fieldPosition counts the field nodes, buffers and dictionaries that a message stores ahead of a field.
type fieldPosition struct{ nodes, buffers, dictionaries int }

// skipField returns the position that follows a field of type t. It assumes that dictionaries are numbered in field
// order, as the Arrow library does when it writes.
func (p fieldPosition) skipField(t arrow.DataType) fieldPosition {
	p.nodes++
	if t.ID() != arrow.NULL {
		p.buffers += len(t.Layout().Buffers)
	}
	if t.ID() == arrow.DICTIONARY {
		p.dictionaries++
	}
	if nested, ok := t.(arrow.NestedType); ok {
		for _, child := range nested.Fields() {
			p = p.skipField(child.Type)
		}
	}
	return p
}

// Open starts reading a file of the given size. It reads only the schema and the footer.
func (f *File) Open(source io.ReaderAt, size int64) error {
	f.source = source
	f.size = size
	f.dictionaries = map[int64][]string{}
	if err := f.checkSchemaMessage(); err != nil {
		return err
	}
	stream, err := ipc.NewReader(io.NewSectionReader(source, paddedMagicSize, size))
	if err != nil {
		return err
	}
	defer stream.Release()
	f.schema = stream.Schema()
	f.layout = nil
	var next fieldPosition
	for _, field := range f.schema.Fields() {
		f.layout = append(f.layout, next)
		next = next.skipField(field.Type)
	}

	tailSize := int64(4 + len(ipc.Magic))
	tail, err := f.read(size-tailSize, tailSize)
	if err != nil {
		return err
	}
	footerSize := int64(binary.LittleEndian.Uint32(tail))
	footer, err := f.read(size-tailSize-footerSize, footerSize)
	if err != nil {
		return err
	}
	f.dictionaryBlocks, f.batchBlocks, err = parseFooter(footer)
	return err
}

// checkSchemaMessage checks that the schema at the start of the file is safe to give to the Arrow library.
func (f *File) checkSchemaMessage() error {
	const continuation, prefixSize = 0xffffffff, 8
	prefix, err := f.read(paddedMagicSize, prefixSize)
	if err != nil || binary.LittleEndian.Uint32(prefix) != continuation {
		return errMetadata
	}
	schema, err := f.read(paddedMagicSize+prefixSize, int64(binary.LittleEndian.Uint32(prefix[4:])))
	if err != nil {
		return err
	}
	return checkSchema(schema)
}

// Select chooses the record batch that Column reads from.
func (f *File) Select(batch int) (err error) {
	if batch >= len(f.batchBlocks) {
		return fmt.Errorf("it has no record batch %d", batch)
	}
	f.batch, err = f.readMessage(f.batchBlocks[batch], false)
	return err
}

// Column returns the column with the field's name, which must have its type.
// Its buffers are valid until the next call.
func (f *File) Column(field arrow.Field) (Column, error) {
	index, err := fieldIndex(f.schema, field)
	if index < 0 {
		return Column{Missing: true}, err
	}
	at := f.layout[index]
	if at.nodes >= len(f.batch.nodes) {
		return Column{}, errMetadata
	}
	column := Column{Rows: int(f.batch.rows)}
	if field.Type.ID() == arrow.DICTIONARY {
		column.Dictionary, err = f.readDictionary(int64(at.dictionaries))
		if err != nil {
			return Column{}, err
		}
	}
	if nulls := f.batch.nodes[at.nodes].second; nulls > 0 {
		f.validity, err = f.readBuffer(f.validity, f.batch, at.buffers)
		if err != nil {
			return Column{}, err
		}
		column.Validity = f.validity
	}
	f.values, err = f.readBuffer(f.values, f.batch, at.buffers+1)
	if err != nil {
		return Column{}, err
	}
	column.Values = f.values
	return column.checkLengths(field)
}

// readDictionary returns the strings of the dictionary with the given id. It reads each dictionary only once.
func (f *File) readDictionary(id int64) ([]string, error) {
	if values, ok := f.dictionaries[id]; ok {
		return values, nil
	}
	for _, b := range f.dictionaryBlocks {
		m, err := f.readMessage(b, true)
		if err != nil {
			return nil, err
		}
		if m.dictionaryID != id {
			continue
		}
		offsets, offsetsErr := f.readBuffer(nil, m, 1)
		text, textErr := f.readBuffer(nil, m, 2)
		if err := errors.Join(offsetsErr, textErr); err != nil {
			return nil, err
		}
		values, err := splitStrings(int(m.rows), offsets, text)
		if err == nil {
			f.dictionaries[id] = values
		}
		return values, err
	}
	return nil, errors.New("its dictionary is missing")
}

// readMessage reads and parses the metadata of a record batch or a dictionary batch.
func (f *File) readMessage(b block, isDictionary bool) (message, error) {
	raw, err := f.read(b.offset, b.metadataSize)
	if err != nil {
		return message{}, err
	}
	m, err := parseMessage(raw, isDictionary)
	m.body = b.offset + b.metadataSize
	return m, err
}

// read returns a range of the file, after checking that it lies inside. The bytes are valid until the next read.
func (f *File) read(offset, size int64) ([]byte, error) {
	if offset < 0 || size < 0 || size > maxBufferSize || offset > f.size-size {
		return nil, errMetadata
	}
	f.readScratch = slices.Grow(f.readScratch[:0], int(size))[:size]
	_, err := f.source.ReadAt(f.readScratch, offset)
	return f.readScratch, err
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxBufferSize))
})

// readBuffer reads and decompresses one of a message's buffers. It reuses the memory of into.
func (f *File) readBuffer(into []byte, m message, index int) ([]byte, error) {
	if index >= len(m.buffers) {
		return nil, errMetadata
	}
	raw, err := f.read(m.body+m.buffers[index].first, m.buffers[index].second)
	if err != nil || len(raw) == 0 || m.codec == uncompressed {
		return append(into[:0], raw...), err
	}
	const lengthSize = 8 // A compressed buffer starts with its uncompressed length.
	if len(raw) < lengthSize {
		return nil, errMetadata
	}
	size := int64At(raw, 0)
	packed := raw[lengthSize:]
	if size == -1 { // The writer found that the buffer was not worth compressing.
		return append(into[:0], packed...), nil
	}
	if size < 0 || size > maxBufferSize {
		return nil, errMetadata
	}
	into = slices.Grow(into[:0], int(size))
	switch m.codec {
	case zstdFrame:
		decoder, err := zstdDecoder()
		if err != nil {
			return nil, err
		}
		return decoder.DecodeAll(packed, into)
	case lz4Frame:
		if f.lz4 == nil {
			f.lz4 = lz4.NewReader(nil)
		}
		f.lz4.Reset(bytes.NewReader(packed))
		_, err := io.ReadFull(f.lz4, into[:size])
		return into[:size], err
	default:
		return nil, fmt.Errorf("its compression, number %d, is unknown", m.codec)
	}
}
