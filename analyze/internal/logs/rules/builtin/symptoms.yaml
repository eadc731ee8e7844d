# A symptom follows from many causes, and proves none. The advice is given when the cause is unknown.

id: engine-died
kind: symptom
fatal: true
summary: the engine died, or did not start
signs:
  - any:
      - EngineDeadError
      - Engine core initialization failed
      - Engine process failed to start
      - Engine loop is not running
      - Background loop has errored already
      - Background loop is stopped
      - Task finished unexpectedly
      - died unexpectedly
      - WorkerProc initialization failed
      - Received sigquit from a child process
      - SIGQUIT received * child failed
      - scheduler is dead
      - Child process unexpectedly failed
      - Initialization failed warmup error
      - Failed to init endpoint
      - main process disappeared
      - Executor worker returned error
      - ActorDiedError
      - RayActorError
      - ChildFailedError
      - MPI_ABORT was invoked
      - Application startup failed
      - Failed to infer device type
      - No CUDA GPUs are available
      - CrashLoopBackOff
      - Back-off restarting failed container
      - Got fatal signal from worker processes
      - Daemon is killing
      - Shard process was signaled to shutdown
      - Main process exited code killed
      - Main process exited code dumped
  - {firm: true, any: [A worker died or was killed]}
  - any: [exited with code, exit code, exit status, exitcode]
    pattern: '(?i)(exited with( exit)? (code|status)|exitcode)\W{1,4}(?:[1-9]|12[67]|13[2-689])\b'
examples: ["vllm.v1.engine.exceptions.EngineDeadError: the core is gone"]
---
id: process-killed
kind: symptom
fatal: true
summary: a process was killed
signs:
  - any: [Killed, 已杀死]
    pattern: '(^|[ :|])(Killed|已杀死)( {2,}.*)?\s*$'
  - any: [exit code 137, exited with code 137, Exited 137]
explains: [server-unreachable, collective-network, collective-timeout, kv-transfer-failed]
advice: If nobody killed it, look for the OOM killer in `dmesg -T` on the host, or in `kubectl describe pod`.
examples: ["start.sh: line 4: 4100 Killed      python3 serve.py"]
---
id: process-crashed
kind: symptom
fatal: true
summary: a process crashed
signs:
  - any: [Segmentation fault, Segfault encountered, SIGSEGV, Fatal Python error, core dumped, 段错误]
    unless: [potential root causes]
explains: [server-unreachable, e2e-timeout, collective-network, collective-timeout, kv-transfer-failed, watchdog-hang]
examples: ["Segmentation fault (core dumped)"]
---
id: npu-call-failed
kind: symptom
fatal: true
summary: a call to the NPU failed
signs: # The reason comes on the lines below these.
  - any:
      - ACL stream synchronize failed
      - NPU function error
      - The Inner error is reported as above
      - PTA call acl api failed
      - EI9999 Inner Error
advice: Run again with ASCEND_LAUNCH_BLOCKING=1, and add the plog files under ~/ascend/log.
examples: ["RuntimeError: ACL stream synchronize failed, error code:507035"]
---
id: kernel-failed
kind: symptom
fatal: true
summary: a kernel failed on its device
signs:
  - any:
      - device-side assert triggered
      - an illegal instruction was encountered
      - aicore exception
      - aicore error exception
      - aivec error exception
      - vector core exception
      - aicpu exception
explains: [server-unreachable, e2e-timeout, collective-network, collective-timeout, kv-transfer-failed, watchdog-hang]
advice: Run again without graphs, and with CUDA_LAUNCH_BLOCKING=1 or ASCEND_LAUNCH_BLOCKING=1, to find the kernel.
examples: ["RuntimeError: CUDA error: device-side assert triggered"]
---
id: peer-lost
kind: symptom
fatal: true
summary: a rank lost its peer
signs:
  - any:
      - Connection closed by peer
      - Connection closed by remote peer
      - remote process exited or there was a network error
      - ncclRemoteError
      - failed to recv got 0 bytes
      - Failed to check the should dump flag on TCPStore
      - DistNetworkError * Connection reset by peer
      - DistNetworkError * Broken pipe
      - gloo/transport * Connection reset by peer
      - NCCL WARN * Connection reset by peer
advice: A peer probably died first. Add the logs of the other ranks and hosts, and `dmesg -T` from each.
examples: ["gpu7:41:52 [1] NCCL WARN socketProgress: Connection closed by remote peer gpu8<4000>"]
---
id: collective-aborted
kind: symptom
fatal: true
summary: the collective library gave up, with no detail
signs:
  - any:
      - unhandled system error
      - unhandled cuda error
      - ncclSystemError
      - ncclUnhandledCudaError
      - ncclInternalError
      - NCCL error internal error
      - NCCL communicator was aborted
      - operations have failed or timed out
      - instance of c10 DistBackendError
      - HCCL function error
      - ERR02200 DIST call hccl api failed
advice: >-
  Run again with NCCL_DEBUG=WARN, which prints the failure behind it. On Ascend, add the plog files under ~/ascend/log.
examples: ["RuntimeError: NCCL error: unhandled system error"]
---
id: requests-failed
kind: symptom
summary: requests failed
signs:
  - any:
      - HTTP/1.1 500
      - HTTP/1.1 502
      - HTTP/1.1 503
      - HTTP/1.1 400
      - HTTP/1.1 401
      - HTTP/1.1 403
      - HTTP/1.1 404
      - HTTP/1.1 413
      - HTTP/1.1 422
      - HTTP/1.1 429
    with: [POST]
  - any:
      - Internal Server Error
      - Error Bad Request
      - Error Not Found
      - All requests failed
      - Initial test run failed
      - Warmup failed Please make sure
      - completed * status error
      - Failed to send typed request
      - Response payload is not completed
      - incomplete chunked read
      - Response ended prematurely
      - openai.InternalServerError
      - openai.BadRequestError
      - openai.NotFoundError
      - No available workers
      - no instances found
      - no responders
      - Stream ended before generation completed
    unless: [GET /health, GET /metrics]
  - any: [Failed requests]
    pattern: 'Failed [Rr]equests\W+[1-9]'
advice: Add the server's log for the same minutes.
examples: ['INFO:     198.51.100.7:4000 - "POST /v1/completions HTTP/1.1" 500 Internal Server Error']
---
id: unreadable-reply
kind: symptom
summary: the client could not parse the error that it was sent
signs:
  - any: [Expecting value line]
  - any: [error with message Invalid response, Invalid response format]
examples: ["json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)"]
---
id: health-check-failed
kind: symptom
summary: the server looked unhealthy
signs:
  - passing: true
    any:
      - Health check failed
      - Liveness probe failed
      - Readiness probe failed
      - GET /health * 503 Service Unavailable
      - No available shared memory broadcast block
examples: ["Warning Unhealthy Liveness probe failed: status 500"]
---
id: login-failed
kind: symptom
summary: the SSH login failed
signs:
  - any: [Permission denied publickey, AuthenticationException Authentication failed]
advice: Add sshd's log from the remote host, or run `kernelight doctor --ssh HOST`.
examples: ["ops@gpu7: Permission denied (publickey,password)."]
---
id: nothing-profiled
kind: symptom
summary: the profiler recorded nothing
signs:
  - any: [No kernels were profiled, CUDA profiler activities will be missing]
examples: ["==WARNING== No kernels were profiled."]
