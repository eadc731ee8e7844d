package model

import (
	"errors"
	"log/slog"
	"math"
	"slices"

	"github.com/kernelight/kernelight/collector/recorder"
)

// RemoteKV locates a sequence's keys and values on a prefill engine, whose layout may differ from ours.
type RemoteKV struct {
	Layout
	// Ports holds one port for each rail, rank by rank.
	Ports  []int32 `json:"ports"`
	Blocks []int32 `json:"blocks"`
}

// FetchFunc sends a request for ReadKV to a port on a rail, and fills values with the answer.
type FetchFunc func(port int32, rail int, request []int32, values []float32) error

// kvRange selects some heads at some positions of one layer. Layers and heads are numbered over the whole model.
// The ends are exclusive.
type kvRange struct{ layer, firstHead, endHead, from, to int }

// kvRangeWords is the length of an encoded kvRange, which starts every request.
const kvRangeWords = 5

// size returns the number of floats in the range's keys and values.
func (k kvRange) size() int { return (k.to - k.from) * 2 * (k.endHead - k.firstHead) * headSize }

// encodeRequest returns the request for this range of the sequence that has the given blocks.
func (k kvRange) encodeRequest(blocks []int32) []int32 {
	request := []int32{int32(k.layer), int32(k.firstHead), int32(k.endHead), int32(k.from), int32(k.to)}
	return append(request, blocks...)
}

// decodeRequest reverses encodeRequest. The request must have at least kvRangeWords values.
func decodeRequest(request []int32) (k kvRange, blocks []int32) {
	k = kvRange{int(request[0]), int(request[1]), int(request[2]), int(request[3]), int(request[4])}
	return k, request[kvRangeWords:]
}

// ownHeads returns the first of this rank's attention heads, and the one after its last.
func (r *Rank) ownHeads() (first, end int) {
	count := Heads / r.tensorGroup.Size()
	first = r.tensorGroup.Rank() * count
	return first, first + count
}

// eachCacheSlice visits the parts of this rank's cache that hold the range, in the order in which they are sent.
func (r *Rank) eachCacheSlice(k kvRange, blocks []int32, visit func(slice []float32)) {
	firstHead, _ := r.ownHeads()
	offset := (k.firstHead - firstHead) * headSize
	size := (k.endHead - k.firstHead) * headSize
	for position := k.from; position < k.to; position++ {
		token := r.cache.token(blocks, k.layer-r.firstLayer, position)
		visit(token[offset:][:size])
		visit(token[r.cache.width+offset:][:size])
	}
}

// fetchKV reads this rank's heads and layers from the prefill ranks that hold them. As with RDMA, the prefill
// engine's steps take no part. Each layer uses one rail. After a failure it fills the rest with NaN.
func (r *Rank) fetchKV(chunk *Chunk) {
	start := r.recorder.Begin()
	remote := chunk.RemoteKV
	rails := len(remote.Ports) / remote.Ranks()
	headsPerRemoteRank := Heads / int(remote.TensorParallel)
	firstHead, endHead := r.ownHeads()
	fetchedBytes := 0
	var failure error
	for layer := r.firstLayer; layer < r.firstLayer+len(r.layers); layer++ {
		rail := layer % rails
		for head := firstHead; head < endHead; {
			tensorRank := head / headsPerRemoteRank
			k := kvRange{layer, head, min(endHead, (tensorRank+1)*headsPerRemoteRank), chunk.FetchFrom, chunk.Position}
			r.projected.resize(1, k.size())
			values := r.projected.values
			if failure == nil {
				remoteRank := remote.stageOf(layer)*int(remote.TensorParallel) + tensorRank
				failure = r.Fetch(remote.Ports[remoteRank*rails+rail], rail, k.encodeRequest(remote.Blocks), values)
			}
			if failure != nil {
				values = slices.Repeat([]float32{float32(math.NaN())}, k.size())
			} else {
				fetchedBytes += len(values) * floatSize
			}
			r.eachCacheSlice(k, chunk.Blocks, func(slice []float32) {
				copy(slice, values)
				values = values[len(slice):]
			})
			head = k.endHead
		}
	}
	if failure != nil {
		slog.Error("KV transfer failed", "rank", r.mesh.Rank(), "error", failure)
	}
	r.recorder.EndWith(start, r.labels.railCopy, recorder.Details{Bytes: int64(fetchedBytes)})
}

var errKVNotHeld = errors.New("this rank does not hold that KV")

// ReadKV answers a decode engine's request for keys and values. It may run during a step, because the scheduler
// does not reuse blocks that are leased.
func (r *Rank) ReadKV(request []int32) ([]float32, error) {
	if len(request) < kvRangeWords {
		return nil, errKVNotHeld
	}
	k, blocks := decodeRequest(request)
	if !r.holds(k, blocks) {
		return nil, errKVNotHeld
	}
	values := make([]float32, 0, k.size())
	r.eachCacheSlice(k, blocks, func(slice []float32) { values = append(values, slice...) })
	return values, nil
}

// holds reports whether the range lies within this rank's layers and heads, and within blocks that it has written.
func (r *Rank) holds(k kvRange, blocks []int32) bool {
	firstHead, endHead := r.ownHeads()
	ownLayer := r.firstLayer <= k.layer && k.layer < r.firstLayer+len(r.layers)
	ownHeads := firstHead <= k.firstHead && k.firstHead < k.endHead && k.endHead <= endHead
	validPositions := 0 <= k.from && k.from <= k.to && k.to <= len(blocks)*BlockSize
	isUnwritten := func(block int32) bool {
		return block < 0 || int(block) >= len(r.cache.blocks) || r.cache.blocks[block] == nil
	}
	return ownLayer && ownHeads && validPositions && !slices.ContainsFunc(blocks, isUnwritten)
}
