# These lines look like errors, or name a cause, but appear in healthy runs.

id: harmless
kind: harmless
signs:
  - any:
      - Ignore import error when loading
      - Cannot use FA version 2 is not supported
      - Failed to import Triton kernels
      - Failed to import from vllm._C
      - Unable to register cuDNN factory
      - Unable to register cuFFT factory
      - Unable to register cuBLAS factory
      - Failed to open libibverbs
      - Failed to establish connection to the metrics exporter agent
      - Failed to establish connection to the event metrics exporter agent
      - pip's dependency resolver does not currently take into account
      - cannot be preloaded * ignored
      - kex_exchange_identification Connection closed by remote host
      - destroy_process_group was not called before program exit
      - computation placer already registered
      - Failed to import pynvml
      - Failed to import from amdsmi
      - Error retrieving safetensors * retrying
      - Failed to export traces to
      - Failed to export metrics to
      - Failed to export span batch
      - encountered while exporting traces to
      - encountered while exporting span batch
      - External init callback must run in same thread # Kineto, in vLLM's HTTP process
      - Exception in ASGI application # uvicorn's banner; the exception below it is judged by itself
      - Profiling is not in progress
      - Profiling is already in progress
      - POST /start_profile HTTP
      - POST /stop_profile HTTP
      - ACPI Error
      - ACPI BIOS Error
      - Autotuner * Failed when profiling
      - Autotuner * Skipping tactic
  - name: with-traceback # The traceback below such a line is harmless too.
    any:
      - Exception ignored in
      - Exception ignored on calling
      - Error in extracting tool call from response
      - Error trying to handle streaming tool call
      - Exception in thread * _report_usage_worker
examples:
  - "Transient error StatusCode.UNAVAILABLE encountered while exporting traces to 127.0.0.1:4317, retrying in 1.00s.
    Error details: Connection refused"
  - "ERROR: External init callback must run in same thread as registerClient (1 != 2)"
  - "ERROR 03-02 09:00:00 [fa_utils.py:5] Cannot use FA version 2 is not supported due to the GPU"
  - |
    Exception ignored in: <function Pool.__del__ at 0x7f00>
    Traceback (most recent call last):
      File "/env/pool.py", line 9, in __del__
    AttributeError: 'NoneType' object has no attribute 'dumps'
  - |
    WARNING:loader:The fast reader failed, falling back to the plain one
    Traceback (most recent call last):
      File "/env/loader.py", line 9, in read
    ImportError: no fast reader
not_examples:
  - |
    WARNING:loader:The fast reader is missing, falling back to the plain one
    Traceback (most recent call last):
      File "/env/loader.py", line 9, in read
    KeyError: 'lm_head'

