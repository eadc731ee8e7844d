// Package checksum puts an index and checksums inside an Arrow file, as a value in
// its schema's metadata. They are found and checked without parsing any Arrow,
// because one flipped bit can make a parser allocate without bound.
//
// The value is the marker, three fields of eight hex digits, and the index.
// The fields are the CRC-32C of the file, the index's CRC-32C, and the index's
// length. A file holds its schema twice; both file checksums count as zeros.
package checksum

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strconv"
)

// Key is the key, in the schema's metadata, of the value that holds the checksums and the index.
const Key = "kernelight.seal"

const (
	marker    = "KLSEAL1:"
	zeroField = "00000000"
	fieldSize = len(zeroField)
	// The schema message follows the padded magic, a continuation mark and its own length.
	schemaOffset  = 16
	maxSchemaSize = 64 << 20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errNoChecksum = errors.New("it is cut short, or is not a trace segment")
	errChecksum   = errors.New("its checksum does not match")
)

// Value returns the metadata value that holds an index. The file's checksum is left as zeros, for Apply to fill in.
func Value(index []byte) string {
	return fmt.Sprintf("%s%s%08x%08x%s", marker, zeroField, crc32.Checksum(index, castagnoli), len(index), index)
}

// Apply computes the checksum of a whole file, and writes it into both copies of the schema.
func Apply(file []byte) error {
	header, footer, sum, err := computeChecksum(file)
	if err == nil {
		copy(header, sum)
		copy(footer, sum)
	}
	return err
}

// Verify returns an error unless both copies of the checksum in a whole file are correct.
func Verify(file []byte) error {
	header, footer, sum, err := computeChecksum(file)
	if err == nil && (string(header) != sum || string(footer) != sum) {
		return errChecksum
	}
	return err
}

// computeChecksum returns the two fields of the file that store its checksum, and the value that they should hold.
func computeChecksum(file []byte) (header, footer []byte, sum string, err error) {
	first := bytes.Index(file, []byte(marker)) + len(marker)
	last := bytes.LastIndex(file, []byte(marker)) + len(marker)
	if last < first+fieldSize || last+fieldSize > len(file) {
		return nil, nil, "", errNoChecksum
	}
	var crc uint32
	zeros := []byte(zeroField)
	pieces := [][]byte{file[:first], zeros, file[first+fieldSize : last], zeros, file[last+fieldSize:]}
	for _, piece := range pieces {
		crc = crc32.Update(crc, castagnoli, piece)
	}
	return file[first : first+fieldSize], file[last : last+fieldSize], fmt.Sprintf("%08x", crc), nil
}

// ReadIndex returns a file's index, after checking the index's own checksum. It reads only the start of the file.
func ReadIndex(file io.Reader) ([]byte, error) {
	var prefix [schemaOffset]byte
	if _, err := io.ReadFull(file, prefix[:]); err != nil {
		return nil, errNoChecksum
	}
	size := min(binary.LittleEndian.Uint32(prefix[schemaOffset-4:]), maxSchemaSize)
	schema, err := io.ReadAll(io.LimitReader(file, int64(size)))
	if err != nil {
		return nil, err
	}
	_, value, _ := bytes.Cut(schema, []byte(marker))
	if len(value) < 3*fieldSize {
		return nil, errNoChecksum
	}
	sum, sumErr := strconv.ParseUint(string(value[fieldSize:2*fieldSize]), 16, 32)
	length, lengthErr := strconv.ParseUint(string(value[2*fieldSize:3*fieldSize]), 16, 32)
	index := value[3*fieldSize:]
	isWellFormed := sumErr == nil && lengthErr == nil && length <= uint64(len(index))
	if !isWellFormed || crc32.Checksum(index[:length], castagnoli) != uint32(sum) {
		return nil, errChecksum
	}
	return index[:length], nil
}
