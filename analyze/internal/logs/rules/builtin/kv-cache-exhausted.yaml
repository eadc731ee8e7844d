id: kv-cache-exhausted
summary: the KV cache filled, so requests wait or are preempted and computed again
severity: warning
signs:
  - says: requests were preempted because the KV cache was full
    any:
      - KV cache pool is full
      - Decode out of memory happened
      - is preempted by PreemptionMode
      - because there is not enough KV cache space
      - KV cache is full request preempted
      - Preempting request
      - Preempted request
      - failed to find free space in the KV cache
      - Retract requests * retracted_reqs
      - failed to find a memory slot for batch
      - was preempted * KV cache
    unless: [preempted_queries] # a field name in the statistics that vLLM dumps at any crash
  - says: the engine found no free KV block
    any:
      - Prefill out of memory
      - Decode out of memory Try to lower
      - Out of memory Try to lower your batch size
      - Out of memory even after retracting
      - lack of CPU swap space
      - No free blocks are available
      - Can't allocate new blocks
      - NoFreeBlocksError
      - Cannot get * free blocks from the pool
      - No free blocks left
      - No free block found
      - No enough blocks
      - out of memory need block
  - says: the scheduler paused requests
    any: [Paused Requests]
    unless: [Paused Requests 0]
    pattern: 'Paused Requests\W+[1-9]'
    least: 3
timing: [full-cache]
explains: [e2e-timeout, requests-failed, unreadable-reply, health-check-failed, dataset-advice]
advice:
  all: Admit fewer or shorter requests at once, or make the cache larger.
  vllm: Lower --max-num-seqs, raise --gpu-memory-utilization or --tensor-parallel-size, or pass --kv-cache-dtype fp8.
  sglang: >-
    Raise --schedule-conservativeness or --mem-fraction-static, lower --max-running-requests, or pass --kv-cache-dtype
    fp8_e4m3.
  trtllm: >-
    Raise kv_cache_config.free_gpu_memory_fraction, lower max_batch_size, or use the scheduler policy
    GUARANTEED_NO_EVICT.
  mindie: Lower maxBatchSize, or raise npuMemSize, in config.json.
  llamacpp: Raise --ctx-size, or lower --parallel.
  kernelight: Raise --kv-tokens, or lower --max-running.
examples:
  - "WARNING 03-02 09:00:00 scheduler.py:9] Sequence group 4 is preempted by PreemptionMode.RECOMPUTE mode"
  - "RuntimeError: Prefill out of memory. Try to lower your batch size."
  - >
    INFO 03-02 09:00:10 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 400.0 tokens/s,
    Running: 9 reqs, Waiting: 0 reqs, GPU KV cache usage: 71.0%

    INFO 03-02 09:00:20 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 400.0 tokens/s,
    Running: 9 reqs, Waiting: 0 reqs, GPU KV cache usage: 99.8%

    INFO 03-02 09:00:30 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 90.0 tokens/s,
    Running: 7 reqs, Waiting: 2 reqs, GPU KV cache usage: 88.0%
not_examples:
  - "ERROR 03-02 09:00:00 [dump_input.py:81] Dumping scheduler stats:
    SchedulerStats(prefix_cache_stats=PrefixCacheStats(hits=0, preempted_requests=0, preempted_queries=0))"
  - >
    INFO 03-02 09:00:10 [loggers.py:1] Avg prompt throughput: 5.0 tokens/s, Avg generation throughput: 400.0 tokens/s,
    Running: 9 reqs, Waiting: 0 reqs, GPU KV cache usage: 98.0%

    INFO 03-02 09:00:20 [loggers.py:1] Avg prompt throughput: 5.0 tokens/s, Avg generation throughput: 400.0 tokens/s,
    Running: 9 reqs, Waiting: 0 reqs, GPU KV cache usage: 99.0%

    INFO 03-02 09:00:30 [loggers.py:1] Avg prompt throughput: 5.0 tokens/s, Avg generation throughput: 400.0 tokens/s,
    Running: 8 reqs, Waiting: 0 reqs, GPU KV cache usage: 98.0%
