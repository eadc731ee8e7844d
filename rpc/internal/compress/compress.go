// Package compress registers the S2 stream format as a gRPC compressor, for batches that cross a network.
//
// S2 is chosen over zstd because the agent runs beside the workers. zstd would halve the bytes,
// but takes the agent about three times the processor time.
package compress

import (
	"io"
	"sync"

	"github.com/klauspost/compress/s2"
	"google.golang.org/grpc/encoding"
)

// Name is the compressor's name in gRPC's headers.
const Name = "s2"

// blockSize keeps a block in the processor's cache.
const blockSize = 256 << 10

func init() { encoding.RegisterCompressor(compressor{}) }

// These pools save allocating a block's buffers for each message.
var (
	writers = sync.Pool{New: func() any {
		return s2.NewWriter(nil, s2.WriterConcurrency(1), s2.WriterBlockSize(blockSize))
	}}
	readers = sync.Pool{New: func() any { return s2.NewReader(nil, s2.ReaderAllocBlock(blockSize)) }}
)

// compressor implements encoding.Compressor.
type compressor struct{}

func (compressor) Name() string { return Name }

func (compressor) Compress(to io.Writer) (io.WriteCloser, error) {
	writer := writers.Get().(*s2.Writer)
	writer.Reset(to)
	return pooledWriter{writer}, nil
}

func (compressor) Decompress(from io.Reader) (io.Reader, error) {
	reader := readers.Get().(*s2.Reader)
	reader.Reset(from)
	return &pooledReader{reader}, nil
}

// pooledWriter returns its writer to the pool when it is closed.
type pooledWriter struct{ *s2.Writer }

func (w pooledWriter) Close() error {
	defer writers.Put(w.Writer)
	return w.Writer.Close()
}

// pooledReader returns its reader to the pool at the end of the message, after which reader is nil.
type pooledReader struct{ reader *s2.Reader }

func (r *pooledReader) Read(into []byte) (int, error) {
	if r.reader == nil {
		return 0, io.EOF
	}
	n, err := r.reader.Read(into)
	if err == io.EOF {
		readers.Put(r.reader)
		r.reader = nil
	}
	return n, err
}
