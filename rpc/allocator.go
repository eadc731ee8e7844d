package rpc

import (
	"fmt"

	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/kernelight/kernelight/rpc/internal/wire"
)

// maxUnpackedSize is the most memory that Arrow may allocate to read one batch.
const maxUnpackedSize = 4 * wire.MaxMessageSize

// boundedAllocator stops a batch that claims to unpack to terabytes from exhausting the client's memory.
// It panics beyond maxUnpackedSize, and Arrow's reader turns that panic into an error.
type boundedAllocator struct {
	memory.GoAllocator
	used int
}

// reset gives the next batch a full allowance.
func (a *boundedAllocator) reset() { a.used = 0 }

// reserve counts size bytes against the allowance, and panics if they exceed it.
func (a *boundedAllocator) reserve(size int) {
	if size > maxUnpackedSize-a.used {
		panic(fmt.Errorf("a batch is over the limit of %d MiB", maxUnpackedSize>>20))
	}
	a.used += size
}

// Allocate returns a new buffer, within the batch's allowance.
func (a *boundedAllocator) Allocate(size int) []byte {
	a.reserve(size)
	return a.GoAllocator.Allocate(size)
}

// Reallocate resizes a buffer, and counts its whole new size against the allowance.
func (a *boundedAllocator) Reallocate(size int, old []byte) []byte {
	a.reserve(size)
	return a.GoAllocator.Reallocate(size, old)
}
