package textio

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

var (
	// ErrArchive is returned for a zip or tar archive where one file is needed. An Unpacker reads archives.
	ErrArchive = errors.New("it is a zip or tar archive, where a single file is needed; unpack it first")
	// ErrUnsupportedPacking is wrapped by the error for a file that is packed with lz4, 7z or rar.
	ErrUnsupportedPacking = errors.New("unpack it first, since only gzip, zstd, xz, bzip2, zip and tar are read")
	// ErrTrailingData ends a compressed stream that is complete, but is followed by something other than padding.
	ErrTrailingData = errors.New("other data follows the end of its compressed data")
)

// packing is a compression or archive format, by its usual name. It is empty for a file that is neither.
type packing string

const (
	packedGzip  packing = "gzip"
	packedZstd  packing = "zstd"
	packedXZ    packing = "xz"
	packedBzip2 packing = "bzip2"
	packedZip   packing = "zip"
	packedTar   packing = "tar"
)

const gzipMagic = "\x1f\x8b"

// signatures are the bytes by which each packing is recognized.
var signatures = []struct {
	packing packing
	offset  int
	magic   string
}{
	{packedGzip, 0, gzipMagic},
	{packedZstd, 0, "\x28\xb5\x2f\xfd"},
	{packedZstd, 0, "\x50\x2a\x4d\x18"}, // pzstd starts with a skippable frame.
	{packedXZ, 0, "\xfd7zXZ\x00"},
	{packedZip, 0, "PK\x03\x04"},
	{packedZip, 0, "PK\x05\x06"}, // An empty archive has only its end record.
	{packedTar, 257, "ustar\x00"},
	{packedTar, 257, "ustar  \x00"}, // GNU tar writes this.
	{"lz4", 0, "\x04\x22\x4d\x18"},
	{"7z", 0, "7z\xbc\xaf\x27\x1c"},
	{"rar", 0, "Rar!\x1a\x07"},
}

// bzip2Start matches a bzip2 header and then the start of a block, or the end of an empty stream.
var bzip2Start = regexp.MustCompile(`^BZh[1-9](1AY&SY|\x17rE8P)`)

// detectPacking recognizes a stream's packing by its first bytes, which it does not consume.
func detectPacking(stream *bufio.Reader) packing {
	const signatureBytes = 265
	head, _ := stream.Peek(signatureBytes) // A failure comes back at the next read.
	for _, signature := range signatures {
		if len(head) > signature.offset && bytes.HasPrefix(head[signature.offset:], []byte(signature.magic)) {
			return signature.packing
		}
	}
	if bzip2Start.Match(head) {
		return packedBzip2
	}
	return ""
}

func (p packing) isArchive() bool { return p == packedZip || p == packedTar }

// Content is a stream with its compression removed. Reading it ends in io.ErrUnexpectedEOF if the compressed data is
// truncated, after all that could be recovered. Zeros and white space after the compressed data are ignored.
type Content struct {
	*bufio.Reader
	// Compressed reports whether the source was compressed.
	Compressed bool

	source       *countingReader
	innerPacking packing // It is what remains once the compression has been removed.
	zstdDecoders []*zstd.Decoder
}

// Decompress removes a stream's compression, if it has any, and does not decode it. It suits binary files.
// It fails with ErrArchive or ErrUnsupportedPacking if what remains is not a single file.
func Decompress(source io.Reader) (*Content, error) {
	content, err := removeCompression(source)
	if err != nil {
		return nil, err
	}
	if content.innerPacking.isArchive() {
		_ = content.Close() // It cannot fail.
		return nil, ErrArchive
	}
	return content, nil
}

// Close frees the decompressors. It does not close the source.
func (c *Content) Close() error {
	for _, decoder := range c.zstdDecoders {
		decoder.Close()
	}
	return nil
}

