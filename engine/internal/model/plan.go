package model

// Chunk is one sequence's share of a step.
type Chunk struct {
	Slot     int // which KV cache is the sequence's
	Position int // of the first token; 0 begins a new sequence in the slot
	Tokens   []int32
	Prefill  bool // the tokens are part of a prompt
	Sample   bool // the last token's logits are wanted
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

// encode leaves out Sample, since only rank 0 computes logits.
func (p Plan) encode() (message []int32) {
	for _, chunk := range p {
		var prefill int32
		if chunk.Prefill {
			prefill = 1
		}
		message = append(message, int32(chunk.Slot), int32(chunk.Position), prefill, int32(len(chunk.Tokens)))
		message = append(message, chunk.Tokens...)
	}
	return message
}

func decodePlan(message []int32) (p Plan) {
	const headerSize = 4
	for len(message) > 0 {
		end := headerSize + int(message[3])
		p = append(p, Chunk{Slot: int(message[0]), Position: int(message[1]), Prefill: message[2] == 1, Tokens: message[headerSize:end]})
		message = message[end:]
	}
	return p
}
