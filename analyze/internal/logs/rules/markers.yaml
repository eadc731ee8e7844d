# Markers are lines that are not faults, but show what the programs were doing. Each section is a rules.Role.
# The code refers to some signs by name, so search for a name before you change it.

progress: # Work got done.
  - any: [HTTP/1.1 200, HTTP/1.0 200, HTTP/2 200, HTTP/2.0 200]
    with: [POST]
  - any:
      - Finished request
      - request finished
      - finished processing request * status 200
      - completed * status success
      - request succeeded
      - token to token time
      - Request end reqId
      - num_scheduled_requests
      - Active Request Count
      - Out of bounds values * OK
      - Avg bus bandwidth
      - done request POST * 200
      - Response mindie server method is POST * status code 200
      - text_generation_router * Success
    unless: [status error, status 500, status 503]

ready: # Start-up is over.
  - any:
      - Application startup complete
      - fired up and ready to roll
      - Daemon start success
      - engine ready address
      - Started HTTPService
      - Starting HTTP * service * address
      - worker is now healthy
      - Successfully reconnected
      - server is listening on
      - Processed prompts 100
      - Start endpoint success
      - Started GRPCInferenceService
      - text_generation_router server * Connected
  - name: answered # A client's wait for its server is over.
    any: [Initial test run completed, Warmup completed, workers are healthy, erver is ready, endpoint is ready]

stats:
  - any: [Avg generation, running-req, output_tokens_per_s]

request-arrived:
  - any: [Added request]

request-aborted: # The server learned that a client had left.
  - any:
      - Aborted request
      - Abort request
      - Aborting request
      - client disconnected
      - Request is disconnected from the client
      - Detected client disconnection
  - name: left # The client or a proxy reports that the client left.
    any:
      - POST * HTTP/1.1 499
      - client cancelled
      - client canceled
      - cancelled by client
      - client closed connection
      - client closed request
      - client prematurely closed connection
      - proxy error context canceled

shutdown: # Somebody stopped the program on purpose.
  - any:
      - KeyboardInterrupt
      - SIGTERM received
      - Received SIGTERM
      - Received SIGINT
      - Received signal 15
      - got signal 15
      - Gracefully exiting
      - Got Ctrl+C

chained-exception:
  - any: [During handling of the above exception, was the direct cause of the following]

traceback:
  - any: [Traceback most recent call last]

benchmark-totals:
  - {name: successful, any: [Successful requests, Succeed requests]}
  - {name: failed, any: [Failed requests]}

communicator:
  - any: [nranks * cudaDev]

client: # A client wrote the log, so its exceptions bring down no server.
  - any:
      - openai/_base_client
      - openai.API
      - aiohttp/client
      - aiohttp.client_exceptions
      - httpx/_client
      - httpx/_transports
      - requests/sessions
      - bench_serving
      - benchmark_serving
      - benchmarks/serve
      - request_func
      - Serving Benchmark Result

echo: # The server repeats users' text or its settings, which may hold any words.
  - any:
      - Received request * prompt
      - Request * details prompt
      - Receive obj
      - Finish obj
      - Generated response
      - Generated text
      - server_args ServerArgs
      - non-default args
      - args Namespace
      - Namespace backend
      - LLM engine * with config
      - role user content

retry: # The program means to go on.
  - any:
      - retrying
      - will retry
      - retry in
      - try again in
      - falling back
      - fall back to
      - fallback to
      - will fallback
      - skipping
      - ignoring
      - ignored error
      - not ready
      - still waiting
      - waiting for server
      - waiting for the server
      - waiting for worker

boilerplate: # These are no errors of their own, though a cause may share their line.
  - any:
      - Pyspy failed to dump
      - Address family not supported by protocol
      - check whether other errors have been reported earlier
      - see whether other errors have been reported earlier
      - Check the rank service processes with other errors
      - CUDA kernel errors might be asynchronously reported

possible-error: # A line with one of these may be an error, and is examined more closely.
  - any: [error, exception, fatal, failed, critical, TRT-LLM E]
  - name: crash # These are errors whatever the line's level.
    any:
      - Assertion failed
      - Check failed
      - panicked at
      - panic runtime error
      - terminate called after throwing
      - terminate called without
      - Execute type * Exception

programs: # Each name is a key of a rule's advice, and says is the name that a user sees.
  - name: vllm
    says: vLLM
    any:
      - vLLM API server
      - packages/vllm
      - vllm serve
      - vllm.v1
      - vllm.engine
      - vllm/engine
      - vllm/v1
      - VllmWorker
      - EngineCore
      - Worker_TP
      - loggers.py
      - async_llm_engine
      - multiproc_executor
      - gpu_model_runner
      - serving_chat.py
      - serving_completion.py
      - backend vllm
      - gpu_memory_utilization
  - name: sglang
    says: SGLang
    any:
      - sglang
      - ServerArgs
      - gen throughput
      - new-seq
      - Scheduler hit an exception
      - TokenizerManager
      - mem-fraction-static
      - bootstrap_room
  - name: trtllm
    says: TensorRT-LLM
    any: [TensorRT-LLM, TRT-LLM, trtllm-serve]
  - name: mindie
    says: MindIE
    any: [mindie, batchscheduler, Engine callback timeout, llm_daemon, atb_llm, maxInputTokenLen]
  - name: dynamo
    says: Dynamo
    any: [dynamo_llm, dynamo_runtime, dynamo.frontend]
  - name: kernelight
    says: Kernelight's engine
    any:
      - engine ready address
      - within the e2eTimeout of
      - abandoned false
      - abandoned true
      - output_tokens_per_s
      - and max_tokens of
  - name: llamacpp
    says: llama.cpp
    any: [llama_model_load, update_slots, llama-server, exceeds the available context size]
  - name: nccl
    says: NCCL
    any: [NCCL INFO, NCCL WARN, NCCL error, ProcessGroupNCCL, WorkNCCL]
  - name: ascend
    says: Ascend
    any:
      - torch_npu
      - vllm_ascend
      - ERROR HCCL
      - WorkHCCL
      - HCCL function
      - NPU out of memory
      - NPU function error
      - EZ9999
      - ProcessGroupHCCL
      - Get_Socket
  - name: rocm
    says: ROCm
    any: [HIP error, HIP out of memory, amdgpu, by GPU node, hipError]
  - name: mooncake
    says: Mooncake
    any: [mooncake, worker_pool.cpp, transfer_engine]
  - name: kernel
    says: the kernel
    any: [NVRM Xid, oom-killer, Killed process * total-vm]
