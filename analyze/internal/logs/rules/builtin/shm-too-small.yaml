id: shm-too-small
summary: /dev/shm is too small, or full
fatal: true
signs:
  - any:
      - insufficient shared memory shm
      - out of shared memory
      - unable to write to file /torch_
      - unable to allocate shared memory shm
      - failed to extend /dev/shm
      - posix_fallocate failed No space left
      - Unable to initialize shared memory key
      - Failed to increase the shared memory pool size
      - exceeds /dev/shm size
      - Insufficient space in /dev/shm
      - Not enough * space in /dev/shm
      - shared memory * is not enough
      - Insufficient available shared memory
      - /dev/shm * not enough space
      - not enough space * /dev/shm
      - insufficient * /dev/shm
      - /dev/shm is too small
      - /dev/shm is full
      - /dev/shm 空间不足
      - 共享内存不足
    unless: [out of resource, kernel]
  - any: [No space left on device, 设备上没有空间]
    with: [/dev/shm, shared memory, shm_open, shmem, psm_]
  - any: [No space left on device]
    below: [shared_memory.py, shm_broadcast.py, multiprocessing/synchronize.py, _share_fd_cpu_, _share_filename_cpu_]
  - any: [Error while creating shared memory segment]
    unless: [Too many open files, Permission denied, No such file, Read-only]
  - suggests: true
    says: a bus error is what a process gets when it writes past the end of /dev/shm
    any: [Bus error, SIGBUS]
    pattern: 'Bus error|SIGBUS'
    unless: [PCIe]
advice:
  all: >-
    Docker gives 64 MB. Pass --shm-size 16g or --ipc=host; in Kubernetes, mount an emptyDir with medium Memory on
    /dev/shm. `df -h /dev/shm` shows whether dead runs have left files there.
examples:
  - "gpu7:41:41 [0] misc/shmutils.cc:70 NCCL WARN Error: failed to extend /dev/shm/nccl-x to 9000000 bytes"
  - "RuntimeError: unable to write to file </torch_12_34>: No space left on device (28)"
not_examples:
  - "OSError: [Errno 28] No space left on device: '/data/out.json'"
  - "OutOfResources: out of resource: shared memory, Required: 200000, Hardware limit: 101376."
