id: driver-mismatch
summary: the driver does not match the CUDA runtime or libraries
fatal: true
signs:
  - any:
      - driver version is insufficient for CUDA runtime
      - cudaErrorInsufficientDriver
      - hipErrorInsufficientDriver
      - driver on your system is too old
      - unsupported display driver
      - CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
      - cudaErrorSystemDriverMismatch
      - forward compatibility was attempted on non supported
      - PTX was compiled with an unsupported toolchain
      - cudaErrorUnsupportedPtxVersion
      - API call is not supported in the installed CUDA driver
      - unsatisfied condition cuda
      - please update your driver to a newer version
      - NVRM API mismatch
      - Driver/library version mismatch
      - NVMLError_LibRmVersionMismatch
      - were compiled with different CUDA * versions
      - driver * does not match * firmware version
      - CUDA_ERROR_UNSUPPORTED_PTX_VERSION
      - CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE
      - cudaErrorCompatNotSupportedOnDevice
      - cudaErrorCallRequiresNewerDriver
      - Unsupported .version * current version is
      - detected CUDA version * mismatches the version that was used to compile
      - kernel version * does not match DSO version
      - fabric manager NVIDIA GPU driver interface version * don't match
      - CUDA initialization failure with error 35
      - Cuda failure 35
    unless: [cuInit 80]
  - firm: true # PyTorch only warns, and then finds no GPU.
    any:
      - CUDA initialization * driver on your system is too old
      - CUDA initialization * Error 803
      - CUDA initialization * Error 804
  - passing: true
    says: the container's start-up check found the driver too old
    any: [compatibility mode is UNAVAILABLE, cuInit 803, cuInit 804]
  - says: a library needs a newer driver or CUDA library than is loaded
    any: [undefined symbol]
    pattern: 'undefined symbol: (cu[A-Z]|cuda[A-Z]|__nvJitLink|nvml[A-Z]|cublas[A-Z])'
  - suggests: true
    says: the kernels were probably compiled for a newer driver
    any: [device kernel image is invalid]
  - suggests: true
    says: a library was built for another major version of CUDA
    any: [cannot open shared object file]
    pattern: 'lib(cudart|nvrtc|cublas(Lt)?)\.so\.\d+'
explains: [kernel-image-missing, profiler-permission, graph-memory-advice]
advice:
  all: >-
    Compare the CUDA version in nvidia-smi with torch.version.cuda, and then update the driver or install a build for
    the older CUDA. For error 803 or 804, take /usr/local/cuda/compat out of the image's library path. After a driver
    update, reboot.
examples:
  - "RuntimeError: CUDA error: CUDA driver version is insufficient for CUDA runtime version"
  - "Failed to initialize NVML: Driver/library version mismatch"
  - |
    UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 11040).
    RuntimeError: no device to run on
not_examples:
  - "NOTE: CUDA Forward Compatibility mode ENABLED."
  - |
    [[Forward compatibility was attempted on non supported HW (CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE) cuInit()=804]]
    INFO:     Application startup complete.
