id: collective-network
summary: ranks could not connect to each other, or their link failed
fatal: true
secondary: true
ranked: true
signs:
  - says: an RDMA operation failed
    any:
      - NET/IB Got completion
      - Got completion from peer
      - Got completion with error
      - opcode * vendor err
      - NET/OFI Request * completed with error
      - IBV_WC_RETRY_EXC_ERR
      - Call to ibv_modify_qp failed
      - Call to ibv_reg_mr * failed
      - Call to ibv_create * failed
      - NET/IB * async fatal event
      - communicator encountered a fatal error
      - ibv_modify_qp failed * nvshmem
      - nvshmem * transport create ep failed
      - nvshmem setup connections failed
      - error cqe
      - EI0013
      - NET/IB * Got async event * fatal
      - Call to ibv_open_device failed
      - nvshmem * ibv_poll_cq failed
      - nvshmem * connect EPS failed
      - nvshmem * building transport map failed
      - nvshmem * Peer GPU * is not accessible
      - NET/OFI * Unable to register memory
      - NET/OFI * Operation with NULL context completed with error
    unless: [grep -rn, HCCL_EXEC_TIMEOUT]
  - says: a rank could not reach its peer
    any:
      - socketStartConnect * failed
      - socketPollConnect * exceeded
      - socketPollConnect * failed
      - NCCL WARN * Connect to * failed
      - Call to connect * failed
      - no socket interface found
      - No usable listening interface found
      - socketFinalizeAccept wrong type
      - NCCL WARN Error network * not found
      - Failed to initialize any NET plugin
      - Gloo connectFullMesh failed
      - Unable to find address for
      - Communication_Error_Get_Socket
      - Get_Socket_Timeout
      - Getting socket times out
      - wait socket establish timeout
      - Transport init error
      - LINK_ERROR_INFO
      - Device ip * is invalid
      - Config_Error_Ranktable
      - Invalid_Ranktable_Configuration
      - device_ip is invalid in ranktable
      - device ip family * is not same as others
      - tlsStatus * is not same
      - Call to getaddrinfo * failed
      - NCCL WARN * Call to recv from * failed Connection timed out
      - NCCL WARN * No route to host
      - NCCL WARN * Network is unreachable
      - gloo/transport * connect * Connection refused
      - gloo/transport * connect * No route to host
      - gloo/transport * Connect timeout
      - topoinfo_exchange * timeout
      - topo exchange server get socket timeout
  - name: rendezvous
    says: the ranks did not all meet at the rendezvous address
    any:
      - The client socket has timed out after
      - The client socket has failed to connect to any network address
      - Timed out after * waiting for clients
      - RendezvousConnectionError
      - RendezvousTimeoutError
      - Timed out initializing process group in store based barrier
      - client socket has failed to connect to * errno 113
      - DistStoreError * wait timeout after * keys
      - DistNetworkError * Failed to connect
explains: [collective-timeout, watchdog-hang, e2e-timeout, keepalive-race, server-unreachable]
advice:
  all: >-
    Test the link between the two hosts without the engine (ib_write_bw, nccl-tests), and check that every rank was
    started with the same address and port, which no firewall blocks.
  nccl: >-
    Name the interfaces with NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and NCCL_IB_HCA. On RoCE check NCCL_IB_GID_INDEX,
    and in a container `ulimit -l`. NCCL_IB_DISABLE=1 tells whether RDMA is at fault.
  vllm: Set VLLM_HOST_IP on each host.
  sglang: Check --dist-init-addr, --nnodes and --node-rank.
  ascend: >-
    Check HCCL_IF_IP, HCCL_SOCKET_IFNAME and the rank table, and each device with `hccn_tool -i N -net_health -g` and
    `-tls -g`. The limit is HCCL_CONNECT_TIMEOUT.
examples:
  - |
    gpu7:41:41 [0] misc/ibvwrap.cc:94 NCCL WARN Call to ibv_open_device failed
    RuntimeError: NCCL error: unhandled system error
    INFO:     Application startup complete.
  - "gpu7:41:52 [1] misc/socket.cc:400 NCCL WARN socketStartConnect: Connect to 198.51.100.7<40000> failed :
    No route to host"
  - "[ERROR] HCCL(41,python3):2026-03-02-09:00:00.100.200 [socket_manager.cc:7] wait socket establish timeout,
    role[0] rank[3] timeout[120 s]"
  - "RuntimeError: [gloo/transport/tcp/pair.cc:5] connect [127.0.1.1]:4000: Connection refused"
not_examples:
  - |
    gpu7:41:41 [0] misc/ibvwrap.cc:94 NCCL WARN Call to ibv_open_device failed
    gpu7:42:42 [1] misc/ibvwrap.cc:94 NCCL WARN Call to ibv_open_device failed
    INFO:     Application startup complete.
  - "gpu7:41:41 [0] NCCL INFO NET/IB : No device found."
  - "RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer [198.51.100.7]:4000"
  - "gpu7:41:52 [0] NCCL WARN NET/IB : mlx5_0:1 Got async error event: GID table change"
