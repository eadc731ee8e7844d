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

// Key names the seal in the schema's metadata.
const Key = "kernelight.seal"

const (
	marker    = "KLSEAL1:"
	blank     = "00000000"
	fieldSize = len(blank)
	// The schema message follows the padded magic, a continuation mark and its own length.
	schemaOffset  = 16
	maxSchemaSize = 64 << 20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errNoSeal   = errors.New("it is cut short, or is not a trace segment")
	errChecksum = errors.New("its checksum does not match")
)

// Value returns the metadata value for a file that Apply will finish.
func Value(index []byte) string {
	return fmt.Sprintf("%s%s%08x%08x%s", marker, blank, crc32.Checksum(index, castagnoli), len(index), index)
}

// Apply fills in the checksum of a whole file.
func Apply(file []byte) error {
	header, footer, sum, err := checksum(file)
	if err == nil {
		copy(header, sum)
		copy(footer, sum)
	}
	return err
}

// Verify checks a whole file.
func Verify(file []byte) error {
	header, footer, sum, err := checksum(file)
	if err == nil && (string(header) != sum || string(footer) != sum) {
		return errChecksum
	}
	return err
}

// checksum returns the two places that hold the file's checksum, and its true value.
func checksum(file []byte) (header, footer []byte, sum string, err error) {
	first := bytes.Index(file, []byte(marker)) + len(marker)
	last := bytes.LastIndex(file, []byte(marker)) + len(marker)
	if last < first+fieldSize || last+fieldSize > len(file) {
		return nil, nil, "", errNoSeal
	}
	var crc uint32
	for _, piece := range [][]byte{file[:first], []byte(blank), file[first+fieldSize : last], []byte(blank), file[last+fieldSize:]} {
		crc = crc32.Update(crc, castagnoli, piece)
	}
	return file[first : first+fieldSize], file[last : last+fieldSize], fmt.Sprintf("%08x", crc), nil
}

// ReadIndex returns the checked index, reading only the head of the file.
func ReadIndex(file io.Reader) ([]byte, error) {
	var prefix [schemaOffset]byte
	if _, err := io.ReadFull(file, prefix[:]); err != nil {
		return nil, errNoSeal
	}
	size := min(binary.LittleEndian.Uint32(prefix[schemaOffset-4:]), maxSchemaSize)
	schema, err := io.ReadAll(io.LimitReader(file, int64(size)))
	if err != nil {
		return nil, err
	}
	_, value, _ := bytes.Cut(schema, []byte(marker))
	if len(value) < 3*fieldSize {
		return nil, errNoSeal
	}
	sum, sumErr := strconv.ParseUint(string(value[fieldSize:2*fieldSize]), 16, 32)
	length, lengthErr := strconv.ParseUint(string(value[2*fieldSize:3*fieldSize]), 16, 32)
	index := value[3*fieldSize:]
	if sumErr != nil || lengthErr != nil || length > uint64(len(index)) ||
		crc32.Checksum(index[:length], castagnoli) != uint32(sum) {
		return nil, errChecksum
	}
	return index[:length], nil
}
