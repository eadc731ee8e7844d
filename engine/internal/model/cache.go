package model

// BlockSize is how many tokens a block of the KV cache holds.
const BlockSize = 16

// BlocksFor returns how many blocks hold so many tokens.
func BlocksFor(tokens int) int { return (tokens + BlockSize - 1) / BlockSize }

// cache is one rank's keys and values. The scheduler says whose each block is.
type cache struct {
	layers, width int         // of this rank; width is that of the keys alone
	blocks        [][]float32 // each made at its first use
}

// page returns a block's part of one layer.
func (c *cache) page(block int32, layer int) []float32 {
	size := BlockSize * 2 * c.width
	if c.blocks[block] == nil {
		c.blocks[block] = make([]float32, c.layers*size)
	}
	return c.blocks[block][layer*size : (layer+1)*size]
}

// token returns one position's keys and then its values.
func (c *cache) token(blocks []int32, layer, position int) []float32 {
	return c.page(blocks[position/BlockSize], layer)[position%BlockSize*2*c.width:][:2*c.width]
}
