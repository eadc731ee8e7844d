id: e2e-timeout
summary: a request outlived its deadline
secondary: true
signs:
  - name: server
    says: the server's own deadline passed
    any:
      - Engine callback timeout
      - server e2eTimeout
      - server tokenTimeout
      - Engine time out * generation might be incomplete
      - request timed out e2eTimeout
      - did not finish within the e2eTimeout
      - Request waiting timeout reached
      - Request running timeout reached
      - Request timeout expired
    unless: [SimulateRequestExecutor]
  - name: client
    says: a proxy's deadline passed
    any:
      - upstream timed out * while reading
      - upstream request timeout
      - 504 Gateway Timeout
      - Gateway Timeout * 504
      - Error Gateway Timeout
      - InternalServerError Error code 504
      - POST * HTTP/1.1 504
      - POST * HTTP/1.1 408
      - 504 UT response_timeout
      - stream_idle_timeout * 408
      - 408 Request Timeout
      - stream timeout * upstream
      - timeout awaiting response headers
    unless: [huggingface, hf-mirror, modelscope]
  - name: client
    says: the client's deadline passed
    any:
      - Read timed out
      - httpx.ReadTimeout
      - httpcore.ReadTimeout
      - APITimeoutError
      - litellm.Timeout
      - Timeout on reading data from socket
      - Client.Timeout exceeded
      - Client.Timeout or context cancellation
      - curl 28 Operation timed out
      - no whole answer within the timeout
      - HeadersTimeoutError
      - BodyTimeoutError
      - error sending request * operation timed out
      - reqwest Error * source TimedOut
      - aiohttp * SocketTimeoutError
      - aiohttp * ServerTimeoutError
      - SocketTimeoutException timeout
      - The read operation timed out
      - ESOCKETTIMEDOUT
      - timeout of * ms exceeded
      - 请求超时
      - Error in aiohttp request * TimeoutError
    unless:
      - huggingface
      - hf-mirror
      - modelscope
      - github
      - pypi
      - probe
      - health
      - metrics
      - telemetry
      - etcd
      - stats.vllm
      - otlp
      - Connection timeout to host
      - amazonaws
  - name: client
    says: the client's deadline passed
    any:
      - request timed out
      - request timeout after
      - request failed * TimeoutError
      - context deadline exceeded
      - DEADLINE_EXCEEDED
    pattern: '(?i)request (\S+ )?timed out|timeout after \d|TimeoutError|/(v1|generate|infer).*deadline
      exceeded|infer.*deadline.exceeded'
    unless:
      - huggingface
      - hf-mirror
      - modelscope
      - probe
      - health
      - etcd
      - nats
      - e2eTimeout
      - KVPoll
      - transfer
      - prefill engine
  - name: client
    says: the client's deadline passed
    any: [TimeoutError]
    pattern: '(^|[\]): ])(asyncio\.(exceptions\.)?)?TimeoutError:? ?$'
    below:
      - aiohttp/client
      - aiohttp/streams
      - aiohttp/helpers
      - bench_serving
      - backend_request_func
      - endpoint_request_func
