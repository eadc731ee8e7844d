package model

import "github.com/kernelight/kernelight/collector/recorder"

// labels names everything that the model records.
type labels struct {
	step, attentionBlock, mlpBlock, headBlock                           recorder.Label
	embedding, norm, rope, attention, silu, residual, sample, allReduce recorder.Label
	cacheCopy, gatherCopy                                               recorder.Label
	qkv, out, gateUp, down, head                                        linearLabels
}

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

		embedding: kernel("embedding"), norm: kernel("rms_norm"), rope: kernel("rotary_embedding"),
		attention: kernel("attention"), silu: kernel("silu_and_mul"), residual: kernel("residual_add"), sample: kernel("sample"),

		allReduce:  r.Label(recorder.Collective, "all_reduce"),
		cacheCopy:  r.Label(recorder.Memcpy, "Memcpy to KV cache"),
		gatherCopy: r.Label(recorder.Memcpy, "Memcpy of last hidden states"),

		qkv: linear("qkv"), out: linear("out"), gateUp: linear("gate_up"), down: linear("down"), head: linear("logits"),
	}
}
