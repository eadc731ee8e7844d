package scheduler

import (
	"container/list"
	"crypto/sha256"
	"encoding/binary"

	"github.com/kernelight/kernelight/engine/internal/model"
)

// prefix names a full block by its tokens and all those before it.
type prefix [sha256.Size]byte

func (p prefix) then(tokens []int32) prefix {
	text, _ := binary.Append(p[:], binary.LittleEndian, tokens) // int32s always encode
	return sha256.Sum256(text)
}

// pool hands out the KV cache's blocks. One that nobody uses keeps its prefix
// until it is needed, the longest unused first.
type pool struct {
	blocks   []block
	unused   list.List // of block numbers
	byPrefix map[prefix]int32
}

type block struct {
	users  int
	place  *list.Element // in unused
	prefix *prefix
}

func newPool(size int) *pool {
	p := &pool{blocks: make([]block, size), byPrefix: map[prefix]int32{}}
	for i := range p.blocks {
		p.blocks[i].place = p.unused.PushBack(int32(i))
	}
	return p
}

func (p *pool) usage() float64 { return 1 - float64(p.unused.Len())/float64(len(p.blocks)) }

func (p *pool) use(number int32) {
	b := &p.blocks[number]
	b.users++
	if b.users == 1 {
		p.unused.Remove(b.place)
	}
}

// match returns the longest run of known blocks that the tokens begin with.
func (p *pool) match(tokens []int32) (blocks []int32, last prefix) {
	for ; len(tokens) >= model.BlockSize; tokens = tokens[model.BlockSize:] {
		next := last.then(tokens[:model.BlockSize])
		number, known := p.byPrefix[next]
		if !known {
			break
		}
		blocks, last = append(blocks, number), next
	}
	return blocks, last
}

// claim takes the shared blocks and so many fresh ones, or nothing if there are too few.
func (p *pool) claim(shared []int32, fresh int) (blocks []int32, ok bool) {
	needed := fresh
	for _, number := range shared {
		if p.blocks[number].users == 0 {
			needed++
		}
	}
	if needed > p.unused.Len() {
		return nil, false
	}
	for _, number := range shared {
		p.use(number)
	}
	for blocks = shared; fresh > 0; fresh-- {
		number := p.unused.Front().Value.(int32)
		if b := &p.blocks[number]; b.prefix != nil {
			delete(p.byPrefix, *b.prefix)
			b.prefix = nil
		}
		p.use(number)
		blocks = append(blocks, number)
	}
	return blocks, true
}

// remember offers a full block to later sequences.
func (p *pool) remember(number int32, name prefix) {
	if _, known := p.byPrefix[name]; !known {
		p.byPrefix[name], p.blocks[number].prefix = number, &name
	}
}

// release frees a sequence's last blocks first, since they are no use without its first.
func (p *pool) release(blocks []int32) {
	for i := len(blocks) - 1; i >= 0; i-- {
		b := &p.blocks[blocks[i]]
		b.users--
		switch {
		case b.users > 0:
		case b.prefix == nil:
			b.place = p.unused.PushFront(blocks[i])
		default:
			b.place = p.unused.PushBack(blocks[i])
		}
	}
}
