package wire

import (
	"encoding/binary"
	"fmt"
	"strings"
)

// Kind says what a record is.
type Kind uint8

// These are the kinds of record. A reader skips those that it does not know.
const (
	Kernel Kind = iota + 1
	Collective
	Memcpy
	Memset
	Launch
	Operator
	Annotation
	Step
	Request
	Sync
	Counter
)

// Fields is the set of a record's optional fields that hold a value.
type Fields uint8

// These are the optional fields.
const (
	HasCorrelation Fields = 1 << iota
	HasAmount
	HasSequence
	HasThread
	HasStream
	HasDevice
	HasDetails // the attributes are numbers, for DetailsText, instead of JSON
)

// These are the sizes of a record's fixed part, and at most of its attributes.
const (
	RecordSize        = 64
	MaxAttributesSize = 1<<16 - 1
)

// Record is one event. AttributesSize bytes of JSON follow it.
type Record struct {
	Kind           Kind
	Fields         Fields
	AttributesSize uint16
	Name           uint32
	Start          int64 // nanoseconds since the epoch
	Duration       int64
	Correlation    int64
	Amount         uint64 // bytes, or the bits of a counter's float64
	Sequence       int64
	Thread         uint32
	Stream         uint32
	Device         uint32
}

// Put encodes the record as it goes on the wire.
func (r *Record) Put(to *[RecordSize]byte) {
	le := binary.LittleEndian
	to[0] = byte(r.Kind)
	to[1] = byte(r.Fields)
	le.PutUint16(to[2:], r.AttributesSize)
	le.PutUint32(to[4:], r.Name)
	le.PutUint64(to[8:], uint64(r.Start))
	le.PutUint64(to[16:], uint64(r.Duration))
	le.PutUint64(to[24:], uint64(r.Correlation))
	le.PutUint64(to[32:], r.Amount)
	le.PutUint64(to[40:], uint64(r.Sequence))
	le.PutUint32(to[48:], r.Thread)
	le.PutUint32(to[52:], r.Stream)
	le.PutUint32(to[56:], r.Device)
	le.PutUint32(to[60:], 0)
}

// ParseRecord decodes a record that Put has encoded.
func ParseRecord(from *[RecordSize]byte) Record {
	le := binary.LittleEndian
	return Record{
		Kind: Kind(from[0]), Fields: Fields(from[1]),
		AttributesSize: le.Uint16(from[2:]),
		Name:           le.Uint32(from[4:]),
		Start:          int64(le.Uint64(from[8:])),
		Duration:       int64(le.Uint64(from[16:])),
		Correlation:    int64(le.Uint64(from[24:])),
		Amount:         le.Uint64(from[32:]),
		Sequence:       int64(le.Uint64(from[40:])),
		Thread:         le.Uint32(from[48:]),
		Stream:         le.Uint32(from[52:]),
		Device:         le.Uint32(from[56:]),
	}
}

// DetailsText converts the details that the probe sends as 32-bit numbers into a JSON object, or "" if they say
// nothing. The first number is a CUDA graph's id. A kernel's launch shape, or a peer copy's two devices, may follow.
func DetailsText(details []byte) string {
	var n []uint32
	for ; len(details) >= 4; details = details[4:] {
		n = append(n, binary.LittleEndian.Uint32(details))
	}
	const kernelWords, peerCopyWords = 9, 3
	var members []string
	switch {
	case len(n) >= kernelWords:
		members = append(members, fmt.Sprintf(`"grid":[%d,%d,%d],"block":[%d,%d,%d],"registers":%d,"shared_bytes":%d`,
			n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8]))
	case len(n) >= peerCopyWords:
		members = append(members, fmt.Sprintf(`"from_device":%d,"to_device":%d`, n[1], n[2]))
	}
	if len(n) > 0 && n[0] != 0 {
		members = append(members, fmt.Sprintf(`"graph":%d`, n[0]))
	}
	if members == nil {
		return ""
	}
	return "{" + strings.Join(members, ",") + "}"
}
