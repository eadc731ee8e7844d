id: watchdog-hang
summary: the engine stopped making progress, and the logs show no earlier cause
fatal: true
secondary: true
signs:
  - says: its own watchdog or call timeout fired
    any:
      - Watchdog timeout self.watchdog_timeout
      - Engine iteration timed out
      - RPC call to * timed out
      - No heartbeat received from MQLLMEngine
      - RayChannelTimeoutError
      - Hang detected after
      - Hang detected on rank
      - Timed out waiting for engine core
      - Timed out waiting for engines to send
      - Server didn't reply within
      - Timed out waiting for object available to read
      - Engine step timed out
      - engine * made no progress for
  - says: its own watchdog or call timeout fired
    any: [Watchdog timeout]
    pattern: '[Ww]atchdog timeout ?([(!]|\.?$)'
  - says: its own watchdog or call timeout fired
    any: [TimeoutError]
    pattern: 'TimeoutError:? ?$'
    below: [shm_broadcast.py]
  - suggests: true
    passing: true
    says: the engine no longer answered its own health check
    any: [couldn't get a response from detokenizer, a rank may be stuck]
timing: [stall]
explains: [collective-timeout, e2e-timeout, keepalive-race, server-unreachable, kv-transfer-failed]
advice:
  all: >-
    Take each rank's stack with `py-spy dump --native` while it hangs; the one that differs is the culprit. A longer
    timeout helps only if a step is merely slow, as when kernels compile.
  vllm: >-
    The limits are VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS, VLLM_ENGINE_ITERATION_TIMEOUT_S and, with Ray,
    RAY_CGRAPH_get_timeout. Try --enforce-eager and --disable-custom-all-reduce.
  sglang: The limit is --watchdog-timeout. Try --disable-cuda-graph and --disable-custom-all-reduce.
examples:
  - "ERROR 03-02 09:00:00 [core.py:9] TimeoutError: RPC call to sample_tokens timed out."
  - "[03/02/2026-09:00:00] [TRT-LLM] [RANK 0] [E] Hang detected after 300 seconds."
  - >
    INFO 03-02 09:00:00 metrics.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s,
    Running: 3 reqs, Pending: 0 reqs, GPU KV cache usage: 9.0%

    INFO 03-02 09:01:00 metrics.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s,
    Running: 3 reqs, Pending: 4 reqs, GPU KV cache usage: 9.0%

    INFO 03-02 09:02:00 metrics.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s,
    Running: 3 reqs, Pending: 8 reqs, GPU KV cache usage: 9.0%

    INFO 03-02 09:03:00 metrics.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s,
    Running: 3 reqs, Pending: 9 reqs, GPU KV cache usage: 9.0%
not_examples:
  - "python -m sglang.launch_server --watchdog-timeout 900"
