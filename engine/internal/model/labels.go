package model

import "github.com/kernelight/kernelight/collector/recorder"

// labels holds the recorder's label for every event that the model records.
type labels struct {
	step, attentionBlock, mlpBlock, headBlock                           recorder.Label
	embedding, norm, rope, attention, silu, residual, sample, allReduce recorder.Label
	moeBlock, topK, experts, send, receive                              recorder.Label
	cacheCopy, gatherCopy, railCopy                                     recorder.Label
	qkv, out, gateUp, down, router, head                                linearLabels
}

// linearLabels names a linear layer's operator and its GEMM kernel.
type linearLabels struct{ operator, kernel recorder.Label }

func newLabels(r *recorder.Recorder) labels {
	kernel := func(name string) recorder.Label { return r.Label(recorder.Kernel, name) }
	linear := func(name string) linearLabels {
		return linearLabels{r.Label(recorder.Operator, name+"_proj"), kernel("gemm_" + name)}
	}
	return labels{
		step:           r.Label(recorder.Step, "step"),
		attentionBlock: r.Label(recorder.Operator, "self_attention"),
		mlpBlock:       r.Label(recorder.Operator, "mlp"),
		headBlock:      r.Label(recorder.Operator, "output_head"),

		embedding: kernel("embedding"),
		norm:      kernel("rms_norm"),
		rope:      kernel("rotary_embedding"),
		attention: kernel("attention"),
		silu:      kernel("silu_and_mul"),
		residual:  kernel("residual_add"),
		sample:    kernel("sample"),

		allReduce:  r.Label(recorder.Collective, "all_reduce"),
		moeBlock:   r.Label(recorder.Operator, "moe"),
		topK:       kernel("moe_topk_softmax"),
		experts:    kernel("fused_moe_experts"),
		send:       r.Label(recorder.Collective, "pipeline_send"),
		receive:    r.Label(recorder.Collective, "pipeline_recv"),
		railCopy:   r.Label(recorder.Memcpy, "Memcpy of KV over rails"),
		cacheCopy:  r.Label(recorder.Memcpy, "Memcpy to KV cache"),
		gatherCopy: r.Label(recorder.Memcpy, "Memcpy of last hidden states"),

		qkv:    linear("qkv"),
		out:    linear("out"),
		gateUp: linear("gate_up"),
		down:   linear("down"),
		router: linear("router"),
		head:   linear("logits"),
	}
}
