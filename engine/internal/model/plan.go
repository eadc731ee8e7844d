package model

import "math"

// Chunk is one sequence's share of a step.
type Chunk struct {
	Blocks   []int32 // of the KV cache, in the sequence's order
	Position int     // of the first token
	Tokens   []int32
	Prefill  bool // the tokens are not the one last sampled
	// Source, if set, holds the KV of the positions from Fetch up to Position.
	Source *Source
	Fetch  int

	Sample      bool // a token is wanted after the last
	MayEnd      bool // it may be BeginToken
	Temperature float32
	Seed        uint64
}

// Plan is the work of one step.
type Plan []Chunk

func (p Plan) phase() string {
	var prefill, decode bool
	for _, chunk := range p {
		prefill, decode = prefill || chunk.Prefill, decode || !chunk.Prefill
	}
	switch {
	case prefill && decode:
		return "mixed"
	case prefill:
		return "prefill"
	}
	return "decode"
}

func (p Plan) tokens() (count int) {
	for _, chunk := range p {
		count += len(chunk.Tokens)
	}
	return count
}

// eachToken visits the step's tokens, with their rows in the activations.
func (p Plan) eachToken(visit func(row int, chunk *Chunk, position int)) {
	row := 0
	for c := range p {
		for i := range p[c].Tokens {
			visit(row, &p[c], p[c].Position+i)
			row++
		}
	}
}

// encode writes each chunk as lists, each after its length.
func (p Plan) encode() (message []int32) {
	list := func(values ...int32) { message = append(append(message, int32(len(values))), values...) }
	number := map[bool]int32{true: 1}
	for _, c := range p {
		list(
			int32(c.Position),
			int32(c.Fetch),
			number[c.Prefill],
			number[c.Sample],
			number[c.MayEnd],
			number[c.Source != nil],
			int32(math.Float32bits(c.Temperature)),
			int32(c.Seed>>32),
			int32(c.Seed),
		)
		list(c.Blocks...)
		list(c.Tokens...)
		if s := c.Source; s != nil {
			list(s.Split...)
			list(s.Ports...)
			list(s.Blocks...)
			list(s.Tensor)
		}
	}
	return message
}

func decodePlan(message []int32) (p Plan) {
	list := func() (values []int32) {
		values, message = message[1:1+message[0]], message[1+message[0]:]
		return values
	}
	for len(message) > 0 {
		head := list()
		c := Chunk{
			Position: int(
				head[0],
			),
			Fetch:       int(head[1]),
			Prefill:     head[2] == 1,
			Sample:      head[3] == 1,
			MayEnd:      head[4] == 1,
			Temperature: math.Float32frombits(uint32(head[6])),
			Seed:        uint64(head[7])<<32 | uint64(uint32(head[8])),
			Blocks:      list(),
			Tokens:      list(),
		}
		if head[5] == 1 {
			c.Source = &Source{Split: list(), Ports: list(), Blocks: list(), Tensor: list()[0]}
		}
		p = append(p, c)
	}
	return p
}
