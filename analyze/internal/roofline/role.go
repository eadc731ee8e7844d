package roofline

import (
	"regexp"

	"github.com/kernelight/kernelight/analyze/internal/family"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// Role is a kernel's part in a layer of a model.
type Role uint8

// The roles.
const (
	Bystander Role = iota
	// Assists prepares or finishes another kernel's work, which the estimate goes to.
	Assists
	Multiplies
	MultipliesExperts
	Attends
	// Positions rotates queries and keys, or writes keys and values to the cache.
	Positions
	Normalises
	Activates
)

var (
	assistant = regexp.MustCompile(
		`(?i)splitk_?reduce|reducesplitk|^epilogue::|_PostGSU|reduce_segments|_reduce_kernel|combine|merge_?(attn_)?states?|_stage2|` +
			`indices|slot_mapping|prepare_|metadata|(pre|post)process|convert_?dq|dot_do_o|finalize|tensormaps|::utils::|computestrides`,
	)
	positioner = regexp.MustCompile(
		`(?i)rotary|(^|[^a-z])m?rope|applyrope|qknormrope|and_cache|(store|append|set)_?\w*kv|k_set_rows`,
	)
	softmaxAttends = regexp.MustCompile(
		`(?i)attention|attn|mha|mla|flash|sdpa|xqa|(prefill|decode)with|(^|[^a-z])pa_|_(fwd|bwd)_(grouped_)?kernel|^bwd_kernel`,
	)
	expertProduct = regexp.MustCompile(`(?i)gemm|matmul|^bmm_|marlin|fused_moe|fmoe|ck_moe`)
	gatedUnit     = regexp.MustCompile(`(?i)(act|silu|gelu|tanh)_and_mul|swiglu|mul_silu|silu_mul`)
)

// RoleOf reads a kernel's role from its name.
func RoleOf(f family.Family, kernel string) Role {
	switch short := kernelclass.Short(kernel); {
	case (f == family.GEMM || f == family.Attention || f == family.MoE) && assistant.MatchString(short):
		return Assists
	case f == family.GEMM:
		return Multiplies
	case f == family.MoE && expertProduct.MatchString(short):
		return MultipliesExperts
	case f == family.Attention && positioner.MatchString(short):
		return Positions
	case f == family.Attention && softmaxAttends.MatchString(short):
		return Attends
	case f == family.Norm:
		return Normalises
	case f == family.Elementwise && gatedUnit.MatchString(short):
		return Activates
	}
	return Bystander
}

// namedAfter reports whether a custom operator does the kernel's kind of work, rather than wrapping many kinds.
func namedAfter(operator string, f family.Family) bool { return family.Of(trace.Kernel, operator) == f }
