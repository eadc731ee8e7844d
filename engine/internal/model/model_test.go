package model

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/mesh"
	"github.com/kernelight/kernelight/engine/internal/rails"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

const testRails = 3

// engine is every rank in one process, with real sockets between them.
type engine struct {
	t       *testing.T
	leader  *Rank
	results <-chan []int32
	source  Source
	logits  chan []float32
}

func startEngine(t *testing.T, settings Settings) *engine {
	t.Helper()
	settings.CacheBlocks = 12
	e := &engine{t: t, source: Source{Tensor: settings.Tensor, Split: settings.Split}, logits: make(chan []float32, 10)}
	sockets, err := mesh.Sockets(settings.Ranks())
	testenv.Must(t, err)
	var followers sync.WaitGroup
	t.Cleanup(followers.Wait)
	for rank := range settings.Ranks() {
		links, err := mesh.Join(rank, sockets[rank])
		testenv.Must(t, err)
		t.Cleanup(links.Close)
		r, counters := NewRank(
			settings,
			links,
			new(recorder.Recorder),
		), rails.NewCounters(
			testRails,
			"",
			new(recorder.Recorder),
		)
		r.Fetch = (&rails.Client{Host: "127.0.0.1", Counters: counters}).Fetch
		r.sample = func(chunk *Chunk, logits []float32) int32 {
			e.logits <- slices.Clone(logits)
			return sample(chunk, logits)
		}
		ports, err := rails.Listen(t.Context(), "127.0.0.1", counters, r.ReadKV)
		testenv.Must(t, err)
		e.source.Ports = append(e.source.Ports, ports...)
		if rank == 0 {
			e.leader, e.results = r, r.Results()
			continue
		}
		followers.Go(func() {
			if err := r.Follow(); !errors.Is(err, mesh.ErrPeerGone) {
				t.Error(err)
			}
		})
	}
	return e
}

// step wants these logits of the chunks that sample, in order.
func (e *engine) step(what string, plan Plan, wanted ...[]float64) []int32 {
	e.t.Helper()
	testenv.Must(e.t, e.leader.Lead(plan))
	tokens := <-e.results
	for n, want := range wanted {
		for i, got := range <-e.logits {
			if want != nil && !(math.Abs(float64(got)-want[i]) < 1e-3) {
				e.t.Fatalf("%s, sample %d: logit %d is %v, want %v", what, n, i, got, want[i])
			}
		}
	}
	if len(e.logits) > 0 {
		e.t.Fatalf("%s: too many samples", what)
	}
	return tokens
}

var (
	// The first is long enough for an allreduce of more than one round.
	long, short  = Tokenize("The late rank has the shortest kernel of them all."), Tokenize("核心")
	dense, mixed = Shape{Seed: 7, Layers: 4}, Shape{Seed: 7, Layers: 3, Experts: 5, ExpertSkew: 1}
)

