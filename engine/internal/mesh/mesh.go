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

// Mesh is one rank's links. Only Close may be called concurrently.
type Mesh struct {
	rank          int
	links         []net.Conn // by rank; nil for this one
	own, incoming []float32
}

// New takes over the links, which are indexed by rank.
func New(rank int, links []net.Conn) *Mesh {
	return &Mesh{rank: rank, links: links, own: make([]float32, floatsPerRound), incoming: make([]float32, floatsPerRound)}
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
				if _, err := io.ReadFull(link, bytesOf(part)); err != nil {
					return gone(rank)
				}
			}
			for i, value := range part {
				round[i] += value
			}
		}
	}
	return nil
}

// Broadcast sends a message from rank 0 to the others.
func (m *Mesh) Broadcast(message []int32) error {
	return m.sendToAll(append(binary.NativeEndian.AppendUint32(nil, uint32(len(message))), bytesOf(message)...))
}

// Receive waits for rank 0's next broadcast.
func (m *Mesh) Receive() ([]int32, error) {
	var length [1]int32
	if _, err := io.ReadFull(m.links[0], bytesOf(length[:])); err != nil {
		return nil, gone(0)
	}
	message := make([]int32, length[0])
	if _, err := io.ReadFull(m.links[0], bytesOf(message)); err != nil {
		return nil, gone(0)
	}
	return message, nil
}

func (m *Mesh) sendToAll(data []byte) error {
	for rank, link := range m.links {
		if link == nil {
			continue
		}
		if _, err := link.Write(data); err != nil {
			return gone(rank)
		}
	}
	return nil
}

func gone(rank int) error { return fmt.Errorf("lost rank %d: %w", rank, ErrPeerGone) }

// bytesOf needs no byte order, since all ranks run on one machine.
func bytesOf[T float32 | int32](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
}
