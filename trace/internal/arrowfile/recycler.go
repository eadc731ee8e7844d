package arrowfile

import (
	"math/bits"
	"sync"

	"github.com/apache/arrow/go/v17/arrow/memory"
)

// Recycler is an Arrow allocator that reuses freed buffers, which writing
// would otherwise churn by the gigabyte.
var Recycler memory.Allocator = &recycler{}

type recycler struct {
	byPowerOfTwo [bits.UintSize]sync.Pool
}

func sizeClass(size int) int { return bits.Len(uint(max(size, 64) - 1)) }

func (r *recycler) Allocate(size int) []byte {
	class := sizeClass(size)
	if buffer, ok := r.byPowerOfTwo[class].Get().(*[]byte); ok {
		clear((*buffer)[:size]) // Arrow's writer takes new memory for a bitmap of nulls
		return (*buffer)[:size]
	}
	return make([]byte, size, 1<<class)
}

func (r *recycler) Reallocate(size int, old []byte) []byte {
	buffer := r.Allocate(size)
	copy(buffer, old)
	r.Free(old)
	return buffer
}

func (r *recycler) Free(buffer []byte) {
	if class := sizeClass(cap(buffer)); cap(buffer) == 1<<class {
		r.byPowerOfTwo[class].Put(&buffer)
	}
}
