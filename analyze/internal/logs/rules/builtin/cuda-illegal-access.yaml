id: cuda-illegal-access
summary: a kernel made an illegal memory access
fatal: true
ranked: true
signs:
  - any:
      - illegal memory access
      - cudaErrorIllegalAddress
      - CUDA_ERROR_ILLEGAL_ADDRESS
      - hipErrorIllegalAddress
      - CUDA error misaligned address
      - cudaErrorMisalignedAddress
      - Warp Illegal Address
      - Warp Out-of-range Address
      - Invalid __global__ read
      - Invalid __global__ write
      - Memory access fault by GPU node
      - HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION
      - HSA_STATUS_ERROR_MEMORY_FAULT
      - DDR address of the MTE instruction is out of range
      - address for the MTE instruction * out of bounds
      - MTE accesses an invalid GM address
      - Warp Misaligned Address
      - cudaErrorInvalidAddressSpace
      - Invalid __shared__ read
      - Invalid __shared__ write
      - VM_L2_PROTECTION_FAULT_STATUS
      - amdgpu * page fault * vmid
      - address of the MTE instruction is out of range
      - mcErrorIllegalAddress
      - Xnack Error * ATU Fault
    not_after:
      - to avoid
      - to prevent
      - may cause
      - might cause
      - can cause
      - will cause
      - may lead
      - can lead
      - may result
      - workaround
  - says: the driver reports a fault of the program's own, not of the hardware
    any: [NVRM Xid]
    pattern: '[)\]}]\W{0,2}(13|31)\b'
  - suggests: true
    any: [unspecified launch failure]
explains: [graph-memory-advice]
advice:
  all: >-
    It is a bug in a kernel or its inputs, and the traceback shows only where it was noticed. Run again with
    CUDA_LAUNCH_BLOCKING=1 and without graphs to find the kernel, then change that backend or version. If it is always
    the same GPU, look for an Xid in dmesg.
  vllm: --enforce-eager turns graphs off. Also try without speculative decoding, or with another attention backend.
  sglang: >-
    --disable-cuda-graph turns graphs off. Also try without speculative decoding, or with another --attention-backend.
  ascend: Set ASCEND_LAUNCH_BLOCKING=1.
  rocm: Set AMD_SERIALIZE_KERNEL=3.
examples:
  - "torch.AcceleratorError: CUDA error: an illegal memory access was encountered"
  - "Memory access fault by GPU node-3 (Agent handle: 0x1) on address 0x2."
  - "[ 9001.5] NVRM: Xid (PCI:0000:3b:00): 31, pid=41, name=python3, MMU Fault"
  - "{\"error\": \"CUDA error: an illegal memory access was encountered\\nCUDA kernel errors might be asynchronously
    reported at some other API call\"}"
