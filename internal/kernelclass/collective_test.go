package kernelclass

import (
	"regexp"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// kindOf returns the kind that an event has once the classifier has marked the collectives in its batch.
func kindOf(classifier *Classifier, kind trace.Kind, name string) trace.Kind {
	batch := testenv.Batch(trace.Event{Kind: kind, Name: name})
	batch.MarkCollectives(classifier.IsCollective)
	return batch.Kind[0]
}

func TestTheCollectivesOfEveryKnownLibraryAreRecognized(t *testing.T) {
	classifier := NewClassifier()
	for _, name := range []string{
		"ncclDevKernel_AllGatherV_RING_LL(Args)", "ncclKernel_SendRecv", "ncclSymDevKernel_X", "ncclSymkDevKernel_X",
		"_Z21ncclDevKernel_Generici", "rcclGenericKernel", "void mscclKernel_Sum<half>(int)", "mcclKernel_AllGather",
		"hcom_broadcast__1_2_1", "HCOM_BatchSendRecv", "void vllm::cross_device_reduce_2stage<half, 8>(int)",
		"all_reduce_one_shot_push_kernel", "moefinalize_allreduce_fusion_kernel_oneshot_lamport",
		"oneshotAllreduceFusionKernel", "customAllReduce", "rms_all_reduce_norm_kernel", "twoShotAllReduceKernel",
		"moeA2ADispatchKernel", "moeA2ACombineKernel", "moeAllToAllKernel", "void comm::allgather_kernel<8>(int)",
		"reducescatter_kernel", "ulysses_a2a_kernel", "ipc_ring_rsag_kernel", "multimem_all_reduce_kernel",
		"two_shot_all_reduce_kernel_inplace", "void deep_ep::intranode::dispatch<8>(int)",
		"deep_ep::legacy::internode_ll::combine(int)", "deep_ep::internode::notify_dispatch(int)",
		"deep_ep::intranode::cached_notify_combine(int)", "deep_ep::elastic::hybrid_dispatch_impl(int)",
		"deep_ep::elastic::pp_recv_impl(int)", "deep_ep::elastic::barrier_impl(int)",
		"void dpsk::ep::internode::combine<false>(int)", "triton_one_shot_all_reduce",
		"void deep_gemm::sm100_fp8_fp4_mega_moe_impl<8u>(void*)", "deep_gemm::sm100_bf16_mega_moe_impl(void*)",
		"void vllm::tensorrt_llm::minimax_reduce_rms_kernel_lamport<half, 8>(Params)",
		"minimax_reduce_qk_rms_kernel_lamport_float4", "void sglang::parallel_qknorm_across_head<Trait>(Params)",
		"sglang::sp_collective::reduce_scatter_res_kernel(Params)", "reduce_scatter_res_unrolled_kernel",
		"reduce_scatter_pull_kernel", "all_gather_direct_kernel", "all_gather_inbox_kernel", "reduceScatterKernel",
		"oproj_ar_kernel", "oproj_dense_ar_kernel", "inkling_multimem_push_oneshot_kernel",
		"sglang::inkling_ar_sconv_norm_kernel(Params)", "sglang::nvlink_pull_kernel(Params)", "pair_push_kernel",
		"void tensorrt_llm::kernels::helixAllToAllKernel<true>(Params)", "ipc_tp2_remote_push_kernel",
		"push_oneshot_param_kernel", "_fp8_blockscale_2shot_kernel",
		"void flashinfer::trtllm_allreduce::reduce_fusion::one_shot_all_reduce_norm_kernel<half>(Params)",
	} {
		if kindOf(classifier, trace.Kernel, name) != trace.Collective {
			t.Errorf("%s is not a collective", name)
		}
	}
}

func TestLocalWorkIsNotACollective(t *testing.T) {
	classifier := NewClassifier()
	for _, name := range []string{
		"reduce_kernel", "moe::dispatch(int)", "combine", "small_reduce_kernel", "vectorized_gather_kernel",
		"deep_ep::layout::get_dispatch_layout(int)", "deep_ep::elastic::dispatch_copy_epilogue_impl(int)",
		"void norm<BlockAllReduce<float> >(float*)", "pack(ncclDataType_t)",
		"triton_poi_fused_all_reduce_0", "triton_red_fused__to_copy_add_all_reduce_mean_mul_pow_rsqrt_2",
		"void flashinfer::trtllm_allreduce::reduce_fusion::rms_norm_kernel<half, true>(Params)",
		"void flashinfer::trtllm_allreduce::reduce_fusion::rms_pre_post_norm_kernel<half>(Params)",
		"void flashinfer::trtllm_allreduce::reduce_fusion::lamport_initialize_kernel<half>(half*, unsigned long)",
		"inkling_attn_prologue_kernel", "inkling_gate_gemv_kernel", "mega_moe_pre_dispatch_kernel",
		"gather_scatter_kernel",
	} {
		if kindOf(classifier, trace.Kernel, name) != trace.Kernel {
			t.Errorf("%s was taken for a collective", name)
		}
	}
	if kindOf(classifier, trace.Annotation, "nccl:all_reduce") != trace.Annotation {
		t.Error("a host range was taken for a collective")
	}
}

func TestAUsersPatternSeesTheDemangledName(t *testing.T) {
	classifier := NewClassifier(regexp.MustCompile(`lib::norm<float>`))
	for name, want := range map[string]trace.Kind{
		"_ZN3lib4normIfEEvPT_": trace.Collective,
		"lib::norm<int>":       trace.Kernel,
	} {
		if got := kindOf(classifier, trace.Kernel, name); got != want {
			t.Errorf("%s is a %s, want a %s", name, got, want)
		}
	}
}
