id: collective-timeout
summary: ranks waited in a collective until it timed out, and the logs show no earlier cause
fatal: true
secondary: true
signs:
  - any:
      - Watchdog caught collective operation timeout
      - ran for * milliseconds before timing out
      - Timeout at NCCL work
      - Timeout at HCCL work
      - ProcessGroupNCCL's watchdog got stuck
      - Heartbeat monitor timed out
      - NCCL communication timed out
      - wait execution of the Notify register times out
      - Communication_Error_Timeout
      - EI0002 * timeout
      - hccl fftsplus task timeout
      - Timed out waiting * for recv operation to complete
      - Timed out waiting * for send operation to complete
      - failed to pass monitoredBarrier
      - other ranks that didn't finish loading
      - DeepEP timeout
      - DeepEP error * timeout
      - HCCL_E_TIMEOUT
      - stuck notify num
      - timeout for dispatch * rank
      - Timeout waiting for * all-to-all
      - Operation timed out after * ProcessGroupGloo
facts:
  - any: [OpType * Timeout]
    pattern: 'SeqNum=(?P<n>\d+), OpType=(?P<op>\w+).*Timeout\(ms\)=(?P<ms>\d+)'
    says: it was {op} number {n}, with a limit of {ms} ms
explains: [watchdog-hang, collective-network, e2e-timeout, keepalive-race, server-unreachable, kv-transfer-failed]
advice:
  all: >-
    The ranks that report it are the ones that waited. Read the log of a rank that does not, and take its stack with
    `py-spy dump`. A longer timeout helps only if that rank is merely slow, as in loading weights.
  nccl: >-
    NCCL_DEBUG=INFO shows transport errors, and TORCH_NCCL_TRACE_BUFFER_SIZE=2000 with TORCH_NCCL_DUMP_ON_TIMEOUT=1
    shows which rank never came.
  sglang: The limit is --dist-timeout.
  ascend: The limit is HCCL_EXEC_TIMEOUT. Search every rank's plog for an earlier error.
examples:
  - "[rank2]:[E302 09:10:00.100000000 ProcessGroupHCCL.cpp:5] [Rank 2] Watchdog caught collective operation timeout:
    WorkHCCL(SeqNum=9)"
  - |
    RuntimeError: ACL stream synchronize failed, error code:507048
    EI9999: hccl fftsplus task timeout occurred during task execution, stream_id:2
not_examples:
  - >
    [rank3]: KeyError: 'layers.7.gate'

    [rank2]:[E302 09:10:00.100000000 ProcessGroupNCCL.cpp:5] [Rank 2] Watchdog caught collective operation timeout:
    WorkNCCL(SeqNum=9)
  - >
    Fatal Python error: Segmentation fault

    [rank2]:[E302 09:10:00.100000000 ProcessGroupNCCL.cpp:5] [Rank 2] Watchdog caught collective operation timeout:
    WorkNCCL(SeqNum=9)
  - >
    Traceback (most recent call last):
      File "/env/admission.py", line 9, in admit
    admission.WidthRefused: 8 rows for 4 tokens

    [rank2]:[E302 09:10:00.100000000 ProcessGroupNCCL.cpp:5] [Rank 2] Watchdog caught collective operation timeout:
    WorkNCCL(SeqNum=9)
