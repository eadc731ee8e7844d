package textio

import (
	"errors"
	"fmt"
	"io"

	"github.com/kernelight/kernelight/internal/format"
)

// These limits stop a damaged or hostile file from using up the disk, the memory or the user's time.
// docs/importing.md states them for users.
const (
	// maxCompressionLayers allows a .gz file that a download has compressed again.
	maxCompressionLayers = 2
	// maxArchiveDepth allows an archive that holds one archive for each host.
	maxArchiveDepth = 2
	// maxMembers is the number of files, directories and links in an archive and the archives inside it.
	// Ascend's profiler writes about a hundred files for each rank.
	maxMembers = 100_000
	// maxWindowBytes is the memory that a zstd or xz file may ask for. `zstd --long` and `xz -9` stay within it.
	maxWindowBytes = 128 << 20

	// baseAllowanceBytes is what any file may expand to, however small it is.
	baseAllowanceBytes = 1 << 30
	// maxStreamExpansion is how many more bytes each byte of a compressed stream may yield. A stream costs only
	// time, so this is above what one layer of gzip can reach, which is 1,032.
	maxStreamExpansion = 2000
	// maxDiskExpansion is the same for what is written to disk. Profiles and logs compress 10 to 50 times.
	maxDiskExpansion = 200
	// maxDiskBytes is the most that one file may expand to on disk, however large it is.
	maxDiskBytes = 256 << 30
)

// ErrOverLimit is wrapped by the error for a file that passes one of this package's limits.
var ErrOverLimit = errors.New("it is over a limit")

// CheckDiskUse returns an error if a file of packedBytes may not be expanded to unpackedBytes on disk.
func CheckDiskUse(packedBytes, unpackedBytes int64) error {
	allowed := min(baseAllowanceBytes+maxDiskExpansion*packedBytes, maxDiskBytes)
	if unpackedBytes > allowed {
		return expansionError(allowed)
	}
	return nil
}

func expansionError(allowedBytes int64) error {
	return fmt.Errorf("%w: it expands to more than %s, the most for a file of its size; "+
		"if you trust it, unpack it yourself", ErrOverLimit, format.Bytes(allowedBytes))
}

// countingReader counts the bytes that are read. Once a read has failed it repeats that error, because
// bufio.Reader.Peek would otherwise consume it.
type countingReader struct {
	source io.Reader
	bytes  int64
	err    error
}

func (c *countingReader) Read(into []byte) (n int, err error) {
	if c.err == nil {
		n, c.err = c.source.Read(into)
		c.bytes += int64(n)
	}
	return n, c.err
}

// expansionLimiter fails once a decompressor's output is too large for the input that it has consumed.
type expansionLimiter struct {
	input, output *countingReader
}

func (l expansionLimiter) Read(into []byte) (int, error) {
	allowed := baseAllowanceBytes + maxStreamExpansion*l.input.bytes
	if l.output.bytes > allowed {
		return 0, expansionError(allowed)
	}
	return l.output.Read(into)
}
