id: kv-cache-too-small
summary: at start-up too little device memory is left for the KV cache
fatal: true
signs:
  - any:
      - No available memory for the cache blocks
      - larger than the available KV cache memory
      - larger than the maximum number of tokens that can be stored
      - To serve at least one request with the model
      - Not enough memory * increase mem-fraction-static
      - Not enough GPU memory for * cache
      - leave no GPU memory for the KV cache
      - must be large enough to process at least * sequence
      - too large for at least one sequence to fit in kvCache
      - Impossible to fit in any sequence in kvCache
      - Not enough memory for * KV cache
      - Insufficient memory for * KV cache
      - npu_mem * is not enough
      - npuMemSize * too small
      - npu blocks must be greater than
      - npu_mem * must be greater than
      - not enough * to allocate KV cache
      - Not enough memory * mem_fraction_static
      - No enough gpu memory for kv cache
      - no enough gpu memory for * k/v cache
      - is too small to serve any requests
  - says: other processes hold part of the device's memory
    any: [on startup is less than desired GPU memory utilization]
  - says: the weights and activations take more than the engine may use
    any: [Available KV cache memory]
    pattern: 'memory: -\d'
    suggests: true
facts:
  - any: [estimated maximum model length is]
    pattern: 'length is (?P<tokens>\d+)'
    says: the memory that is left holds {tokens} tokens
advice:
  all: >-
    Check with nvidia-smi or npu-smi whether another process holds the device. If none does, allow a shorter context,
    use more devices, or quantize the weights.
  vllm: >-
    Lower --max-model-len, or raise --gpu-memory-utilization (lower it if the device is shared) or
    --tensor-parallel-size.
  sglang: Raise --mem-fraction-static or --tp-size.
  trtllm: Lower max_seq_len, or raise kv_cache_config.free_gpu_memory_fraction and max_tokens.
  mindie: Lower maxSeqLen and maxPrefillTokens, or raise npuMemSize or NPU_MEMORY_FRACTION.
examples:
  - "ValueError: No available memory for the cache blocks."
  - "[2026-03-02 09:00:00 TP0] RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."
  - "INFO 03-02 09:00:00 [gpu_worker.py:3] Available KV cache memory: -1.50 GiB"
not_examples:
  - "INFO 03-02 09:00:00 [gpu_worker.py:3] Available KV cache memory: 40.00 GiB"
