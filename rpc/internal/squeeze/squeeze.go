// Package squeeze is the gRPC compressor that a client asks for across a network.
//
// Half of a batch is columns of one repeated value, which LZ4, S2 and zstd all
// unpack a few bytes at a time. So a message is cut into blocks, and each page
// of a block that repeats one 8-byte word is folded to that word before S2:
//
//	block  = u32 packed size, then S2 of: u32 size, page...
//	page   = 0, its bytes | 1, its word
package squeeze

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"google.golang.org/grpc/encoding"
)

// Name is the compressor's, once this package is imported.
const Name = "kernelight-1"

const (
	wordSize      = 8
	pageSize      = 512
	blockSize     = 128 << 10
	maxFoldedSize = 4 + blockSize + blockSize/pageSize
)

var errMalformed = errors.New("a compressed block is malformed")

func init() { encoding.RegisterCompressor(compressor{}) }

type buffers struct{ plain, folded, packed []byte }

var spare = sync.Pool{New: func() any {
	return &buffers{
		make([]byte, 0, blockSize),
		make([]byte, 0, maxFoldedSize),
		make([]byte, 4+s2.MaxEncodedLen(maxFoldedSize)),
	}
}}

type compressor struct{}

func (compressor) Name() string { return Name }

func (compressor) Compress(to io.Writer) (io.WriteCloser, error) {
	return writer{to, spare.Get().(*buffers)}, nil
}

func (compressor) Decompress(from io.Reader) (io.Reader, error) {
	return &reader{from: from, buffers: spare.Get().(*buffers)}, nil
}

type writer struct {
	to io.Writer
	*buffers
}

func (w writer) Write(data []byte) (int, error) {
	for block := range slices.Chunk(data, blockSize) {
		size := len(s2.Encode(w.packed[4:], fold(w.folded[:0], block)))
		binary.LittleEndian.PutUint32(w.packed, uint32(size))
		if _, err := w.to.Write(w.packed[:4+size]); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func (w writer) Close() error {
	spare.Put(w.buffers)
	return nil
}

func fold(into, block []byte) []byte {
	into = binary.LittleEndian.AppendUint32(into, uint32(len(block)))
	for page := range slices.Chunk(block, pageSize) {
		if len(page) == pageSize && bytes.Equal(page[wordSize:], page[:pageSize-wordSize]) {
			into = append(append(into, 1), page[:wordSize]...)
		} else {
			into = append(append(into, 0), page...)
		}
	}
	return into
}

func unfold(into, folded []byte) ([]byte, error) {
	if len(folded) < 4 || binary.LittleEndian.Uint32(folded) > blockSize {
		return nil, errMalformed
	}
	into, folded = into[:binary.LittleEndian.Uint32(folded)], folded[4:]
	for page := range slices.Chunk(into, pageSize) {
		stored := len(page)
		if len(folded) > 0 && folded[0] == 1 {
			stored = wordSize
		}
		if len(folded) <= stored {
			return nil, errMalformed
		}
		for done := copy(page, folded[1:1+stored]); done < len(page); {
			done += copy(page[done:], page[:done])
		}
		folded = folded[1+stored:]
	}
	return into, nil
}

type reader struct {
	from     io.Reader
	*buffers // nil after the end
	unread   []byte
}

func (r *reader) Read(into []byte) (int, error) {
	if r.buffers == nil {
		return 0, io.EOF
	}
	if len(r.unread) == 0 {
		var err error
		r.unread, err = r.nextBlock()
		if err != nil {
			spare.Put(r.buffers)
			r.buffers = nil
			return 0, err
		}
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *reader) nextBlock() ([]byte, error) {
	if _, err := io.ReadFull(r.from, r.packed[:4]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(r.packed)
	if size > uint32(len(r.packed)) {
		return nil, errMalformed
	}
	packed := r.packed[:size]
	if _, err := io.ReadFull(r.from, packed); err != nil {
		return nil, errMalformed
	}
	if unpacked, err := s2.DecodedLen(packed); err != nil || unpacked > maxFoldedSize {
		return nil, errMalformed
	}
	folded, err := s2.Decode(r.folded, packed)
	if err != nil {
		return nil, errMalformed
	}
	return unfold(r.plain, folded)
}
