package kernels

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// transformer is one rank of a made-up model.
type transformer struct {
	layers, ranks, hidden, heads, kvHeads, width, mlp int
	fused                                             bool
}

const vocabulary = 8000

func randomTransformer(random *rand.Rand) transformer {
	return transformer{
		layers: 3 + random.IntN(
			3,
		),
		ranks:   1 << random.IntN(3),
		hidden:  64 * (3 + 2*random.IntN(3)),
		heads:   8,
		kvHeads: 4 << random.IntN(2),
		width:   32 << random.IntN(2),
		mlp:     100 * (7 + random.IntN(5)),
		fused:   random.IntN(2) == 0,
	}
}

func (m transformer) config(t *testing.T) *roofline.Model {
	model, err := roofline.ParseModel(fmt.Appendf(
		nil,
		`{"hidden_size": %d, "num_attention_heads": %d, "num_key_value_heads": %d, "head_dim": %d, "intermediate_size": %d, "vocab_size": %d}`,
		m.hidden,
		m.heads,
		m.kvHeads,
		m.width,
		m.mlp,
		vocabulary,
	))
	testenv.Must(t, err)
	return model
}

// decode adds a step. Each product's duration is its FLOPs, so that a row shows whether it was sized rightly.
func (m transformer) decode(r *run, tokens int, annotated bool) {
	grid := fmt.Sprintf(`{"grid":[%d,1,1],"block":[128,1,1]}`, tokens)
	multiply := func(k int, ns ...int) {
		if total := 0; m.fused {
			for _, n := range ns {
				total += n
			}
			ns = []int{total}
		}
		for _, n := range ns {
			r.product(tokens, k, n, func() {
				r.kernel(fmt.Sprint("gemm_tile", tokens), `{"grid":[132,1,1]}`, int64(2*tokens*k*n))
				r.kernel("splitKreduce_kernel", "", 1)
			})
		}
	}
	norm := func() {
		r.operator(
			"_C::fused_add_rms_norm",
			fmt.Sprintf("[%d,%d],[%[1]d,%[2]d]", tokens, m.hidden),
			2,
			func() { r.kernel("rms_norm", grid, 1) },
		)
	}
	q, kv, inner := m.heads/m.ranks*m.width, m.kvHeads/m.ranks*m.width, m.mlp/m.ranks
	forward := func() {
		for range m.layers {
			norm()
			multiply(m.hidden, q, kv, kv)
			r.kernel("reshape_and_cache_kernel", grid, 1)
			r.kernel("paged_attention", "", 1)
			multiply(q, m.hidden)
			norm()
			multiply(m.hidden, inner, inner)
			r.kernel("act_and_mul_kernel", grid, 1)
			multiply(inner, m.hidden)
		}
		norm()
		multiply(m.hidden, vocabulary/m.ranks)
	}
	if annotated {
		r.host(trace.Step, fmt.Sprintf("step[DECODE bs=%d]", tokens), "", forward)
	} else {
		forward()
	}
}

func TestGraphKernelsBorrowTheirTrueShapes(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		m, annotated, steps := randomTransformer(random), seed%2 == 0, 1+random.IntN(3)
		eager, graph := &run{}, &run{graph: true}
		for range 1 + random.IntN(2) {
			m.decode(eager, 50+random.IntN(9), annotated)
		}
		for range steps {
			m.decode(graph, 1+random.IntN(40), annotated)
		}
		reader := graph.trace(t)
		if plain := analyze(t, reader, Options{}); plain.EstimatedShare != 0 || plain.NotEstimated[isInGraph] < 0.99 {
			t.Fatalf("seed %d: with nothing to borrow from, got %+v", seed, plain)
		}
		for from, options := range map[source]Options{fromModel: {Model: m.config(t), TensorRanks: m.ranks}, fromEager: {Eager: eager.trace(t)}} {
			unsized, norms := map[kernelclass.LayerOp]int64{}, 0
			for _, row := range analyze(t, reader, options).Kernels {
				e := row.Estimate
				switch {
				case e == nil:
					unsized[row.key.LayerOp] += row.Count
				case row.Family == "gemm" && (e.FLOPs != float64(*row.MinNS) || *row.MinNS != *row.MaxNS || e.Source != from):
					t.Errorf("seed %d, %s: %+v, but the kernels did %d to %d", seed, from, e, *row.MinNS, *row.MaxNS)
				case row.Family == "norm" && e.Bytes != float64(8*row.Grid[0]*int64(m.hidden)):
					t.Errorf("seed %d, %s: %+v, for %d tokens", seed, from, e, row.Grid[0])
				case row.Family == "norm":
					norms += int(row.Count)
				}
			}
			heads := int64(steps) // without an annotation, nothing gives the requests
			if annotated {
				heads = 0
			}
			if unsized[kernelclass.OpGEMM] != heads || norms < steps*2*m.layers {
				t.Errorf(
					"seed %d, %s: %d products have no size, want %d; %d norms have one",
					seed,
					from,
					unsized[kernelclass.OpGEMM],
					heads,
					norms,
				)
			}
		}
	}
}

