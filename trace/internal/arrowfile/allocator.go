package arrowfile

import (
	"math/bits"
	"sync"

	"github.com/apache/arrow/go/v17/arrow/memory"
)

// PooledAllocator is an Arrow allocator that reuses freed buffers. Without it, writing a trace makes gigabytes of
// garbage.
var PooledAllocator memory.Allocator = &pooledAllocator{}

// pooledAllocator keeps one pool of buffers for each power of two.
type pooledAllocator struct {
	poolsBySizeClass [bits.UintSize]sync.Pool
}

// sizeClass returns the exponent of the smallest power of two, from 64 up, that is at least size.
func sizeClass(size int) int { return bits.Len(uint(max(size, 64) - 1)) }

// Allocate returns a zeroed buffer, from the pool if it has one.
func (a *pooledAllocator) Allocate(size int) []byte {
	class := sizeClass(size)
	if buffer, ok := a.poolsBySizeClass[class].Get().(*[]byte); ok {
		clear((*buffer)[:size]) // Arrow's writer relies on new memory being zero, for a bitmap of nulls.
		return (*buffer)[:size]
	}
	return make([]byte, size, 1<<class)
}

// Reallocate returns a buffer of the new size with the old one's content, and frees the old one.
func (a *pooledAllocator) Reallocate(size int, old []byte) []byte {
	buffer := a.Allocate(size)
	copy(buffer, old)
	a.Free(old)
	return buffer
}

// Free returns a buffer that Allocate made to its pool.
func (a *pooledAllocator) Free(buffer []byte) {
	if class := sizeClass(cap(buffer)); cap(buffer) == 1<<class {
		a.poolsBySizeClass[class].Put(&buffer)
	}
}
