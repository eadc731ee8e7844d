id: port-in-use
summary: a listener could not bind its port
fatal: true
ranked: true
signs:
  - any:
      - address already in use
      - EADDRINUSE
      - AddrInUse
      - port is already allocated
      - port * is already in use
      - is used by a process already
      - Only one usage of each socket address
      - Socket bind failed
      - couldn't bind HTTP server socket
      - port is been using by other process
      - Failed to bind the IP port
      - port * have already been bound
      - port * has already been bound
      - 地址已在使用
      - 端口已被占用
      - whether the port is being used by other process
      - Communication_Error_Bind_IP_Port
      - port * is occupied
      - port * is already occupied
      - port * already bound
      - ports are not available * bind
    unless:
      - trying port
      - trying next
      - trying another
      - using port
      - trying a different
      - switching to
      - Cannot assign requested address
  - suggests: true
    says: it could not listen, which a wrong address causes too
    any:
      - Failed to listen * check if * port
      - Failed to bind to address
      - Failed to bind to port
      - Failed to start HTTP service * bind
    unless: [Cannot assign requested address, Permission denied]
advice:
  all: >-
    `ss -ltnp` names the process that holds it, often a worker left from the last run. Stop that process, or give each
    instance its own ports, outside the ephemeral range (32768 to 60999).
  vllm: The ports are --port, VLLM_PORT, --data-parallel-rpc-port and VLLM_NIXL_SIDE_CHANNEL_PORT.
  sglang: The ports are --port, --nccl-port, --dist-init-addr and --disaggregation-bootstrap-port.
  mindie: The ports are port, managementPort and metricsPort in config.json.
  ascend: HCCL's are set by HCCL_IF_BASE_PORT and HCCL_NPU_SOCKET_PORT_RANGE.
examples:
  - "OSError: [Errno 98] Address already in use"
  - "zmq.error.ZMQError: Address already in use (addr='tcp://127.0.0.1:5600')"
  - "[ERROR] HCCL(41,python3):2026-03-02-09:00:00.100.200 [socket.cc:9] listen on port[60000] fail.
    Please check whether the port is being used by other process."
  - "RuntimeError: The server socket cannot be initialized (errno: 97 - Address family not supported by protocol).
    It has failed to bind (errno: 98 - Address already in use)."
not_examples:
  - "Port 29500 is already in use, trying port 29501"
