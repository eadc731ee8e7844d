// Package compress is the gRPC compressor that the client asks for when its agent is across a network.
//
// Half of a batch is columns of one repeated value, which LZ4, S2 and zstd all unpack a few bytes at a time. So a
// message is cut into blocks, and each page of a block that repeats one 8-byte word is folded to that word before S2:
//
//	block  = u32 packed size, then S2 of: u32 size, page...
//	page   = 0, its bytes | 1, its word
//
// Plain zstd gives fewer bytes, but takes the agent, which runs beside the workers, about three times as long.
package compress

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

// Name is the encoding under which importing this package registers the compressor with gRPC.
const Name = "kernelight-1"

const (
	wordSize = 8
	pageSize = 512
	// blockSize keeps a block in the processor's cache while it is folded and packed.
	blockSize = 128 << 10
	// headerSize is the size of the u32 before a packed block, and before a folded one.
	headerSize = 4
	// maxFoldedSize is reached when no page of a block folds, so that each only gains its tag.
	maxFoldedSize = headerSize + blockSize + blockSize/pageSize

	// One of these tags comes before each page.
	plainPage, foldedPage = 0, 1
)

var errMalformed = errors.New("a compressed block is malformed")

func init() { encoding.RegisterCompressor(compressor{}) }

// buffers holds one block in each of its three forms.
type buffers struct{ plain, folded, packed []byte }

var bufferPool = sync.Pool{New: func() any {
	return &buffers{
		make([]byte, 0, blockSize),
		make([]byte, 0, maxFoldedSize),
		make([]byte, headerSize+s2.MaxEncodedLen(maxFoldedSize)),
	}
}}

// compressor implements encoding.Compressor.
type compressor struct{}

func (compressor) Name() string { return Name }

// Compress returns a writer for one message, which the caller must close.
func (compressor) Compress(to io.Writer) (io.WriteCloser, error) {
	return writer{to, bufferPool.Get().(*buffers)}, nil
}

// Decompress returns a reader of one message.
func (compressor) Decompress(from io.Reader) (io.Reader, error) {
	return &reader{from: from, buffers: bufferPool.Get().(*buffers)}, nil
}

// writer compresses one message.
type writer struct {
	to io.Writer
	*buffers
}

// Write compresses the data block by block, and holds nothing back.
func (w writer) Write(data []byte) (int, error) {
	for block := range slices.Chunk(data, blockSize) {
		folded := fold(w.folded[:0], block)
		size := len(s2.Encode(w.packed[headerSize:], folded))
		binary.LittleEndian.PutUint32(w.packed, uint32(size))
		if _, err := w.to.Write(w.packed[:headerSize+size]); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// Close returns the buffers to the pool.
func (w writer) Close() error {
	bufferPool.Put(w.buffers)
	return nil
}

// fold appends to into a block's size and its pages, with each page that repeats one word cut down to that word.
func fold(into, block []byte) []byte {
	into = binary.LittleEndian.AppendUint32(into, uint32(len(block)))
	for page := range slices.Chunk(block, pageSize) {
		if len(page) == pageSize && bytes.Equal(page[wordSize:], page[:pageSize-wordSize]) {
			into = append(append(into, foldedPage), page[:wordSize]...)
		} else {
			into = append(append(into, plainPage), page...)
		}
	}
	return into
}

// unfold reverses fold. It writes the block to into, which must have room for blockSize bytes.
func unfold(into, folded []byte) ([]byte, error) {
	if len(folded) < headerSize || binary.LittleEndian.Uint32(folded) > blockSize {
		return nil, errMalformed
	}
	into = into[:binary.LittleEndian.Uint32(folded)]
	folded = folded[headerSize:]
	for page := range slices.Chunk(into, pageSize) {
		stored := len(page)
		if len(folded) > 0 && folded[0] == foldedPage {
			stored = wordSize
		}
		if len(folded) <= stored {
			return nil, errMalformed
		}
		// This repeats a folded word over the page, doubling it each time.
		for done := copy(page, folded[1:1+stored]); done < len(page); {
			done += copy(page[done:], page[:done])
		}
		folded = folded[1+stored:]
	}
	return into, nil
}

// reader decompresses one message.
type reader struct {
	from     io.Reader
	*buffers // This is nil after the end of the message.
	unread   []byte
}

// Read returns the message's next bytes. At its end, or at an error, it returns the buffers to the pool.
func (r *reader) Read(into []byte) (int, error) {
	if r.buffers == nil {
		return 0, io.EOF
	}
	if len(r.unread) == 0 {
		var err error
		r.unread, err = r.nextBlock()
		if err != nil {
			bufferPool.Put(r.buffers)
			r.buffers = nil
			return 0, err
		}
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// nextBlock reads and decompresses one block. It returns io.EOF at the end of the message.
func (r *reader) nextBlock() ([]byte, error) {
	if _, err := io.ReadFull(r.from, r.packed[:headerSize]); err != nil {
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
