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
	paddedMagicSize = 8
	maxBufferSize   = 256 << 20
)

// File reads one Arrow file at a time, and keeps its buffers for the next.
// It is not safe for concurrent use.
type File struct {
	source io.ReaderAt
	size   int64

	schema           *arrow.Schema
	layout           []position // of each field
	dictionaryBlocks []block
	batchBlocks      []block
	dictionaries     map[int64][]string
	batch            message

	packed, validity, values []byte
	lz4                      *lz4.Reader
}

// position counts what a message stores ahead of a field.
type position struct{ nodes, buffers, dictionaries int }

// after assumes that dictionaries are numbered in field order, as the Arrow
// library does when it writes.
func (p position) after(t arrow.DataType) position {
	p.nodes++
	if t.ID() != arrow.NULL {
		p.buffers += len(t.Layout().Buffers)
	}
	if t.ID() == arrow.DICTIONARY {
		p.dictionaries++
	}
	if nested, ok := t.(arrow.NestedType); ok {
		for _, child := range nested.Fields() {
			p = p.after(child.Type)
		}
	}
	return p
}

// Open reads the schema and the footer.
func (f *File) Open(source io.ReaderAt, size int64) error {
	f.source, f.size, f.dictionaries = source, size, map[int64][]string{}
	if err := f.vetHead(); err != nil {
		return err
	}
	stream, err := ipc.NewReader(io.NewSectionReader(source, paddedMagicSize, size))
	if err != nil {
		return err
	}
	defer stream.Release()
	f.schema, f.layout = stream.Schema(), nil
	var next position
	for _, field := range f.schema.Fields() {
		f.layout = append(f.layout, next)
		next = next.after(field.Type)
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

func (f *File) vetHead() error {
	const continuation, prefixSize = 0xffffffff, 8
	prefix, err := f.read(paddedMagicSize, prefixSize)
	if err != nil || binary.LittleEndian.Uint32(prefix) != continuation {
		return errMetadata
	}
	schema, err := f.read(paddedMagicSize+prefixSize, int64(binary.LittleEndian.Uint32(prefix[4:])))
	if err != nil {
		return err
	}
	return vetSchema(schema)
}

// Select chooses the record batch that Column reads from.
func (f *File) Select(batch int) (err error) {
	if batch >= len(f.batchBlocks) {
		return fmt.Errorf("it has no record batch %d", batch)
	}
	f.batch, err = f.message(f.batchBlocks[batch], false)
	return err
}

// Column returns the column with the field's name, which must have its type.
// Its buffers are valid until the next call.
func (f *File) Column(field arrow.Field) (Column, error) {
	index, err := find(f.schema, field)
	if index < 0 {
		return Column{Missing: true}, err
	}
	at := f.layout[index]
	if at.nodes >= len(f.batch.nodes) {
		return Column{}, errMetadata
	}
	column := Column{Rows: int(f.batch.rows)}
	if field.Type.ID() == arrow.DICTIONARY {
		column.Dictionary, err = f.dictionary(int64(at.dictionaries))
		if err != nil {
			return Column{}, err
		}
	}
	if nulls := f.batch.nodes[at.nodes].second; nulls > 0 {
		f.validity, err = f.buffer(f.validity, f.batch, at.buffers)
		if err != nil {
			return Column{}, err
		}
		column.Validity = f.validity
	}
	f.values, err = f.buffer(f.values, f.batch, at.buffers+1)
	if err != nil {
		return Column{}, err
	}
	column.Values = f.values
	return column.checked(field)
}

func (f *File) dictionary(id int64) ([]string, error) {
	if values, ok := f.dictionaries[id]; ok {
		return values, nil
	}
	for _, b := range f.dictionaryBlocks {
		m, err := f.message(b, true)
		if err != nil {
			return nil, err
		}
		if m.dictionaryID != id {
			continue
		}
		offsets, offsetsErr := f.buffer(nil, m, 1)
		text, textErr := f.buffer(nil, m, 2)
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

func (f *File) message(b block, isDictionary bool) (message, error) {
	raw, err := f.read(b.offset, b.metadataSize)
	if err != nil {
		return message{}, err
	}
	m, err := parseMessage(raw, isDictionary)
	m.body = b.offset + b.metadataSize
	return m, err
}

// read returns bytes that are valid until the next read.
func (f *File) read(offset, size int64) ([]byte, error) {
	if offset < 0 || size < 0 || size > maxBufferSize || offset > f.size-size {
		return nil, errMetadata
	}
	f.packed = slices.Grow(f.packed[:0], int(size))[:size]
	_, err := f.source.ReadAt(f.packed, offset)
	return f.packed, err
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxBufferSize))
})

// buffer unpacks one of a message's buffers, reusing the memory of into.
func (f *File) buffer(into []byte, m message, index int) ([]byte, error) {
	if index >= len(m.buffers) {
		return nil, errMetadata
	}
	raw, err := f.read(m.body+m.buffers[index].first, m.buffers[index].second)
	if err != nil || len(raw) == 0 || m.codec == uncompressed {
		return append(into[:0], raw...), err
	}
	if len(raw) < 8 {
		return nil, errMetadata
	}
	size, packed := int64At(raw, 0), raw[8:]
	if size == -1 { // the writer found it not worth compressing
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
