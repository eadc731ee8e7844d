id: kernel-image-missing
summary: the kernels were not built for this GPU's architecture
fatal: true
signs:
  - any:
      - no kernel image is available
      - cudaErrorNoKernelImageForDevice
      - CUDA_ERROR_NO_BINARY_FOR_GPU
      - hipErrorNoBinaryForGpu
      - Unable to find code object for all current devices
      - invalid device function
      - is not compatible with the current PyTorch installation
      - Unsupported gpu architecture
      - is not defined for option gpu-name
      - No compiled * for CUDA device capability
      - No compiled * for a compute capability less than
      - has no device code compatible with CUDA arch
      - engine plan file is generated on an incompatible device
      - TensileLibrary * for GPU arch
      - TllmGenFmhaRunner * Unsupported architecture
      - is only supported on sm * and above
      - FlashAttention only supports * GPUs or newer
      - requires GPUs with sm * or higher
      - No supported CUDA architectures found
      - Arch conditional MMA instruction used without targeting
      - not compiled for SM
      - not supported on .target
      - hipErrorInvalidDeviceFunction
      - cudaErrorInvalidDeviceFunction
      - PyTorch no longer supports this GPU
      - No compatible code objects found for
      - mcErrorNoKernelImageForDevice
      - mcErrorInvalidDeviceFunction
  - suggests: true
    any: [Could not load any common_ops library]
explains: [cuda-illegal-access, graph-memory-advice]
advice:
  all: >-
    Compare torch.cuda.get_device_capability() with torch.cuda.get_arch_list(). Install a build of the engine and of its
    kernel packages for this GPU, or build them with TORCH_CUDA_ARCH_LIST set to it. Memory settings will not help.
  sglang: sgl-kernel and flashinfer are built separately from the engine.
  trtllm: Build the engine on the kind of GPU that will run it.
  rocm: Set PYTORCH_ROCM_ARCH instead.
examples:
  - "RuntimeError: CUDA error: no kernel image is available for execution on the device"
  - "RuntimeError: HIP error: invalid device function"
  - "RuntimeError: FlashAttention only supports Ampere GPUs or newer."