func TestEveryLayoutGivesTheReferenceLogits(t *testing.T) {
	for shape, layouts := range map[Shape][]Settings{
		dense: {{Layout: Layout{1, []int32{4}}}, {Layout: Layout{3, []int32{4}}}, {Layout: Layout{8, []int32{4}}}, {Layout: Layout{1, []int32{1, 1, 1, 1}}}, {Layout: Layout{2, []int32{3, 1}}}},
		mixed: {{Layout: Layout{1, []int32{3}}}, {Layout: Layout{4, []int32{3}}}, {Layout: Layout{3, []int32{3}}, WholeExperts: true}, {Layout: Layout{2, []int32{1, 2}}, WholeExperts: true}},
	} {
		fork := append(slices.Clone(long[:2*BlockSize]), short...)
		wantLong, wantShort, wantFork := referenceLogits(
			shape,
			long,
		), referenceLogits(
			shape,
			short,
		), referenceLogits(
			shape,
			fork,
		)
		for _, settings := range layouts {
			t.Run(fmt.Sprint(shape.Experts, settings.Layout, settings.WholeExperts), func(t *testing.T) {
				settings.Shape = shape
				e, scattered := startEngine(t, settings), []int32{9, 2, 7, 0}
				e.step(
					"with nothing cached",
					Plan{{Blocks: []int32{3, 4, 5, 6}, Tokens: long, Sample: true}},
					wantLong[len(long)-1],
				)
				e.step(
					"chunked",
					Plan{{Blocks: scattered, Tokens: long[:44]}, {Blocks: []int32{3}, Tokens: short[:5], Sample: true}},
					wantShort[4],
				)
				e.step(
					"decode beside prefill",
					Plan{
						{Blocks: []int32{3}, Position: 5, Tokens: short[5:6], Sample: true},
						{Blocks: scattered, Position: 44, Tokens: long[44:], Sample: true},
					},
					wantShort[5],
					wantLong[len(long)-1],
				)
				e.step(
					"on a shared prefix",
					Plan{{Blocks: []int32{9, 2, 4}, Position: 2 * BlockSize, Tokens: short, Sample: true}},
					wantFork[len(fork)-1],
				)
			})
		}
	}
}

func TestKVCrossesBetweenAnyTwoLayouts(t *testing.T) {
	want, last := referenceLogits(dense, long), len(long)-1
	for _, pair := range [][2]Layout{
		{{1, []int32{3, 1}}, {2, []int32{4}}}, {{3, []int32{4}}, {2, []int32{1, 3}}}, {{2, []int32{2, 2}}, {1, []int32{4}}},
	} {
		prefill, decode := startEngine(
			t,
			Settings{Shape: dense, Layout: pair[0]},
		), startEngine(
			t,
			Settings{Shape: dense, Layout: pair[1]},
		)
		prefill.source.Blocks = []int32{5, 1, 8, 3}
		prefill.step("prefill", Plan{{Blocks: prefill.source.Blocks, Tokens: long}})
		handed := Chunk{
			Blocks:   []int32{0, 2, 4, 6},
			Position: last,
			Tokens:   long[last:],
			Source:   &prefill.source,
			Sample:   true,
		}
		decode.step(fmt.Sprint(pair), Plan{handed}, want[last])
		handed.Blocks, handed.Fetch = []int32{0, 7, 9, 10}, BlockSize
		decode.step("the rest of a known prefix", Plan{handed}, want[last])

		prefill.source.Blocks = []int32{5, 1, 8, 11} // never written
		bystander := Chunk{Blocks: []int32{1}, Tokens: long[:3], Sample: true}
		if tokens := decode.step(
			"beside a failed transfer",
			Plan{handed, bystander},
			nil,
			want[2],
		); tokens[0] != Poisoned ||
			tokens[1] == Poisoned {
			t.Errorf("sampled %v", tokens)
		}
	}
}

func TestSampleFollowsTheSoftmax(t *testing.T) {
	logits := slices.Repeat([]float32{-100}, Vocabulary)
	logits[0], logits[BeginToken], logits['a'], logits['z'] = 50, 50, float32(math.Log(3)), 0
	counts := map[int32]int{}
	for position := range 4000 {
		counts[sample(&Chunk{Position: position, Temperature: 1, Seed: 1}, logits)]++
	}
	if len(counts) != 2 || counts['a'] < 2900 || counts['a'] > 3100 || sample(&Chunk{}, logits) != 'a' ||
		sample(&Chunk{MayEnd: true}, logits) != BeginToken {
		t.Errorf("counts = %v", counts)
	}
}

func TestTheQuickExponentialIsClose(t *testing.T) {
	for x := float32(0); x > -100; x -= 0.0137 {
		if got, want := float64(expOfNegative(x)), math.Exp(float64(x)); math.Abs(got-want) > 1e-5*want+1e-34 {
			t.Fatalf("exp(%v) = %v, want %v", x, got, want)
		}
	}
}
