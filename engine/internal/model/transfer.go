package model

import (
	"errors"
	"log/slog"
	"math"
	"slices"

	"github.com/kernelight/kernelight/collector/recorder"
)

// Source is where a prefill engine holds a sequence's KV. Its layout need not be ours.
type Source struct {
	Tensor int32   `json:"tensor"`
	Split  []int32 `json:"split"`
	Ports  []int32 `json:"ports"` // for each rank, one for each rail
	Blocks []int32 `json:"blocks"`
}

// Fetch sends a request for ReadKV to a port on a rail, and fills values with the answer.
type Fetch func(port int32, rail int, request []int32, values []float32) error

// span is some heads of some positions of one layer. Its numbers are the whole model's.
type span struct{ layer, firstHead, endHead, from, to int }

func (s span) size() int { return (s.to - s.from) * 2 * (s.endHead - s.firstHead) * headSize }

// eachRun visits the span's keys and values in this rank's cache, in the order that they travel.
func (r *Rank) eachRun(s span, blocks []int32, visit func(run []float32)) {
	offset, size := s.firstHead*headSize-r.group.Rank()*r.cache.width, (s.endHead-s.firstHead)*headSize
	for position := s.from; position < s.to; position++ {
		token := r.cache.token(blocks, s.layer-r.firstLayer, position)
		visit(token[offset:][:size])
		visit(token[r.cache.width+offset:][:size])
	}
}

// fetchKV reads this rank's heads and layers from the ranks that hold them, as
// RDMA would: their steps take no part. Each layer keeps to one rail.
func (r *Rank) fetchKV(chunk *Chunk) {
	began, fetched := r.recorder.Begin(), 0
	theirs := Layout{chunk.Source.Tensor, chunk.Source.Split}
	rails, theirHeads, ourHeads := len(
		chunk.Source.Ports,
	)/theirs.Ranks(), Heads/int(
		theirs.Tensor,
	), Heads/r.group.Size()
	var failure error
	for layer := r.firstLayer; layer < r.firstLayer+len(r.layers); layer++ {
		for head, end := r.group.Rank()*ourHeads, (r.group.Rank()+1)*ourHeads; head < end; {
			holder := head / theirHeads
			s := span{layer, head, min(end, (holder+1)*theirHeads), chunk.Fetch, chunk.Position}
			r.wide.resize(1, s.size())
			values, rail := r.wide.values, layer%rails
			if failure == nil {
				port := chunk.Source.Ports[(theirs.stageOf(layer)*int(theirs.Tensor)+holder)*rails+rail]
				request := append(
					[]int32{int32(s.layer), int32(s.firstHead), int32(s.endHead), int32(s.from), int32(s.to)},
					chunk.Source.Blocks...)
				failure = r.Fetch(port, rail, request, values)
			}
			if failure != nil {
				values = slices.Repeat([]float32{float32(math.NaN())}, s.size())
			} else {
				fetched += len(values) * floatSize
			}
			r.eachRun(s, chunk.Blocks, func(run []float32) { values = values[copy(run, values):] })
			head = s.endHead
		}
	}
	if failure != nil {
		slog.Error("KV transfer failed", "rank", r.mesh.Rank(), "error", failure)
	}
	r.recorder.EndWith(began, r.labels.railCopy, recorder.Details{Bytes: int64(fetched)})
}

// ReadKV answers another engine's Fetch. It may run beside a step, since the
// scheduler leaves alone the blocks that it has promised.
func (r *Rank) ReadKV(request []int32) ([]float32, error) {
	const headSizeInWords = 5
	errNotHere := errors.New("this rank does not hold that KV")
	if len(request) < headSizeInWords {
		return nil, errNotHere
	}
	s, blocks := span{
		int(request[0]),
		int(request[1]),
		int(request[2]),
		int(request[3]),
		int(request[4]),
	}, request[headSizeInWords:]
	heads := Heads / r.group.Size()
	unwritten := func(block int32) bool {
		return block < 0 || int(block) >= len(r.cache.blocks) || r.cache.blocks[block] == nil
	}
	if s.layer < r.firstLayer || s.layer >= r.firstLayer+len(r.layers) ||
		s.firstHead < r.group.Rank()*heads || s.endHead <= s.firstHead || s.endHead > (r.group.Rank()+1)*heads ||
		s.from < 0 || s.to < s.from || s.to > len(blocks)*BlockSize || slices.ContainsFunc(blocks, unwritten) {
		return nil, errNotHere
	}
	values := make([]float32, 0, s.size())
	r.eachRun(s, blocks, func(run []float32) { values = append(values, run...) })
	return values, nil
}
