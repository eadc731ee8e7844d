id: profiler-permission
summary: the profiler was denied the GPU's counters or CUPTI
signs:
  - says: it lacks the privilege
    any:
      - ERR_NVGPUCTRPERM
      - permission to access NVIDIA GPU Performance Counters
      - does not have permission to profile on the target device
      - CUPTI_ERROR_INSUFFICIENT_PRIVILEGES
      - CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES
      - Insufficient privileges for performance counter
      - gpu-metrics-device * Insufficient privilege
      - NVPA_STATUS_INSUFFICIENT_PRIVILEGE
      - CUPTI * insufficient privileges
      - GPU Metrics * Insufficient privilege
  - says: another profiler holds it
    any:
      - CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
      - Profiling failed because a driver resource was unavailable
      - CUPTI_ERROR_HARDWARE_BUSY
      - CUPTI * another subscriber
      - CUPTI * multiple subscribers
      - CUPTI_ERROR_OLD_PROFILER_API_INITIALIZED
      - NVPA_STATUS_RESOURCE_UNAVAILABLE
      - Already under profiling
  - says: it lacks the privilege
    any: [Permission denied, Operation not permitted, insufficient privilege]
    with: [performance counter, hardware counter, perf counter, GPU metrics, cupti]
    unless: [libcupti]
  - any: [cupti]
    pattern: '(?i)cupti\w*.*(error|status|code|CUPTI:)\W{1,3}(35|39)\b'
  - suggests: true
    any: [CUPTI initialization failed]
explains: [nothing-profiled]
advice:
  all: >-
    For counters, run as root with --cap-add SYS_ADMIN, or load the nvidia module with
    NVreg_RestrictProfilingToAdminUsers=0. CUPTI serves one tool at a time, so do not nest nsys, ncu and PyTorch's
    profiler, and run `dcgmi profile --pause` first.
examples:
  - "==ERROR== ERR_NVGPUCTRPERM"
  - "WARNING: cuptiSubscribe failed with error CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED (39)"