func TestSlidingLayersAndExpertsComeFromTheConfig(t *testing.T) {
	model, err := roofline.ParseModel(
		[]byte(`{"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 32, "num_local_experts": 8,
		"num_experts_per_tok": 2, "sliding_window": 10, "layer_types": ["sliding_attention", "full_attention", "full_attention"]}`),
	)
	testenv.Must(t, err)
	r := &run{graph: true}
	for range 2 {
		r.host(trace.Step, "step[DECODE bs=4]", "", func() {
			for _, attention := range []string{"attention_near", "attention_far", "attention_far"} {
				for _, name := range []string{"gemm_qkv", attention, "gemm_out", "gemm_gate", "fused_moe_up", "fused_moe_down"} {
					r.kernel(name, "", 1000)
				}
			}
			r.kernel("gemm_head", "", 1000)
		})
	}
	want := map[string]float64{
		"attention_near": 4 * 4 * 10 * 64,
		"attention_far":  4 * 4 * 100 * 64,
		"gemm_qkv":       2 * 4 * 64 * 192,
		"gemm_out":       2 * 4 * 64 * 64,
		"gemm_gate":      2 * 4 * 64 * 8,
		"fused_moe_up":   2 * 4 * 2 * 64 * 64,
		"fused_moe_down": 2 * 4 * 2 * 32 * 64,
	}
	for _, row := range analyze(t, r.trace(t), Options{Model: model, SeqLength: 100}).Kernels {
		if flops, sized := want[row.Name]; sized != (row.Estimate != nil) || sized && row.Estimate.FLOPs != flops {
			t.Errorf("%s: got %+v, want %v FLOPs", row.Name, row.Estimate, flops)
		}
	}
}

func TestTensorRanksAreInferredWithinAReplica(t *testing.T) {
	workers := []trace.Worker{
		{Role: "prefill", WorldSize: trace.Some(8), Ranks: map[string]int{"pp": 0}},
		{Role: "prefill", WorldSize: trace.Some(8), Ranks: map[string]int{"pp": 1}},
		{Role: "decode", Ranks: map[string]int{"tp": 1}},
		{},
	}
	for i, want := range []int{4, 4, 2, 1} {
		if got := tensorRanks(workers[i], workers); got != want {
			t.Errorf("worker %d: %d ranks, want %d", i, got, want)
		}
	}
}

func TestAnotherModelsConfigIsNoticed(t *testing.T) {
	m, graph := randomTransformer(rand.New(rand.NewPCG(1, 0))), &run{graph: true}
	m.layers = 12
	for range 3 {
		m.decode(graph, 8, true)
	}
	for at := int64(150); at < graph.now; at += 100 { // from outside any step, and no end of one
		graph.events = append(
			graph.events,
			trace.Event{Kind: trace.Kernel, Name: "elementwise_kernel", Start: 1e9 + 1e6*at + 5, Duration: 1},
		)
	}
	reader := graph.trace(t)
	for depth, want := range map[int]int{0: 0, 12: 0, 7: 12, 20: 12} {
		config := m.config(t)
		config.Depth = depth
		if got := analyze(t, reader, Options{Model: config}).OtherDepth; got != want {
			t.Errorf("with %d layers in the config: %d, want %d", depth, got, want)
		}
	}
}
