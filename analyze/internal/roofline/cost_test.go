package roofline

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

var typeNames = strings.NewReplacer(
	"H",
	`"c10::BFloat16"`,
	"F",
	`"float"`,
	"E",
	`"c10::Float8_e4m3fn"`,
	"I",
	`"int"`,
	"S",
	`"Scalar"`,
	"L",
	`"TensorList"`,
)

// operation takes a letter for each type.
func operation(operator, shapes, types, kernel string) Operation {
	attributes := `{"shapes":[` + shapes + `],"dtypes":[` + typeNames.Replace(
		strings.Join(strings.Split(types, ""), ","),
	) + `]}`
	return OfOperator(operator, attributes, kernel, kernelclass.Classify(trace.Kernel.String(), kernel))
}

func TestWorkFollowsFromShapes(t *testing.T) {
	const pointwise = "elementwise_kernel"
	for _, c := range []struct {
		operator, shapes, types, kernel string
		want                            Work
	}{
		{"aten::mm", "[2,3],[3,5]", "HH", "gemm", Work{60, 2 * (6 + 15 + 10)}},
		{"aten::addmm", "[5],[2,3],[3,5],[],[]", "FFFSS", "gemm", Work{60, 4 * (5 + 6 + 15 + 10)}},
		{"aten::baddbmm", "[7,2,5],[7,2,3],[7,3,5]", "HHH", "gemm", Work{420, 14 * (10 + 6 + 15 + 10)}},
		{"aten::mv", "[2,3],[3]", "FF", "gemv", Work{12, 4 * (6 + 3 + 2)}},
		{"_C::cutlass_scaled_mm", "[2,3],[2,3],[3,3],[1],[1]", "HEEFF", "gemm", Work{36, 12 + 6 + 9}},
		{"qkv_proj", "[2,3],[5,3]", "FF", "gemm_qkv", Work{60, 4 * (6 + 15 + 10)}},
		// 3 queries see 1 + 2 + 3 keys.
		{"aten::_flash_attention_forward", "[1,3,4,8],[1,3,2,8],[1,3,2,8]", "HHH", "flash_fwd_kernel", Work{4 * 6 * 4 * 8, 2 * (96 + 48 + 48 + 96)}},
		{"aten::_scaled_dot_product_cudnn_attention", "[1,4,1,8],[1,4,9,8],[1,4,9,8]", "HHH", "cudnn_sdpa", Work{4 * 9 * 4 * 8, 2 * (32 + 288 + 288 + 32)}},
		{"_C::rms_norm", "[2,8],[2,8],[8],[]", "HHHS", "rms_norm_kernel", Work{64, 2 * (16 + 16 + 8)}},
		{"_C::fused_add_rms_norm", "[2,8],[2,8],[8]", "HHH", "fused_add_rms_norm_kernel", Work{64, 2 * (4*16 + 8)}},
		{"aten::native_layer_norm", "[2,8],[],[8],[8]", "FSFF", "layer_norm_kernel", Work{112, 4 * (16 + 16 + 16)}},
		{"aten::mul", "[8],[2,1]", "HF", pointwise, Work{16, 16 + 8 + 64}},
		{"aten::add_", "[2,8],[8],[]", "HFS", pointwise, Work{16, 32 + 32 + 32}},
		{"aten::gt", "[2,8],[]", "FS", pointwise, Work{16, 64 + 16}},
		{"aten::copy_", "[2,8],[2,8]", "FH", "direct_copy_kernel", Work{0, 64 + 32}},
		{"aten::cat", "[[2,8],[2,4]],[]", "LS", "void CatArrayBatchedCopy<at::OpaqueType<2u>, int>(int)", Work{0, 2 * 2 * 24}},
		{"_C::silu_and_mul", "[2,4],[2,8]", "HH", "act_and_mul_kernel", Work{16, 2 * 24}},
		{"_C_cache_ops::reshape_and_cache_flash", "[2,1,8],[2,1,8],[99,16,1,8],[2]", "HHHI", "reshape_and_cache_flash_kernel", Work{0, 2 * 2 * 32}},
	} {
		op := operation(c.operator, c.shapes, c.types, c.kernel)
		if op == nil {
			t.Errorf("%s has no formula", c.operator)
		} else if got, _ := op.Work(Load{}); got != c.want {
			t.Errorf("%s: got %v, want %v", c.operator, got, c.want)
		}
	}
}

func TestShapesThatDoNotDescribeTheKernelGiveNothing(t *testing.T) {
	for _, c := range [][4]string{
		{"aten::mm", "[2,3],[3,5]", "HH", "splitKreduce_kernel"},
		{"aten::mm", "[2,3],[4,5]", "HH", "gemm"},
		{"aten::mm", "[2,-3],[-3,5]", "HH", "gemm"},
		{"aten::mm", "[1e200,1e200],[1e200,5]", "HH", "gemm"},
		{"aten::mm", "[2,3]", "HH", "gemm"},
		{"_C::marlin_gemm", "[2,32],[2,32]", "HI", "Marlin"},
		{"vllm::moe_forward", "[2,8],[2,4]", "HH", "quantize_kernel"},
		{"vllm::moe_forward", "[2,8],[2,8]", "HH", "fused_moe_kernel"},
		{"aten::add", "[2,8],[3]", "FF", "elementwise_kernel"},
		{"_rocm_C::paged_attention", "[2,4,8],[2,4,1],[2,4,1]", "HFF", "paged_attention_kernel"},
	} {
		if op := operation(c[0], c[1], c[2], c[3]); op != nil {
			t.Errorf("%v gives %v", c, op)
		}
	}
}