timing: [same-lifetime]
facts:
  - any: [requests failed]
    pattern: '(?i)handling (?P<all>\d+) requests\W+failed (?P<failed>\d+)'
    says: "{failed} of {all} request(s) failed"
  - any: [metrics start time]
    pattern: 'time\W+(?P<epoch>\d{10}(\.\d+)?)'
    says: the run began {epoch} before the error
  - any: [Request end reqId]
    within: 2s
    says: "{offset} the error the server ended a request; only timing ties it to the client's"
  - any: [Free Released Block]
    pattern: 'DEVICE\W*(?P<list>\d[\d\s.,]*)'
    within: 2s
    says: "{offset} the error the server freed {list} KV blocks"
  - any: [token to token time]
    pattern: 'token time\W+(?P<ms>[\d.]+) ?ms'
    within: 2s
    says: that one step took {ms} ms a token, which does not show where the time went
  - any: [request timed out e2eTimeout * abandoned false]
    pattern: 'queued=(?P<queued>\d{3}ms|[1-9]([\dhm]*[hm]\d)?[\d.]*s) elapsed=(?P<elapsed>\S+) abandoned=false'
    says: a request whose client was still there spent {queued} of its {elapsed} in the queue
  - any: [request timed out e2eTimeout * abandoned false]
    pattern: 'output_tokens=(?P<tokens>[1-9]\d*) queued=(0s|\d\d?ms) elapsed=(?P<elapsed>\S+) abandoned=false'
    says: a request that ran at once had {tokens} tokens after {elapsed}
  - any: [read timeout]
    pattern: 'read timeout=(?P<seconds>\d+(\.\d+)?)'
    says: the client allows {seconds} s
explains: [requests-failed, unreadable-reply, dataset-advice]
advice:
  all: >-
    Find where the time went before you raise the timeout. Send one such request to the idle server, and then lower the
    concurrency or the output length.
  mindie: >-
    e2eTimeout and tokenTimeout (seconds) are under ServerConfig in mindie-service/conf/config.json. Restart the service
    between runs.
  vllm: >-
    The server has no deadline of its own. Raise the client's or the proxy's (timeout= in the OpenAI client, aiohttp's
    ClientTimeout, nginx's proxy_read_timeout), or stream the answer.
  sglang: The limits are SGLANG_REQ_WAITING_TIMEOUT, SGLANG_REQ_RUNNING_TIMEOUT and the router's --request-timeout-secs.
  kernelight: The limit is serve's --e2e-timeout, or bench's --timeout.
checks:
  all:
    - Which requests were ahead of it in the queue, if any, such as those left from an earlier, failed run.
    - Whether decoding was slow, or the output longer than meant.
  mindie:
    - Whether the default limit of 600 s was in force.
    - Whether the log level is DEBUG, which slows the server.
examples:
  - "[2026-03-02 09:10:11.120+08:00] [77] [78] [server] [WARN] [handler.cpp:90] Engine callback timeout:
    server tokenTimeout. request_id=7"
  - "openai.APITimeoutError: Request timed out."
  - |
    Traceback (most recent call last):
      File "/env/aiohttp/client_reqrep.py", line 500, in start
      File "/env/aiohttp/helpers.py", line 700, in __exit__
        raise asyncio.TimeoutError from exc_val
    TimeoutError
  - |
    INFO 03-02 09:00:00 [async_llm.py:1] Added request cmpl-1111111111aa.
    INFO 03-02 09:00:07 [async_llm.py:1] Added request cmpl-2222222222bb.
    INFO 03-02 09:00:09 [async_llm.py:1] Added request cmpl-3333333333cc.
    INFO 03-02 09:05:00 [async_llm.py:2] Aborted request cmpl-1111111111aa.
    INFO 03-02 09:05:07 [async_llm.py:2] Aborted request cmpl-2222222222bb.
    INFO 03-02 09:05:09 [async_llm.py:2] Aborted request cmpl-3333333333cc.
  - "[2026-03-02T09:05:00.100Z] \"POST /v1/completions HTTP/1.1\" 504 UT 900 24 300001"
not_examples:
  - '"e2eTimeout" : 600, "tokenTimeout" : 600'
  - "ReadTimeoutError: HTTPSConnectionPool(host='huggingface.co', port=443): Read timed out. (read timeout=10)"
  - |
    INFO 03-02 09:00:00 [async_llm.py:1] Added request cmpl-1111111111aa.
    INFO 03-02 09:00:07 [async_llm.py:1] Added request cmpl-2222222222bb.
    INFO 03-02 09:00:30 [async_llm.py:2] Aborted request cmpl-1111111111aa.
    INFO 03-02 09:05:07 [async_llm.py:2] Aborted request cmpl-2222222222bb.
