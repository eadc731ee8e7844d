package redact

import (
	"slices"
	"strings"
)

// The settings below are from the argument parsers of vLLM 0.36, SGLang 1.0 and MindIE, and from our own engine.
// A setting whose value is a number or a boolean needs no entry.
var (
	// textSettings take a name, a choice, a path or an address.
	textSettings = setOf(`
		model model-path model-tag model-weights model-impl served-model-name tokenizer tokenizer-path tokenizer-mode
		revision code-revision tokenizer-revision hf-config-path download-dir config config-file config-format
		load-format runner convert task device device-ids dtype quantization quantization-param-path modelopt-quant
		generation-config sampling-defaults chat-template chat-template-content-format completion-template
		hf-chat-template-name response-role tool-call-parser tool-parser-plugin tool-strict-level reasoning-parser
		reasoning-parser-plugin model-config-parser io-processor-plugin logits-processors middleware weight-version
		host uds root-path fastapi-root-path master-addr dist-init-addr nccl-init-addr data-parallel-address
		otlp-traces-endpoint otlp-service-name collect-detailed-traces trace-modules encoder-urls
		log-level log-level-http uvicorn-log-level log-requests-format log-requests-target
		worker-cls worker-extension-cls scheduler-cls optimization-level performance-mode logprobs-mode dbo-schedule
		scheduling-policy schedule-policy retraction-policy radix-eviction-policy lora-eviction-policy
		device-lora-eviction-policy load-balance-method prefix-caching-hash-algo mm-hasher-algorithm
		safetensors-load-strategy expert-placement-strategy mamba-radix-cache-strategy cp-strategy cp-kv-layout
		kv-cache-dtype-skip-layers cpu-offload-params offload-params offload-mode numa-bind-cpus ignore-patterns
		lora-modules lora-paths lora-target-modules mamba-ssu-algorithm video-pruning-method
		mm-encoder-tp-mode mm-processor-cache-type mm-processor-device mm-tensor-ipc mm-feature-transport
		spec-method spec-model speculative-algorithm speculative-attention-mode speculative-token-map
		speculative-draft-model-path speculative-draft-model-revision speculative-draft-model-quantization
		speculative-draft-load-format speculative-ngram-match-type dllm-algorithm
		disaggregation-mode disaggregation-ib-device disaggregation-decode-allocation-policy mooncake-ib-device
		deepep-mode deepep-v2-mode fuseep-mode ep-join-mode ep-dispatch-algorithm eplb-algorithm init-expert-location
		expert-distribution-recorder-mode flashinfer-a2a-dispatch-type flashinfer-mxfp4-moe-precision
		cuda-graph-backend-decode cuda-graph-backend-prefill prefill-delayer-mode boundary-reduction
		hicache-mem-layout hicache-write-policy hicache-host-memory-mode hicache-storage-prefetch-policy
		hicache-storage-key-scheme kt-method kt-weight-path lmcache-config-file flexkv-config-file
		weight-cache-mode weight-cache-transport startup-weight-load-mode rl-on-policy-target
		role prefill-url sysfs socket q dpa dpb`)

	// choiceSettings choose a back end or a data type.
	choiceSettings = setOf(`
		all2all-backend attention-backend backend bf16-gemm-backend cache-dtype config-dtype data-parallel-backend
		dcp-comm-backend decode-attention-backend decode-backend deepep-dispatcher-output-dtype
		disaggregation-transfer-backend distributed-executor-backend draft-backend dsa-decode-backend
		dsa-paged-mqa-logits-backend dsa-prefill-backend dsa-topk-backend dsv4-attn-backend dsv4-prefill-backend
		elastic-ep-backend encoder-transfer-backend flashinfer-allreduce-fusion-backend flashinfer-paged-backend
		fp4-gemm-backend fp4-gemm-runner-backend fp8-gemm-backend fp8-gemm-runner-backend gdn-prefill-backend
		grammar-backend guided-decoding-backend head-dtype hicache-io-backend hicache-storage-backend
		image-processor-backend indexer-kv-cache-dtype indexer-kv-dtype indexer-logits-dtype kda-decode-backend
		kda-prefill-backend kv-cache-dtype kv-offloading-backend linear-attn-backend linear-attn-decode-backend
		linear-attn-prefill-backend linear-attn-verify-backend linear-backend lora-backend lora-dtype mamba-backend
		mamba-cache-dtype mamba-prefill-backend mamba-ssm-cache-dtype mamba-ssm-dtype minimax-m3-msa-decode-backend
		mla-prefill-backend mm-attention-backend mm-encoder-attn-backend mm-encoder-attn-dtype mm-global-cache-backend
		moe-a2a-backend moe-backend moe-runner-backend monokernel-backend offload-backend ple-offload-backend
		prefill-attention-backend prefill-backend prefill-kv-cache-dequant-dtype proton-backend qsa-indexer-dtype
		radix-cache-backend remote-instance-weight-loader-backend sampling-backend sleep-mode-backend
		sliding-window-cache-dtype sparse-indexer-topk-backend speculative-draft-attention-backend
		speculative-draft-kv-cache-dtype speculative-dsa-topk-backend speculative-dspark-lm-head-dtype
		speculative-moe-a2a-backend speculative-moe-runner-backend step5-attention-backend storage-backend
		tokenizer-backend torch-dtype trtllm-ragged-backend unified-cache-external-linker-backend`)

	// tuningVariables are the environment variables that choose an algorithm, a device or a level of logging.
	tuningVariables = setOf(`
		nccl-algo nccl-proto nccl-debug nccl-debug-subsys nccl-net nccl-net-plugin nccl-net-gdr-level nccl-p2p-level
		nccl-ib-hca nccl-socket-ifname nccl-socket-family nccl-tuner-plugin gloo-socket-ifname hccl-algo
		hccl-socket-ifname hccl-op-expansion-mode ucx-tls ucx-net-devices nvshmem-hca-list cuda-visible-devices
		cuda-device-order cuda-module-loading hip-visible-devices rocr-visible-devices pytorch-alloc-conf
		pytorch-cuda-alloc-conf pytorch-hip-alloc-conf pytorch-npu-alloc-conf torch-cuda-arch-list
		torch-distributed-debug omp-proc-bind omp-places vllm-attention-backend vllm-all2all-backend
		vllm-flashinfer-moe-backend vllm-worker-multiproc-method vllm-logging-level vllm-target-device
		vllm-kv-cache-layout vllm-cpu-omp-threads-bind`)

	// memberSettings take the same kinds of text, within a group of settings.
	memberSettings = setOf(`
		method mode policy type algorithm architectures model-type rope-type cudagraph-mode custom-ops splitting-ops
		cache-dir kv-connector kv-role kv-ip kv-buffer-device kv-cache-layout kv-load-failure-policy
		kv-connector-module-path ec-connector ec-role backends publisher endpoint profiler torch-profiler-dir
		torch-profiler-activities communicator pooling-type draft-sample-method rejection-sample-method name path`)

	// groupSettings take JSON, besides those whose names end in -config.
	groupSettings = setOf(`
		hf-overrides json-model-override-args rope-scaling limit-mm-per-prompt limit-mm-data-per-request
		mm-processor-kwargs media-io-kwargs default-chat-template-kwargs preferred-sampling-params ir-op-priority
		lora-modules lora-paths cc sc ac dc`)

	// listSettings take several words.
	listSettings = setOf(`served-model-name lora-modules lora-paths lora-target-modules logits-processors encoder-urls
		ignore-patterns cpu-offload-params offload-params kv-cache-dtype-skip-layers numa-bind-cpus`)

	// shortFlags have one dash. They are vLLM's, and the commonest of llama.cpp's.
	shortFlags = setOf(`tp pp dp ep dcp pcp dpa dpb dpe dph dpl dpn dpp dpr asc cc sc ac dc q n r O O0 O1 O2 O3
		c t b ub tb np ngl fa ts mg sm cb ctk ctv`)

	programs = setOf(`vllm sglang kernelight mindieservice_daemon mindie_llm_server llama-server trtllm-serve
		torchrun ray env exec numactl taskset nohup uv export cd serve run`)
	shells = setOf(`sh bash dash zsh ash`)
)

