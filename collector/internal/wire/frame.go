// Package wire is the protocol between a worker and an agent, as docs/worker-protocol.md specifies it. Its numbers
// never change, and new ones are only appended.
package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
)

// Version changes only when an older peer would misread a newer one.
const Version = 1

// AddressPrefix begins the name of every worker's abstract Unix socket.
const AddressPrefix = "@kernelight.worker."

// Type says what a frame holds.
type Type uint32

// These are the types of frame, each with its sender and its payload. A reader skips a type that it does not know.
const (
	Hello   Type = iota + 1 // worker: its version, and JSON that describes it
	Refusal                 // worker: why not, as text; it then hangs up
	Start                   // agent: its version, and flags
	Started                 // worker: nothing, or JSON
	Name                    // worker: the next id, counted from 0, and its text
	Records                 // worker: whole records
	Dropped                 // worker: how many records this capture has lost in all
	Stop                    // agent: nothing
	Done                    // worker: everything has been sent
	Warning                 // worker: JSON that says what the capture lacks
)

// StartDeviceOnly is the flag of Start that asks for device work alone.
const StartDeviceOnly = 1

// These limit what a worker may send.
const (
	MaxPayloadSize = 1 << 20 // of any frame but Records, which is read as a stream
	MaxNames       = 1 << 20
)

// HeaderSize is the size of a frame without its payload.
const HeaderSize = 8

// AppendHeader appends the start of a frame whose payload has the given size.
func AppendHeader(to []byte, t Type, size int) []byte {
	to = binary.LittleEndian.AppendUint32(to, uint32(t))
	return binary.LittleEndian.AppendUint32(to, uint32(size))
}

// WriteFrame writes one frame without copying its payload.
func WriteFrame(w io.Writer, t Type, payload []byte) error {
	pieces := net.Buffers{AppendHeader(nil, t, len(payload)), payload}
	_, err := pieces.WriteTo(w)
	return err
}

// Numbered builds the payload of Hello, Start or Name: a number, then text.
func Numbered(number uint32, text []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, number), text...)
}

// SplitNumbered splits a payload that Numbered has built into its number and its text.
func SplitNumbered(payload []byte) (number uint32, text []byte, err error) {
	if len(payload) < 4 {
		return 0, nil, fmt.Errorf("a frame of %d bytes is too short", len(payload))
	}
	return binary.LittleEndian.Uint32(payload), payload[4:], nil
}

// readHeader reads a frame's type and the size of its payload.
func readHeader(r io.Reader) (t Type, size int64, err error) {
	var header [HeaderSize]byte
	_, err = io.ReadFull(r, header[:])
	t, size = ParseHeader(header[:])
	return t, size, err
}

// ParseHeader returns the type and the payload's size from the first HeaderSize bytes of a frame.
func ParseHeader(header []byte) (t Type, size int64) {
	return Type(binary.LittleEndian.Uint32(header)), int64(binary.LittleEndian.Uint32(header[4:]))
}

// ReadPayload reads the payload that follows a frame's header. It refuses one over MaxPayloadSize.
func ReadPayload(r io.Reader, size int64) ([]byte, error) {
	if size > MaxPayloadSize {
		return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, MaxPayloadSize)
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(r, payload)
	return payload, err
}

// ReadFrame returns the next frame of a known type, and skips any others.
func ReadFrame(r io.Reader) (Type, []byte, error) {
	for {
		t, size, err := readHeader(r)
		if err != nil {
			return 0, nil, err
		}
		payload, err := ReadPayload(r, size)
		if isKnown := t <= Warning; isKnown || err != nil {
			return t, payload, err
		}
	}
}
