id: server-unreachable
summary: nothing accepts connections at the endpoint, and the logs show no deeper cause
secondary: true
transient: true
signs:
  - any:
      - Connection refused
      - ECONNREFUSED
      - Connect call failed
      - Cannot connect to host
      - Failed to establish a new connection
      - All connection attempts failed
      - failed to connect to all addresses
      - actively refused it
      - Couldn't connect to server
      - curl 7 Failed to connect
      - curl 6 Could not resolve host
      - No route to host
      - ConnectTimeoutError
      - httpx.ConnectTimeout
      - httpx.ConnectError
      - Connection timeout to host
      - tcp connect error
      - Failed to connect to NATS
      - Failed to connect to etcd
      - Unable to connect to etcd
      - dial tcp * no such host
      - dial tcp * i/o timeout
      - no live upstreams
      - 拒绝连接
      - 连接被拒绝
      - upstream timed out * while connecting to upstream
      - upstream connect error * connection failure
      - no healthy upstream
      - WinError 10061
      - Endpoint failed to become ready within
    unless:
      - connection reused
      - huggingface
      - hf-mirror
      - modelscope
      - github
      - pypi
      - stats.vllm
      - telemetry
      - opentelemetry
      - otlp
      - exporter
      - metrics agent
      - Startup probe
      - CCL WARN
      - CCL INFO
      - gloo
      - c10d
      - certificate
      - openaipublic
      - amazonaws
      - wandb
      - apt-get
  - any:
      - Name or service not known
      - Temporary failure in name resolution
      - nodename nor servname provided
      - getaddrinfo ENOTFOUND
      - getaddrinfo failed
    with: [ConnectError, ClientConnector, /v1/, /generate, ENOTFOUND]
  - suggests: true
    any: [APIConnectionError Connection error]
explains: [e2e-timeout/client, keepalive-race, requests-failed, unreadable-reply, health-check-failed, dataset-advice]
advice:
  all: >-
    Add the server's own log, if it ever started. Otherwise try `curl HOST:PORT/health` from the client's host, and
    check that the server has finished loading, listens on more than 127.0.0.1, has its port published, and is in
    no_proxy.
  sglang: It listens on 127.0.0.1:30000 unless --host and --port say otherwise.
  mindie: The address is ipAddress and port in config.json.
  dynamo: Check NATS_SERVER and ETCD_ENDPOINTS.
examples:
  - "curl: (7) Failed to connect to llm port 8000: Connection refused"
  - "httpx.ConnectError: All connection attempts failed"
not_examples:
  - "DEBUG pool: connection reused for llm:8000"
  - |
    Connection refused, retrying in 5 s
    INFO HTTP Request: POST http://llm/v1/completions "HTTP/1.1 200 OK"
  - |
    Segmentation fault (core dumped)
    curl: (7) Failed to connect to llm port 8000: Connection refused
  - |
    curl: (7) Failed to connect to llm port 8000: Connection refused
    Initial test run completed.