// removeCompression is Decompress, except that it accepts an archive.
func removeCompression(source io.Reader) (*Content, error) {
	const sourceBufferBytes = 32 << 10
	c := &Content{source: &countingReader{source: source}}
	c.Reader = bufio.NewReaderSize(c.source, sourceBufferBytes)
	for layers := 0; ; layers++ {
		c.innerPacking = detectPacking(c.Reader)
		if c.innerPacking == "" || c.innerPacking.isArchive() {
			return c, nil
		}
		output, err := c.newDecompressor(c.innerPacking)
		if err == nil && layers == maxCompressionLayers {
			err = fmt.Errorf("%w: it is compressed more than %d times over; decompress it first",
				ErrOverLimit, maxCompressionLayers)
		}
		if err != nil {
			_ = c.Close() // It cannot fail.
			return nil, err
		}
		c.Reader = bufio.NewReader(expansionLimiter{input: c.source, output: &countingReader{source: output}})
		c.Compressed = true
	}
}

// newDecompressor returns a reader that removes one layer of compression from c.Reader.
func (c *Content) newDecompressor(compression packing) (io.Reader, error) {
	input := c.Reader
	switch compression {
	case packedGzip:
		member, err := gzip.NewReader(input)
		if err != nil {
			return nil, headerError(compression, err)
		}
		member.Multistream(false)
		return gzipReader{member: member, input: input}, nil
	case packedZstd:
		decoder, err := zstd.NewReader(input, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes))
		if err != nil {
			return nil, headerError(compression, err)
		}
		c.zstdDecoders = append(c.zstdDecoders, decoder)
		return errorTranslator{decompressor: decoder, input: input}, nil
	case packedXZ:
		decoder, err := xz.NewReader(input, maxWindowBytes)
		if err != nil {
			return nil, headerError(compression, err)
		}
		return errorTranslator{decompressor: decoder, input: input}, nil
	case packedBzip2:
		return errorTranslator{decompressor: bzip2.NewReader(input), input: input}, nil
	}
	return nil, fmt.Errorf("it is packed with %s; %w", compression, ErrUnsupportedPacking)
}

func headerError(compression packing, err error) error {
	return fmt.Errorf("its %s header is damaged or cut short: %w", compression, err)
}

// gzipReader reads the members of a gzip file one after another. Unlike gzip.Reader, it allows padding after each.
type gzipReader struct {
	member *gzip.Reader
	input  *bufio.Reader
}

// Read decompresses the current member. At its end, it skips any padding and moves to the next member.
func (g gzipReader) Read(into []byte) (int, error) {
	n, err := g.member.Read(into)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	err = skipPadding(g.input)
	if next, _ := g.input.Peek(len(gzipMagic)); string(next) == gzipMagic {
		err = g.member.Reset(g.input)
		g.member.Multistream(false)
	}
	return n, err
}

// errBzip2NoNextStream is what compress/bzip2 returns when a complete stream is followed by anything but another.
const errBzip2NoNextStream = bzip2.StructuralError("bad magic value in continuation file")

// errorTranslator makes the zstd, xz and bzip2 libraries report padding, truncation and limits in the same way.
type errorTranslator struct {
	decompressor io.Reader
	input        *bufio.Reader
}

// Read reads from the decompressor, and replaces that library's errors with this package's.
func (t errorTranslator) Read(into []byte) (int, error) {
	n, err := t.decompressor.Read(into)
	switch {
	case err == nil:
	case errors.Is(err, zstd.ErrMagicMismatch), errors.Is(err, errBzip2NoNextStream):
		err = skipPadding(t.input)
	case errors.Is(err, xz.ErrFormat): // The first header was checked when the decompressor was made.
		err = ErrTrailingData
	case errors.Is(err, xz.ErrBuf):
		err = io.ErrUnexpectedEOF
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded),
		errors.Is(err, xz.ErrMemlimit):
		err = fmt.Errorf("%w: decompressing it takes more than %d MiB of memory; decompress it first",
			ErrOverLimit, maxWindowBytes>>20)
	}
	return n, err
}

// skipPadding consumes the zeros and white space that block devices and downloads add after compressed data.
// It returns io.EOF if nothing else follows, and ErrTrailingData if something does.
func skipPadding(input *bufio.Reader) error {
	for {
		if _, err := input.Peek(1); err != nil {
			return err
		}
		buffered, _ := input.Peek(input.Buffered()) // Neither call can fail for bytes that are in the buffer.
		rest := bytes.TrimLeft(buffered, "\x00 \t\r\n")
		_, _ = input.Discard(len(buffered) - len(rest))
		if len(rest) > 0 {
			return ErrTrailingData
		}
	}
}
