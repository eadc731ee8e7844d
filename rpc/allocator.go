package rpc

import (
	"fmt"

	"github.com/apache/arrow/go/v17/arrow/memory"
)

const maxUnpackedSize = 4 * maxMessageSize

// boundedAllocator keeps a batch that claims to unpack to terabytes from ending
// the client. Arrow's reader turns its panic into an error.
type boundedAllocator struct {
	memory.GoAllocator
	used int
}

func (a *boundedAllocator) renew() { a.used = 0 }

func (a *boundedAllocator) spend(size int) {
	if size > maxUnpackedSize-a.used {
		panic(fmt.Errorf("a batch is over the limit of %d MiB", maxUnpackedSize>>20))
	}
	a.used += size
}

func (a *boundedAllocator) Allocate(size int) []byte {
	a.spend(size)
	return a.GoAllocator.Allocate(size)
}

func (a *boundedAllocator) Reallocate(size int, old []byte) []byte {
	a.spend(size)
	return a.GoAllocator.Reallocate(size, old)
}
