// Package mesh joins the ranks of one engine, each to every other.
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

// Every rank writes before it reads, and may be one round ahead of a peer. So
// two rounds must fit in a socket's buffer, 208 KiB by default, or all would block.
const floatsPerRound = 8 << 10

// ErrPeerGone is wrapped when a link to another rank breaks.
var ErrPeerGone = errors.New("its link closed")

// Mesh is one rank's links. Each may have one reader and one writer at a time.
type Mesh struct {
	rank          int
	first         int        // of a group, in the whole mesh
	links         []net.Conn // by rank; nil for this one
	own, incoming []float32
}

// New takes over the links, which are indexed by rank.
func New(rank int, links []net.Conn) *Mesh {
	return &Mesh{
		rank:     rank,
		links:    links,
		own:      make([]float32, floatsPerRound),
		incoming: make([]float32, floatsPerRound),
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
			_ = link.Close() // it may be closed already
		}
	}
}

// AllReduce replaces values with their sum over all ranks. Every rank adds in
// the same order, so all get the same bits.
func (m *Mesh) AllReduce(values []float32) error {
	for round := range slices.Chunk(values, floatsPerRound) {
		own := m.own[:copy(m.own, round)]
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

// Group returns the mesh of so many ranks from the first, over the same links.
func (m *Mesh) Group(first, size int) *Mesh {
	group := New(m.rank-first, m.links[first:first+size])
	group.first = first
	return group
}

// Send writes a message, which the rank reads with Receive.
func (m *Mesh) Send(to int, message []int32) error {
	return m.write(to, append(binary.NativeEndian.AppendUint32(nil, uint32(len(message))), bytesOf(message)...))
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

// SendValues writes values whose number the rank knows.
func (m *Mesh) SendValues(to int, values []float32) error { return m.write(to, bytesOf(values)) }

// ReceiveValues fills values from a rank.
func (m *Mesh) ReceiveValues(from int, values []float32) error { return m.read(from, bytesOf(values)) }

func (m *Mesh) write(to int, data []byte) error {
	if _, err := m.links[to].Write(data); err != nil {
		return m.gone(to)
	}
	return nil
}

func (m *Mesh) read(from int, data []byte) error {
	if _, err := io.ReadFull(m.links[from], data); err != nil {
		return m.gone(from)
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

func (m *Mesh) gone(rank int) error { return fmt.Errorf("lost rank %d: %w", m.first+rank, ErrPeerGone) }

// bytesOf needs no byte order, since all ranks run on one machine.
func bytesOf[T float32 | int32](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
}
