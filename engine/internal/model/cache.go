package model

// BlockSize is how many tokens a block of the KV cache holds.
const BlockSize = 16

// BlocksFor returns the number of blocks needed to hold the given number of tokens.
func BlocksFor(tokens int) int { return (tokens + BlockSize - 1) / BlockSize }

// kvCache holds one rank's keys and values. The scheduler decides which sequence uses each block.
type kvCache struct {
	// layers is this rank's number of layers, and width is the size of one token's keys on this rank.
	layers, width int
	blocks        [][]float32 // Each is allocated at its first use.
}

// page returns the keys and values that a block holds for one layer.
func (c *kvCache) page(block int32, layer int) []float32 {
	size := BlockSize * 2 * c.width
	if c.blocks[block] == nil {
		c.blocks[block] = make([]float32, c.layers*size)
	}
	return c.blocks[block][layer*size : (layer+1)*size]
}

// token returns the keys, followed by the values, of one position in a sequence.
func (c *kvCache) token(blocks []int32, layer, position int) []float32 {
	return c.page(blocks[position/BlockSize], layer)[position%BlockSize*2*c.width:][:2*c.width]
}