// isTextSetting reports whether a setting, given as the words of its name, takes text that is safe to keep.
func isTextSetting(words []string) bool {
	name := strings.Join(words, "-")
	return textSettings[name] || choiceSettings[name]
}

// isGroupSetting reports whether a setting, given as the words of its name, takes a group of further settings.
func isGroupSetting(words []string) bool {
	endsInConfig := len(words) > 0 && slices.Index(words, "config") == len(words)-1
	return groupSettings[strings.Join(words, "-")] || endsInConfig && !suggestsSecret(words)
}

var (
	// alwaysSecret holds the words that suggest a secret anywhere in a name.
	alwaysSecret = setOf(`key keys auth authorization cookie pin otp totp pw pwd psk salt sig signature bearer jwt
		creds license licence private`)
	// secretAtEnd holds the words that suggest a secret only at the end of a name, and not in --token-threshold,
	// --code-revision or pass_config.
	secretAtEnd = setOf(`token pass code session account user login prompt`)
)

// suggestsSecret reports whether even a number may be secret under a name.
func suggestsSecret(words []string) bool {
	for i, word := range words {
		word = strings.TrimRight(word, "0123456789")
		isCount := i > 0 && (words[i-1] == "per" || words[i-1] == "first")
		isLast := i == len(words)-1
		switch {
		case alwaysSecret[word], hasAnySuffix(word, secretSuffixes):
			return true
		case isLast && !isCount && (secretAtEnd[word] || strings.HasSuffix(word, "token")):
			return true
		case word == "tokens" && i > 0 && qualifiers[words[i-1]], strings.HasSuffix(word, "key"):
			return true
		}
	}
	return false
}
