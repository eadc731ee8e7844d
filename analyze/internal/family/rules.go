package family

import (
	"regexp"
	"strings"
)

type rule struct {
	family  Family
	pattern *regexp.Regexp
}

// anyOf makes a rule of patterns, in which < and > stand for the edges of a word.
func anyOf(family Family, patterns ...string) rule {
	edges := strings.NewReplacer("<", "(?:^|[^a-z])", ">", "(?:$|[^a-z])")
	return rule{family, regexp.MustCompile(edges.Replace(strings.Join(patterns, "|")))}
}

// byName is matched against short names in lower case, and the first match
// wins. A fused kernel names several jobs, so the costlier jobs come first.
var byName = []rule{
	// Ascend names the operator first and the task last, and many tasks only prepare its input.
	anyOf(Copy, `_(memset|transdata|transpose|tensormove)$`),
	anyOf(Elementwise, `^aclnn.*_cast$`),
	// Statistics and optimisers that only sound like a layer.
	anyOf(Other, `lpnorm|normtwoops|vectornorm|(^|[^k])pool|<fft|<curand|nll_?loss|nllcriterion|cross_?entropy`),
	anyOf(Elementwise, `multi_tensor_apply|foreach|adam|dropout|distribution_elementwise`),

	// Sparse attention chooses its keys with a top-k in every layer.
	anyOf(
		Attention,
		`top_?k_?per_?row|(persistent|cooperative|sampled|mqa|decode|fast)_topk|filteredtopk|topk_(page_table_)?transform`,
		`topk_((paged_)?candidates|main|packed|persistent|plan|ragged|small_batch|split)(_|$)`,
	),

	anyOf(
		MoE,
		`moe|expert|<routing|router|_routing|grouped_?(gemm|matmul|mm)|group_?gemm|m_grouped|<gmm>`,
		`topk_?(gating|softmax|sigmoid|sum)|gating_?topk|group(ed)?_?topk|topk_with_k2|group_idx_and_topk|noauxtc`,
		`matmul_ogs|finalize_matmul|bitmatrix|^_topk_forward`, // OpenAI's Triton kernels
		`^bmm_\w*e[2-5]m[1-3]|^bmm_\w*_t\d+x\d+x\d+`,          // TensorRT-LLM's batched experts
		`expandinputrows|do(gated)?activation|computestridestma|deep_?ep|::ep::|<ep_(scatter|gather)|(pre|post)_reorder|compute_(seg_indptr|src2dst)`,
		`mm_ids_helper|mul_mat_id`,
	), // ggml

	anyOf(
		Attention,
		`attention|attn|fmha|<mha|<mla>|flash_?mla|flash_(fwd|bwd)|(^|::)flash::|<sdpa|<xqa|mmha|<pa_(fwd|bf16|fp16|a16|decode)|mqa_logits`,
		`(batch|single)(prefill|decode)with|mergestates?|merge_states?|^reduce_segments|prepare_varlen`,
		`^_(fwd|bwd)_(grouped_)?kernel(_stage\d|_rope|_alibi)?$|^bwd_kernel_(fuse|dk_dv|dq)`, // Triton kernels of SGLang, vLLM and AOTriton
		`rotary|<m?rope|applyrope|qknormrope|biasrope`,
		`kv_?cache|and_cache|paged_?kv|kv_(indices|buffer)|page_indices|slot_mapping|<k_set_rows|cp_gather_\w*cache`,
		`masked_?softmax|^soft_max_f32|diag_mask`,
		`gated_delta|delta_rule|<gdn>|<ssm>|mamba|selective_(scan|state)|causal_conv1d|<rwkv|^_?chunk_(scan|state|cumsum|fwd|local|scaled|gla)|_state_passing|recompute_w_u|solve_tril`,
	),

	anyOf(
		GEMM,
		`(^|[^b]|(^|[^f])b)gemm|^epilogue::impl|gemv|matmul|mul_mat|nvjet|^cijk_|xmma|cublas|splitk_?reduce|reducesplitk|scaled_mm|<b?mm>|addmm|<linear$`, // not the namespace fbgemm
		`marlin|machete|allspark|wvsplitk|<llmm|<mmvq|<mmq>|<lora_(shrink|expand)|<[bs]gmv|^dot_kernel|mcblas|cutlass_\w*(tensorop|simt|wmma)`,
		`scudnn|[sh]\d+cudnn|winograd|conv(olve|olution|\dd|_fwd|_bwd)|dconv|fprop|<[dw]grad|\d[dw]grad`,
	),

	anyOf(Sampling,
		`sampl(e|ing|er)|argmax|top_?[kp]|<min_?p>|multinomial|gumbel|penalt|logit|logprob|temperature|token_bitmask`,
		`cunn_softmaxforward|onlinesoftmax|log_?softmax|verify_?tree|build_tree|rejection`),

	anyOf(
		Norm,
		`(rms|layer|group|batch|instance|qk|l2|add)_?norm|<norm>|<ln_(fwd|bwd)|<bn_(fw|bw)|gammabeta|rowwisemoments|computefusedparams`,
	),

	anyOf(Elementwise, `quant|act_and_mul|silu|gelu|swiglu|<relu`),
	anyOf(Copy,
		`copy|memcpy|memset|fillfunctor|fillbuffer|<cpy>|<concat|transpose|transdata|nchwtonhwc|nhwctonchw|permute`,
		`(^|_)(fill|slice|stridedslice|asstrided|broadcastto|zeroslike|oneslike)\d*$`),
	anyOf(Other, `scatter|gather|index|embedding|get_rows|reduce|sort|scan`),
	anyOf(
		Elementwise,
		`elementwise|pointwise|eltwise|activation|residual|sigmoid|<tanh|<cast|clamp|<unary_|bin_bcast|<scale_f|convert_unary|subtensorop`,
		`(^|_)(adds?|r?subs?|muls?|(real)?divs?|abs|neg|exp|log|sin|cos|pows?|r?sqrt|square|reciprocal|logical(not|or|and)|(not)?equal|(greater|less)(equal)?)\d*(_kernel)?$`,
	),
}

// inductorKernel matches what torch.compile generates. Such a name lists the
// operators that fed the kernel, also those that it does not run.
var inductorKernel = regexp.MustCompile(`^triton_(poi|red|per|tem|for|spl)(_|$)`)

var byFusedOperators = []rule{
	anyOf(Attention, `^triton_tem.*attention`),
	anyOf(GEMM, `^triton_tem`),
	anyOf(Norm, `^triton_(red|per).*(rsqrt|norm>)`),
	anyOf(Sampling, `^triton_(red|per).*argmax`),
	anyOf(Elementwise, `^triton_(poi|for)`),
}

// groupedProduct matches the template arguments by which CUTLASS and DeepGEMM
// turn a matrix product into one for each expert. DeepGEMM's types 0 and 4 are plain and batched.
var groupedProduct = regexp.MustCompile(
	`GroupProblemShape|GemmGrouped|grouped_gemm::\w+::[mk]_grouped|\(deep_gemm::GemmType\)[12356]`,
)
