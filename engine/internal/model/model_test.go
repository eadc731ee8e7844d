package model

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/mesh"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// referenceLogits is the textbook model in float64: unsharded, unbatched, with no
// cache, and sharing no kernel with the real one. It returns each position's logits.
func referenceLogits(w *weights, tokens []int32) (logits [][]float64) {
	apply := func(m matrix, x []float64) []float64 {
		y := make([]float64, m.rows)
		for o := range y {
			for i, weight := range m.row(o) {
				y[o] += float64(weight) * x[i]
			}
		}
		return y
	}
	norm := func(x []float64, gain []float32) (y []float64) {
		var squares float64
		for _, v := range x {
			squares += v * v
		}
		for i, v := range x {
			y = append(y, v/math.Sqrt(squares/hiddenSize+normEpsilon)*float64(gain[i]))
		}
		return y
	}
	rope := func(x []float64, position int) (y []float64) {
		for i := range x {
			angle := float64(position) / math.Pow(ropeBase, float64(2*(i%(headSize/2)))/headSize)
			partner := x[i^headSize/2]
			if i%headSize < headSize/2 {
				partner = -partner
			}
			y = append(y, x[i]*math.Cos(angle)+partner*math.Sin(angle))
		}
		return y
	}
	accumulate := func(to, values []float64) {
		for i, v := range values {
			to[i] += v
		}
	}

	hidden := make([][]float64, len(tokens))
	for p, token := range tokens {
		for _, v := range w.embedding.row(int(token)) {
			hidden[p] = append(hidden[p], float64(v))
		}
	}
	for _, l := range w.layers {
		var keys, values [][]float64
		for p, x := range hidden {
			normed := norm(x, l.attentionNorm)
			query := rope(apply(l.query, normed), p)
			keys, values = append(keys, rope(apply(l.key, normed), p)), append(values, apply(l.value, normed))
			accumulate(x, apply(l.out, referenceAttention(query, keys, values)))

			normed = norm(x, l.mlpNorm)
			gate, up := apply(l.gate, normed), apply(l.up, normed)
			for i, g := range gate {
				up[i] *= g / (1 + math.Exp(-g))
			}
			accumulate(x, apply(l.down, up))
		}
	}
	for _, x := range hidden {
		logits = append(logits, apply(w.head, norm(x, w.finalNorm)))
	}
	return logits
}

func referenceAttention(query []float64, keys, values [][]float64) []float64 {
	mixed := make([]float64, hiddenSize)
	for i := range mixed {
		var total float64
		for p, key := range keys {
			var score float64
			for d := range headSize {
				score += query[i-i%headSize+d] * key[i-i%headSize+d]
			}
			weight := math.Exp(score / math.Sqrt(headSize))
			mixed[i], total = mixed[i]+weight*values[p][i], total+weight
		}
		mixed[i] /= total
	}
	return mixed
}

func startRanks(t *testing.T, size int, seed uint64) (leader *Rank) {
	t.Helper()
	sockets, err := mesh.Sockets(size)
	testenv.Must(t, err)
	var followers sync.WaitGroup
	t.Cleanup(followers.Wait)
	for rank := range size {
		links, err := mesh.Join(rank, sockets[rank])
		testenv.Must(t, err)
		t.Cleanup(links.Close)
		r := NewRank(seed, links, new(recorder.Recorder))
		if rank == 0 {
			leader = r
			continue
		}
		followers.Go(func() {
			if err := r.Follow(); !errors.Is(err, mesh.ErrPeerGone) {
				t.Error(err)
			}
		})
	}
	return leader
}

func TestEveryLayoutGivesTheReferenceLogits(t *testing.T) {
	const seed = 7
	// The first is long enough for an allreduce of more than one round.
	a, b := Tokenize("The late rank has the shortest kernel of them all."), Tokenize("核心")
	wantA, wantB := referenceLogits(seededWeights(seed), a), referenceLogits(seededWeights(seed), b)
	steps := []struct {
		plan Plan
		want map[int][]float64 // by chunk
	}{
		{Plan{{Slot: 0, Tokens: a[:44]}, {Slot: 1, Tokens: b[:5], Sample: true}}, map[int][]float64{1: wantB[4]}},
		{
			Plan{{Slot: 1, Position: 5, Tokens: b[5:6], Sample: true}, {Slot: 0, Position: 44, Tokens: a[44:], Sample: true}},
			map[int][]float64{0: wantB[5], 1: wantA[len(a)-1]},
		},
		{Plan{{Slot: 0, Tokens: b[:2], Sample: true}}, map[int][]float64{0: wantB[1]}}, // a slot used again
	}
	for _, size := range []int{1, 2, 3, 8} {
		leader := startRanks(t, size, seed)
		for n, step := range steps {
			sampled := 0
			testenv.Must(t, leader.Lead(step.plan, func(chunk int, logits []float32) {
				sampled++
				for i, want := range step.want[chunk] {
					if !(math.Abs(float64(logits[i])-want) < 1e-3) {
						t.Fatalf("tp %d, step %d, chunk %d: logit %d is %v, want %v", size, n, chunk, i, logits[i], want)
					}
				}
			}))
			if sampled != len(step.want) {
				t.Errorf("tp %d, step %d: %d samples", size, n, sampled)
			}
		}
	}
}

func TestSampleFollowsTheSoftmax(t *testing.T) {
	logits := slices.Repeat([]float32{-100}, Vocabulary)
	logits[0], logits['a'], logits['z'] = 50, float32(math.Log(3)), 0
	random := rand.New(rand.NewPCG(1, 0))
	counts := map[byte]int{}
	for range 4000 {
		counts[Sample(logits, 1, random)]++
	}
	if len(counts) != 2 || counts['a'] < 2900 || counts['a'] > 3100 || Sample(logits, 0, random) != 'a' {
		t.Errorf("counts = %v", counts)
	}
}
