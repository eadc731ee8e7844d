package scheduler

import (
	"container/list"
	"crypto/sha256"
	"encoding/binary"

	"github.com/kernelight/kernelight/engine/internal/model"
)

// prefixHash identifies a full block by its tokens and all the tokens before them.
type prefixHash [sha256.Size]byte

// extend returns the hash of the block that follows this one and holds the given tokens.
func (p prefixHash) extend(tokens []int32) prefixHash {
	text, _ := binary.Append(p[:], binary.LittleEndian, tokens) // A slice of int32 always encodes.
	return sha256.Sum256(text)
}

// blockPool allocates the KV cache's blocks. A free block stays in the prefix cache until it is allocated again,
// and the least recently used is allocated first.
type blockPool struct {
	blocks   []block
	free     list.List // It holds block numbers, in the order of eviction.
	byPrefix map[prefixHash]int32
}

type block struct {
	references int
	freeEntry  *list.Element // It is the block's element in the free list.
	prefix     *prefixHash
}

func newBlockPool(size int) *blockPool {
	p := &blockPool{blocks: make([]block, size), byPrefix: map[prefixHash]int32{}}
	for i := range p.blocks {
		p.blocks[i].freeEntry = p.free.PushBack(int32(i))
	}
	return p
}

// usage returns the share of blocks that some sequence holds.
func (p *blockPool) usage() float64 { return 1 - float64(p.free.Len())/float64(len(p.blocks)) }

// retain adds a reference to a block, and takes it off the free list.
func (p *blockPool) retain(number int32) {
	b := &p.blocks[number]
	b.references++
	if b.references == 1 {
		p.free.Remove(b.freeEntry)
	}
}

// matchPrefix returns the longest run of cached blocks that the tokens begin with, and the hash of the last one.
func (p *blockPool) matchPrefix(tokens []int32) (blocks []int32, last prefixHash) {
	for ; len(tokens) >= model.BlockSize; tokens = tokens[model.BlockSize:] {
		next := last.extend(tokens[:model.BlockSize])
		number, known := p.byPrefix[next]
		if !known {
			break
		}
		blocks = append(blocks, number)
		last = next
	}
	return blocks, last
}

// allocate takes a reference to each shared block and to the given number of fresh ones, and returns them all in
// that order. If too few are free, it takes nothing and returns false.
func (p *blockPool) allocate(shared []int32, fresh int) (blocks []int32, ok bool) {
	needed := fresh
	for _, number := range shared {
		if p.blocks[number].references == 0 {
			needed++
		}
	}
	if needed > p.free.Len() {
		return nil, false
	}
	for _, number := range shared {
		p.retain(number)
	}
	blocks = shared
	for range fresh {
		number := p.free.Front().Value.(int32)
		if b := &p.blocks[number]; b.prefix != nil {
			delete(p.byPrefix, *b.prefix)
			b.prefix = nil
		}
		p.retain(number)
		blocks = append(blocks, number)
	}
	return blocks, true
}

// addToPrefixCache lets later sequences with the same prefix reuse a full block.
func (p *blockPool) addToPrefixCache(number int32, hash prefixHash) {
	if _, known := p.byPrefix[hash]; !known {
		p.byPrefix[hash] = number
		p.blocks[number].prefix = &hash
	}
}

// release drops a sequence's references. Its last blocks are evicted first, because they are of no use without the
// ones before them.
func (p *blockPool) release(blocks []int32) {
	for i := len(blocks) - 1; i >= 0; i-- {
		b := &p.blocks[blocks[i]]
		b.references--
		switch {
		case b.references > 0:
		case b.prefix == nil:
			b.freeEntry = p.free.PushFront(blocks[i])
		default:
			b.freeEntry = p.free.PushBack(blocks[i])
		}
	}
}
