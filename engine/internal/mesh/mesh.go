// Package mesh connects every rank of an engine to every other over Unix sockets, and runs allreduces over them.
package mesh

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"unsafe"
)

// floatsPerMessage limits one round of an allreduce. Every rank writes before it reads, and may be one round
// ahead of a peer. So two messages must fit in a socket's buffer (208 KiB by default), or all ranks would block.
const floatsPerMessage = 8 << 10

// ErrPeerGone is wrapped when a link to another rank breaks.
var ErrPeerGone = errors.New("its link closed")

// Mesh is one rank's links to the other ranks. Each link may have one reader and one writer at a time.
type Mesh struct {
	rank          int
	firstRank     int        // For a group, this is the engine-wide number of its rank 0.
	links         []net.Conn // They are indexed by rank, and this rank's entry is nil.
	own, incoming []float32
}

// New returns a mesh that owns the links, which are indexed by rank.
func New(rank int, links []net.Conn) *Mesh {
	return &Mesh{
		rank:     rank,
		links:    links,
		own:      make([]float32, floatsPerMessage),
		incoming: make([]float32, floatsPerMessage),
	}
}

// Rank returns this rank's number.
func (m *Mesh) Rank() int { return m.rank }

// Size returns the number of ranks.
func (m *Mesh) Size() int { return len(m.links) }

// Close breaks the links, which ends every rank's pending and later calls.
func (m *Mesh) Close() {
	for _, link := range m.links {
		if link != nil {
			_ = link.Close() // It may be closed already.
		}
	}
}

// AllReduce replaces values with their sum over all ranks. Every rank adds in
// the same order, so all get the same bits.
func (m *Mesh) AllReduce(values []float32) error {
	for round := range slices.Chunk(values, floatsPerMessage) {
		own := m.own[:len(round)]
		copy(own, round)
		if err := m.sendToAll(bytesOf(own)); err != nil {
			return err
		}
		clear(round)
		for rank, link := range m.links {
			part := own
			if link != nil {
				part = m.incoming[:len(round)]
				if err := m.ReceiveValues(rank, part); err != nil {
					return err
				}
			}
			for i, value := range part {
				round[i] += value
			}
		}
	}
	return nil
}

// Group returns a mesh of the size consecutive ranks that start at first. It shares this mesh's links.
func (m *Mesh) Group(first, size int) *Mesh {
	group := New(m.rank-first, m.links[first:first+size])
	group.firstRank = first
	return group
}

// Send sends a message of any length to one rank, which reads it with Receive.
func (m *Mesh) Send(to int, message []int32) error {
	length := binary.NativeEndian.AppendUint32(nil, uint32(len(message)))
	return m.write(to, append(length, bytesOf(message)...))
}

// Receive waits for a rank's next message.
func (m *Mesh) Receive(from int) ([]int32, error) {
	var length [1]int32
	if err := m.read(from, bytesOf(length[:])); err != nil {
		return nil, err
	}
	message := make([]int32, length[0])
	return message, m.read(from, bytesOf(message))
}

// SendValues sends values without their count, so the receiver must already know it.
func (m *Mesh) SendValues(to int, values []float32) error { return m.write(to, bytesOf(values)) }

// ReceiveValues fills values with what a rank sent through SendValues.
func (m *Mesh) ReceiveValues(from int, values []float32) error { return m.read(from, bytesOf(values)) }

func (m *Mesh) write(to int, data []byte) error {
	if _, err := m.links[to].Write(data); err != nil {
		return m.peerGoneError(to)
	}
	return nil
}

func (m *Mesh) read(from int, data []byte) error {
	if _, err := io.ReadFull(m.links[from], data); err != nil {
		return m.peerGoneError(from)
	}
	return nil
}

func (m *Mesh) sendToAll(data []byte) error {
	for rank, link := range m.links {
		if link == nil {
			continue
		}
		if err := m.write(rank, data); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mesh) peerGoneError(rank int) error {
	return fmt.Errorf("lost rank %d: %w", m.firstRank+rank, ErrPeerGone)
}

// bytesOf views the values as bytes without copying. Byte order does not matter, because all ranks run on one
// machine.
func bytesOf[T float32 | int32](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
}
