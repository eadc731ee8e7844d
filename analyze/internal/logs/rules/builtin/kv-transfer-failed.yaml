id: kv-transfer-failed
summary: the KV cache did not get from prefill to decode
secondary: true
signs:
  - says: the transport under the transfer failed
    any:
      - Process failed for slice
      - Failed to transfer data * mooncake
      - Sync batch data transfer timeout
      - batch_transfer_sync * failed
      - Mooncake transfer failed
      - Mooncake Transfer Engine Return Error
      - Mooncake Transfer Engine initialization failed
      - Mooncake memory registration failed
      - rdma_context.cpp * Failed to register memory
      - Failed to modify QP to RTR
      - Cannot make connection for endpoint
      - NIXL_ERR_REMOTE_DISCONNECT
      - NIXL_ERR_BACKEND
      - NIXL_ERR_NOT_FOUND
      - nixlBackendError
      - LLM_LINK_FAILED
      - LLM_NOT_YET_LINK
      - ascend_direct_transport * Failed to connect to
      - ascend_direct_transport * Connect timeout to
      - Transfer slice failed with status
      - Exception in sendAndRemoveResponse
      - TcpTransport startTransfer encountered an ASIO exception
      - Session writeBody failed
      - Session readBody failed
      - SocketHandShakePlugin * connect
      - remote mooncake session * is not alive
      - Failed to open segment
      - nixlRemoteDisconnectError
      - NIXL_ERR_MISMATCH
      - NIXL_ERR_INVALID_PARAM
      - PD_PULL_KV_ERROR
      - PD_LINK_ERROR
      - PD_LINK_OUT_OF_TIME
      - MIE05E01001A
      - MIE05E010019
      - MIE05E01001B
  - any:
      - KVTransferError
      - Prefill transfer failed for request
      - Decode transfer failed for request
      - Prefill bootstrap failed for request
      - Decode handshake failed for request
      - Failed to send kv chunk
      - Failed to get kvcache from prefill instance
      - timed out when bootstrapping
      - fail to receive KV Cache transfer done signal
      - Error fetching prefill * from bootstrap
      - Losing connection with prefill instance
      - NIXL transfer failure
      - NIXL transfer failed
      - Handshake failed for request
      - Remote NIXL agent engine ID mismatch
      - NIXL compatibility hash mismatch
      - KV load failure
      - KV transfer failed
      - KV transfer from the prefill engine failed
      - KV cache transfer failed
      - Failed to transfer KV cache
      - due to KV cache transfer timeout
      - Error in kv cache transfer
      - timed out waiting for * KV cache transfer
      - Pull kv failed
      - Failed to pull kv
      - pull_blocks failed
      - Failed to receive KV
      - Unexpected transfer worker error
      - Transfer thread failed because of
      - Error occurred during generation transfer
      - Error occurred during context transfer
      - KV cache transfer * timed out
      - KV transfer timed out
      - Timed out waiting for * KV transfer
      - Error in KVCacheTransferThread
      - Error in KVCacheRecvingThread
      - Failed to get metadata from * prefill
      - Failed to load KV cache from
      - Prefill instance failed to register to bootstrap
      - failed to register with bootstrap server
    unless: [AbortReq, kv_load_failure_policy]
  - suggests: true
    passing: true
    says: no decode worker came for these blocks in time
    any: [Releasing expired KV blocks for request]
explains:
  - collective-network
  - collective-timeout
  - e2e-timeout
  - server-unreachable
  - watchdog-hang
  - requests-failed
  - unreadable-reply
  - health-check-failed
  - dataset-advice
  - dead-peer-claim
advice:
  all: Check that both sides are running and have the same version, and test RDMA between them with ib_write_bw.
  sglang: >-
    Check --disaggregation-ib-device, and that decode can reach --disaggregation-bootstrap-port. The limits are
    SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT and SGLANG_DISAGGREGATION_WAITING_TIMEOUT.
  mooncake: On RoCE check MC_GID_INDEX. A session that has failed once can stay refused until a restart.
  vllm: Check VLLM_NIXL_SIDE_CHANNEL_HOST, VLLM_NIXL_SIDE_CHANNEL_PORT, UCX_NET_DEVICES and UCX_TLS.
  trtllm: Check the backend and kv_transfer_timeout_ms in cache_transceiver_config.
  mindie: Look for retransmissions with `hccn_tool -i N -stat -g`. The limit is kv_trans_timeout.
examples:
  - "(Worker_TP1 pid=41) ERROR 03-02 09:00:00 [nixl_connector.py:9] NIXL transfer failure: handshake_failed"
  - "[2026-03-02 09:00:00.100] [41] [42] [llm] [ERROR] [engine.cpp:9] Pull kv failed, status_code: timeout"
  - "E0302 09:00:00.100000 41 tcp_transport.cpp:9] Session::writeBody failed. Error: Broken pipe"
not_examples:
  - "INFO 03-02 09:00:00 [factory.py:9] Creating connector with kv_load_failure_policy='recompute'"
