id: gpu-hardware-fault
summary: a GPU or NPU has a hardware fault
fatal: true
ranked: true
signs:
  - any:
      - uncorrectable ECC error encountered
      - uncorrectable ECC error detected
      - cudaErrorECCUncorrectable
      - CUDA_ERROR_ECC_UNCORRECTABLE
      - uncorrectable double bit error
      - uncorrectable NVLink error
      - cudaErrorNvlinkUncorrectable
      - fallen off the bus
      - GPU is lost
      - NVML_ERROR_GPU_IS_LOST
      - GPU requires reset
      - Unable to determine the device handle for GPU
      - RmInitAdapter failed
      - amdgpu * uncorrectable hardware error
      - HW Exception by GPU node
      - multi-bit ECC error
      - HBM_MULTI_BIT_ECC_ERROR
      - ACL_ERROR_RT_DEVICE_MEM_ERROR
      - error code is 507053
      - error code is 507054
      - NV_ERR_RESET_REQUIRED
      - NV_ERR_GPU_IS_LOST
      - NVMLError_GpuIsLost
      - NVMLError_ResetRequired
      - GPU Reset Required
      - hipErrorECCNotCorrectable
      - CUDA_ERROR_NVLINK_UNCORRECTABLE
      - uncorrectable ECC error * GPU
      - Timeout * waiting for RPC from GPU * GSP
      - Timeout waiting for RPC from GSP
      - amdgpu * device lost from bus
      - NPU function error * UCE ERROR
      - Remapping Failure Occurred Yes
    unless: [no uncorrectable, 0 uncorrectable hardware, Required No]
  - says: this Xid is one of memory, NVLink, the bus or the GPU's firmware
    any: [NVRM Xid]
    pattern: '([)\]}]\W{0,2}|previous
      Xid )(48|61|62|64|74|79|94|95|119|120|123|136|140|143|149|155|156|158)\b|\b(14[4-8]|150), \w+ +Fatal'
    unless: [Nonfatal]
  - any: [SXid PCI * Fatal]
    unless: [Non-fatal]
  - suggests: true
    says: this Xid can come from hardware, the driver or a program
    any: [NVRM Xid]
    pattern: '([)\]}]\W{0,2}|previous Xid )(8|32|38|44|46|63|69|92|109|110|137|144|145|154)\b'
    unless: [Nonfatal]
  - suggests: true
    any: [Invalid access of peer GPU memory over nvlink or a hardware error]
explains: [cuda-illegal-access, gpu-oom, driver-mismatch, graph-memory-advice]
advice:
  all: >-
    No engine setting will help. Take the device out of service, keep the output of `dmesg -T` and `nvidia-smi -q`, then
    reset it or reboot. If it recurs, run `dcgmi diag -r 3` and have it replaced.
  ascend: See `npu-smi info -t health -i N` and `-t ecc`.
  rocm: See `rocm-smi --showrasinfo`.
examples:
  - "Mar  2 09:00:00 gpu7 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=41, GPU has fallen off the bus."
  - |
    RuntimeError: CUDA error: an illegal memory access was encountered
    [ 9001.5] NVRM: Xid (PCI:0000:3b:00): 48, pid=41, name=python3
not_examples:
  - "| GPU  Name   Persistence-M | Bus-Id   Disp.A | Volatile Uncorr. ECC |"
  - "[ 9001.5] NVRM: Xid (PCI:0000:3b:00): 45, pid=41, name=python3, Ch 00000008"
  - "NVRM: Xid (PCI:0000:3b:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 3"