func TestAKernelsNameCanLowerItsPrecision(t *testing.T) {
	product := operation("aten::mm", "[2,3],[3,5]", "FF", "gemm")
	if RunsAt(product, "ampere_sgemm_32x32") != hardware.FP32 ||
		RunsAt(product, "sm80_xmma_gemm_tf32f32_tf32f32") != hardware.TF32 {
		t.Error("float runs as TF32 only in a kernel that says so")
	}
}

func TestStepsGiveTheirLoad(t *testing.T) {
	for step, want := range map[[2]string]Load{
		{"execute_context_2(100)_generation_3(3)", ""}:                                {Requests: 5, Tokens: 103},
		{"step[DECODE bs=32]", `{"phase":"decode"}`}:                                  {Requests: 32, Tokens: 32},
		{"step[EXTEND bs=2 toks=90]", `{"phase":"prefill"}`}:                          {Requests: 2, Tokens: 90, Prefill: true},
		{"step[TARGET_VERIFY bs=4]", ""}:                                              {Requests: 4},
		{"step", `{"phase":"mixed","requests":3,"tokens":70}`}:                        {Requests: 3, Tokens: 70},
		{"ProfilerStep#4", ""}:                                                        {},
		{"execute_4_context_1(sq3sk5sqsq9sqsk15)_generation_1(sq1sk7sqsq1sqsk7)", ""}: {Requests: 2, Tokens: 4, Keys: 12, Pairs: 3 + 4 + 5 + 7},
	} {
		if got := LoadOf(step[0], step[1]); got != want {
			t.Errorf("%v: got %+v, want %+v", step, got, want)
		}
	}
}

func TestPagedAttentionNeedsLengths(t *testing.T) {
	paged := operation("vllm::unified_attention", "[2,4,8],[2,1,8],[2,1,8]", "HHH", "unified_attention_2d")
	if _, known := paged.Work(Load{Requests: 2, Tokens: 2}); known {
		t.Error("a decode of unknown length has an estimate")
	}
	if got, _ := paged.Work(Load{Cached: 100}); got != (Work{4 * 200 * 4 * 8, 2 * (2*2*32 + 2*200*8)}) {
		t.Errorf("got %v", got)
	}
}

func TestExpertsReadTheWeightsThatRandomRoutingReaches(t *testing.T) {
	const experts, chosen, trials = 16, 2, 400
	random := rand.New(rand.NewPCG(1, 0))
	for _, tokens := range []int{1, 5, 40} {
		reached := 0
		for range trials {
			seen := map[int]bool{}
			for range tokens {
				for _, expert := range random.Perm(experts)[:chosen] {
					seen[expert] = true
				}
			}
			reached += len(seen)
		}
		got, _ := Experts{Product{M: float64(tokens), K: 1, N: 1, Weight: int8s}, experts, chosen}.Work(Load{})
		if want := float64(
			reached,
		) / trials; math.Abs(got.Bytes-want) > 0.03*want ||
			math.Abs(got.FLOPs-float64(2*tokens*chosen)) > 1e-9 {
			t.Errorf("%d tokens: got %v, but routing reaches %v experts", tokens, got, want)
		}
	}
}

const sizes = `"hidden_size": 64, "num_attention_heads": 8, "intermediate_size": 96`

func TestAConfigGivesTheWeightsTypes(t *testing.T) {
	for config, want := range map[string]string{
		`{` + sizes + `, "torch_dtype": "float16", "limit": Infinity}`:                                                                         "fp16 fp16 fp16",
		`{"hidden_size": 1, "text_config": {` + sizes + `, "head_dim": null}}`:                                                                 "bf16 bf16 bf16",
		`{` + sizes + `, "quantization_config": {"quant_method": "fp8"}}`:                                                                      "fp8 fp8 fp8",
		`{` + sizes + `, "quantization_config": {"quant_method": "awq", "bits": 4}}`:                                                           "4-bit 4-bit bf16",
		`{` + sizes + `, "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}}`:            "bf16 mxfp4 bf16",
		`{` + sizes + `, "quantization_config": {"config_groups": {"g": {"weights": {"num_bits": 8}, "input_activations": {"type": "int"}}}}}`: "int8 int8 int8",
	} {
		model, err := ParseModel([]byte(config))
		if err != nil {
			t.Fatalf("%s: %v", config, err)
		}
		layer := Shard{model, 2}.Layers()[0].Projections
		out, down := layer[0], layer[2]
		if got := out.Weight.Name + " " + down.Weight.Name + " " + down.Precision().String(); got != want ||
			out.K != 32 ||
			down.K != 48 {
			t.Errorf("%s: got %s, %v and %v; want %s", config, got, out, down, want)
		}
	}
}

func TestABadConfigNamesItsFault(t *testing.T) {
	for config, want := range map[string]string{
		`{` + sizes:                           "not JSON",
		`[1]`:                                 "lacks hidden_size",
		`{` + sizes + `, "head_dim": "wide"}`: `head_dim is "wide"`,
		`{` + sizes + `, "vocab_size": -1}`:   "vocab_size is -1",
		`{` + sizes + `, "num_local_experts": 8}`:                         "num_experts_per_tok",
		`{` + sizes + `, "quantization_config": {"quant_method": "new"}}`: `"new"`,
	} {
		if _, err := ParseModel([]byte(config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}
