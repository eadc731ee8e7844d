id: gpu-oom
summary: an allocation of GPU or NPU memory failed
fatal: true
ranked: true
signs:
  - any:
      - CUDA out of memory
      - HIP out of memory
      - NPU out of memory
      - XPU out of memory
      - MLU out of memory
      - MUSA out of memory
      - MACA out of memory
      - torch.OutOfMemoryError
      - torch.cuda.OutOfMemoryError
      - cudaErrorMemoryAllocation
      - hipErrorOutOfMemory
      - CUDA_ERROR_OUT_OF_MEMORY
      - HSA_STATUS_ERROR_OUT_OF_RESOURCES
      - CUBLAS_STATUS_ALLOC_FAILED
      - CUDNN_STATUS_ALLOC_FAILED
      - Failed to CUDA calloc
      - ErrorOutOfDeviceMemory
      - ACL_ERROR_RT_MEMORY_ALLOCATION
      - error code is 207001
      - EL0004 * Failed to allocate memory
      - Memory_Allocation_Failure
      - Warmup failed * out of memory
      - Not enough memory to handle * prefill tokens
      - Error Code * OutOfMemory
      - Requested amount of GPU memory * could not be allocated
      - 显存不足
      - Executor creation failed due to insufficient GPU memory
      - out of memory in memory space hbm
      - RESOURCE_EXHAUSTED * Out of memory while trying to allocate
      - RESOURCE_EXHAUSTED * Attempting to reserve
      - RESOURCE_EXHAUSTED * Error allocating device buffer
      - OUT_OF_DEVICE_MEMORY
      - ROCm out of memory
      - MPS backend out of memory
      - mcErrorMemoryAllocation
      - ResourceExhaustedError * Out of memory error on GPU
      - PT_DEVMEM Allocation failed
      - TEXT_GENERATOR_OUT_OF_MEMORY
      - MIE05E000005
      - MIE05E000006
      - MIE05E01000A
      - Device out of memory OOM reported
      - Out-of-memory exception occurred during warmup
      - aclrtMalloc failed
      - halMemAlloc failed
      - EL0004 * Failed to apply for memory
      - unable to allocate CUDA * buffer
      - Failed to load model not enough GPU memory
      - cupy.cuda.memory.OutOfMemoryError
      - Failed to CUDA malloc
    not_after: &advice [if you, to avoid, to prevent, may cause, might cause, can cause, will cause, may lead, can lead,
      may result, in case, if OOM, risk of]
  - any: [out of memory]
    with:
      - CUDA error
      - CUDA failure
      - CUDA runtime
      - cudaMalloc
      - cuMem
      - HIP error
      - HIP failure
      - hipMalloc
      - rtMalloc
      - Triton Error
      - failed with error
      - MACA error
      - MUSA error
      - ROCm error
      - cudaGraph
      - CUDA call
    not_after: *advice
    unless: [cudaHostAlloc, cudaHostRegister, cudaGetDeviceCount, error occurs, errors occur]
facts:
  - any: [Tried to allocate]
    pattern: 'allocate (?P<wanted>[\d.]+ ?[KMG]iB).*?(?P<free>[\d.]+ ?([KMG]iB|bytes)) (is )?free'
    says: it wanted {wanted}, with {free} free
explains: [kv-cache-too-small, kv-cache-exhausted, cuda-illegal-access]
advice:
  all: Leave more room beside the KV cache, or run smaller batches, and see whether another process holds the device.
  vllm: >-
    Lower --gpu-memory-utilization, --max-num-batched-tokens or --max-num-seqs. If the weights themselves do not fit,
    raise --tensor-parallel-size.
  sglang: >-
    Lower --mem-fraction-static; also --chunked-prefill-size if it fails in prefill, or --cuda-graph-max-bs-decode
    (formerly --cuda-graph-max-bs) if in graph capture. If the weights themselves do not fit, raise --tp-size.
  trtllm: Lower kv_cache_config.free_gpu_memory_fraction, max_num_tokens or max_batch_size.
  mindie: Lower maxPrefillTokens, maxSeqLen, maxBatchSize or npuMemSize in config.json.
  ascend: PYTORCH_NPU_ALLOC_CONF=expandable_segments:True cuts fragmentation.
  llamacpp: Lower --n-gpu-layers or --ctx-size.
examples:
  - "[rank1]: torch.OutOfMemoryError: HIP out of memory. Tried to allocate 3.00 GiB."
  - "gpu7:41:41 [0] include/alloc.h:100 NCCL WARN Cuda failure 2 'out of memory'"
  - "[TensorRT-LLM][ERROR] CUDA runtime error in ::cudaMalloc(ptr, n): out of memory"
  - "[03/02/2026-09:00:00] [TRT-LLM] [RANK 1] [E] Executor creation failed due to insufficient GPU memory."
  - "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.
    Try setting expandable_segments:True to avoid fragmentation."
not_examples:
  - "INFO Capturing cudagraphs. If an out-of-memory error occurs meanwhile, lower the limit."
  - "If you run into CUDA out of memory errors, try a smaller batch."
  - |
    WARNING 03-02 09:00:00 [autotuner.py:5] tactic 3 failed: CUDA out of memory.
    INFO:     Application startup complete.
  - "INFO 03-02 09:00:00 [logger.py:5] Received request cmpl-1: prompt: 'what does CUDA out of memory mean?'"
