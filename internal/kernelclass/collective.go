package kernelclass

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// collectiveFamilies is matched against a kernel's function and namespace.
var collectiveFamilies = regexp.MustCompile(`(?i)` + strings.Join([]string{
	`[nrm]ccl`,
	`^mscclKernel`,
	`^hcom_`,                        // NCCL, RCCL, MCCL, MSCCL, HCCL
	`(^|[^m]|(^|[^s])m)all_?reduce`, // custom and fused kernels, but not small_reduce
	`cross_device_reduce`,           // vLLM
	`(^|::|_)(all_?gather|reduce_?scatter)(_\w+)?_?kernel`,                                                                      // FlashInfer, SGLang, symmetric memory
	`moe(A2ADispatch|A2ACombine)Kernel|AllToAllKernel|ulysses_a2a_kernel`,                                                       // FlashInfer's all-to-all
	`(^|::)(ipc_\w*(rsag|remote_push)|push_oneshot_param_kernel|_fp8_blockscale_2shot_kernel)`,                                  // FlashInfer's PCIe and quantised allreduces
	`minimax_reduce_(qk_)?rms_kernel_lamport`,                                                                                   // vLLM's norm across ranks
	`(^|::)(parallel_qknorm_across_head|oproj_(dense_)?ar_kernel|inkling_(multimem|ar)_|(nvlink_(pull|push)|pair_push)_kernel)`, // SGLang
	`_mega_moe_impl$`,   // DeepGEMM's dispatch, experts and combine in one
	`::ep::internode::`, // DeepSeek
	`deep_ep::(legacy::)?(intranode|internode|internode_ll)::(dispatch|combine|notify_dispatch|cached_notify\w*)$`,
	`deep_ep::elastic::((hybrid_)?(dispatch|combine)|pp_send|pp_recv|barrier)_impl$`,
}, "|"))

// localHelpers matches kernels that stay on one GPU, in a namespace that is named after a collective.
var localHelpers = regexp.MustCompile(`::(rms_norm_kernel|rms_pre_post_norm_kernel|lamport_initialize_kernel)$`)

// compiled matches the kernels that torch.compile generates. They are named after the operators
// around them, but only copy or normalise: an allreduce remains a call of its own.
var compiled = regexp.MustCompile(`^triton_(poi|red|per|tem|for|spl)_fused`)

// Classifier tells collectives from other kernels. It is safe for concurrent use.
type Classifier struct {
	extra []*regexp.Regexp

	mu       sync.Mutex
	verdicts map[string]bool
}

// NewClassifier returns a classifier for the known families of collectives,
// and for kernels whose whole, demangled name an extra pattern matches.
func NewClassifier(extra ...*regexp.Regexp) *Classifier {
	return &Classifier{extra: extra, verdicts: map[string]bool{}}
}

// IsCollective reports whether a kernel of this name is one.
func (c *Classifier) IsCollective(name string) bool {
	const maxRemembered = 1 << 16
	c.mu.Lock()
	defer c.mu.Unlock()
	verdict, ok := c.verdicts[name]
	if !ok {
		plain := Demangle(name)
		verdict = isKnownCollective(plain) ||
			slices.ContainsFunc(c.extra, func(pattern *regexp.Regexp) bool { return pattern.MatchString(plain) })
		if len(c.verdicts) == maxRemembered {
			clear(c.verdicts)
		}
		c.verdicts[name] = verdict
	}
	return verdict
}

func isKnownCollective(demangled string) bool {
	function := parse(demangled).qualified
	return collectiveFamilies.MatchString(function) && !localHelpers.MatchString(function) &&
		!compiled.MatchString(demangled)
}
