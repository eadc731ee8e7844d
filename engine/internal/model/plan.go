package model

import "math"

// Chunk is one sequence's work in a step.
type Chunk struct {
	// Blocks lists the sequence's KV cache blocks in order.
	Blocks []int32
	// Position is the index of Tokens[0] in the sequence.
	Position int
	Tokens   []int32
	// Prefill is false if Tokens holds only the token that was sampled last.
	Prefill bool
	// RemoteKV, if set, locates the keys and values of the positions from FetchFrom up to Position.
	RemoteKV  *RemoteKV
	FetchFrom int

	// Sample asks for a token to follow the last of Tokens.
	Sample bool
	// MayEnd allows that token to be BeginToken, which ends a chat turn.
	MayEnd      bool
	Temperature float32
	Seed        uint64
}

// Plan is the work of one step.
type Plan []Chunk

// phase returns "prefill", "decode", or "mixed" for a step that has chunks of both.
func (p Plan) phase() string {
	var prefill, decode bool
	for _, chunk := range p {
		prefill = prefill || chunk.Prefill
		decode = decode || !chunk.Prefill
	}
	switch {
	case prefill && decode:
		return "mixed"
	case prefill:
		return "prefill"
	}
	return "decode"
}

func (p Plan) tokenCount() (count int) {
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

// A chunk's encoded header has these fields, in this order.
const (
	headerPosition = iota
	headerFetchFrom
	headerPrefill
	headerSample
	headerMayEnd
	headerHasRemoteKV
	headerTemperature
	headerSeedHigh
	headerSeedLow
	headerLength
)

func boolToInt(value bool) int32 {
	if value {
		return 1
	}
	return 0
}

// encode turns the plan into a message for the other ranks: a series of lists, each preceded by its length.
func (p Plan) encode() (message []int32) {
	appendList := func(values ...int32) {
		message = append(message, int32(len(values)))
		message = append(message, values...)
	}
	for _, c := range p {
		header := [headerLength]int32{
			headerPosition:    int32(c.Position),
			headerFetchFrom:   int32(c.FetchFrom),
			headerPrefill:     boolToInt(c.Prefill),
			headerSample:      boolToInt(c.Sample),
			headerMayEnd:      boolToInt(c.MayEnd),
			headerHasRemoteKV: boolToInt(c.RemoteKV != nil),
			headerTemperature: int32(math.Float32bits(c.Temperature)),
			headerSeedHigh:    int32(c.Seed >> 32),
			headerSeedLow:     int32(c.Seed),
		}
		appendList(header[:]...)
		appendList(c.Blocks...)
		appendList(c.Tokens...)
		if remote := c.RemoteKV; remote != nil {
			appendList(remote.StageLayers...)
			appendList(remote.Ports...)
			appendList(remote.Blocks...)
			appendList(remote.TensorParallel)
		}
	}
	return message
}

// decodePlan reverses Plan.encode.
func decodePlan(message []int32) (p Plan) {
	nextList := func() []int32 {
		end := 1 + message[0]
		values := message[1:end]
		message = message[end:]
		return values
	}
	for len(message) > 0 {
		header := nextList()
		c := Chunk{
			Position:    int(header[headerPosition]),
			FetchFrom:   int(header[headerFetchFrom]),
			Prefill:     header[headerPrefill] == 1,
			Sample:      header[headerSample] == 1,
			MayEnd:      header[headerMayEnd] == 1,
			Temperature: math.Float32frombits(uint32(header[headerTemperature])),
			Seed:        uint64(header[headerSeedHigh])<<32 | uint64(uint32(header[headerSeedLow])),
		}
		c.Blocks = nextList()
		c.Tokens = nextList()
		if header[headerHasRemoteKV] == 1 {
			c.RemoteKV = new(RemoteKV)
			c.RemoteKV.StageLayers = nextList()
			c.RemoteKV.Ports = nextList()
			c.RemoteKV.Blocks = nextList()
			c.RemoteKV.TensorParallel = nextList()[0]
		}
		p = append(p, c)
	}
	return p
}
