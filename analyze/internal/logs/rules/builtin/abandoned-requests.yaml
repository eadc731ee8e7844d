id: abandoned-requests
summary: the server goes on working for clients that have left
severity: warning
signs:
  - says: the server made output for a request that nobody waits for
    any: [but the state was deleted in TokenizerManager]
    unless: [HEALTH_CHECK]
    least: 5 # A few tokens are still on their way at any abort.
  - says: the server saw the client leave, and kept its request
    any: [client disconnected the request goes on]
timing: [work-after-leaving]
explains: [e2e-timeout/client, kv-cache-exhausted, requests-failed]
advice:
  all: >-
    They hold slots and KV cache that live requests need, and spoil the next run. Restart the server or let it drain,
    cap max_tokens, and make sure that every proxy passes a disconnect on.
  vllm: A middleware built on BaseHTTPMiddleware (--middleware) can hide disconnects.
  sglang: POST /abort_request ends one by its rid.
  mindie: maxIterTimes in config.json caps how long each can run.
  kernelight: Leave out --no-cancel.
examples:
  - |
    [2026-03-02 09:00:01] Received output for rid='aa11' but the state was deleted in TokenizerManager.
    [2026-03-02 09:00:05] Received output for rid='aa11' but the state was deleted in TokenizerManager.
    [2026-03-02 09:00:09] Received output for rid='aa11' but the state was deleted in TokenizerManager.
    [2026-03-02 09:00:13] Received output for rid='aa11' but the state was deleted in TokenizerManager.
    [2026-03-02 09:00:17] Received output for rid='aa11' but the state was deleted in TokenizerManager.
  - >
    INFO 03-02 09:00:00 [async_llm.py:2] Aborted request cmpl-1111111111aa.

    INFO 03-02 09:00:10 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 40.0 tokens/s,
    Running: 1 reqs, Waiting: 0 reqs, GPU KV cache usage: 2.0%

    INFO 03-02 09:00:20 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 40.0 tokens/s,
    Running: 1 reqs, Waiting: 0 reqs, GPU KV cache usage: 3.0%

    INFO 03-02 09:00:30 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 40.0 tokens/s,
    Running: 1 reqs, Waiting: 0 reqs, GPU KV cache usage: 4.0%
  - |
    [2026-03-02 09:00:01] Received output for rid='aa11aa11aa11' but the state was deleted in TokenizerManager.
    [2026-03-02 09:00:41] Received output for rid='aa11aa11aa11' but the state was deleted in TokenizerManager.
not_examples:
  - "[2026-03-02 09:00:01] Received output for rid='aa11' but the state was deleted in TokenizerManager."
  - >
    INFO 03-02 08:59:59 [loggers.py:1] Avg prompt throughput: 9.0 tokens/s, Avg generation throughput: 80.0 tokens/s,
    Running: 2 reqs, Waiting: 0 reqs, GPU KV cache usage: 2.0%

    INFO 03-02 09:00:00 [async_llm.py:2] Aborted request cmpl-1111111111aa.

    INFO 03-02 09:00:10 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 40.0 tokens/s,
    Running: 1 reqs, Waiting: 0 reqs, GPU KV cache usage: 2.0%

    INFO 03-02 09:00:20 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 40.0 tokens/s,
    Running: 1 reqs, Waiting: 0 reqs, GPU KV cache usage: 3.0%

    INFO 03-02 09:00:30 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 40.0 tokens/s,
    Running: 1 reqs, Waiting: 0 reqs, GPU KV cache usage: 4.0%
