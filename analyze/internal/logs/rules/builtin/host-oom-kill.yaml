id: host-oom-kill
summary: a process was killed for lack of host or container memory
fatal: true
signs:
  - any:
      - invoked oom-killer
      - Out of memory Kill process
      - Out of memory Killed process
      - Memory cgroup out of memory
      - oom-kill constraint
      - oom_kill event
      - OOMKilled
      - killed by the OOM killer
      - Failed with result oom-kill
      - systemd-oomd killed
      - killed due to the node running low on memory
      - killed due to memory pressure
      - ray.exceptions.OutOfMemoryError
      - RayOutOfMemoryError
      - The node was low on resource memory
      - Exceeded job memory limit
      - srun error * Out Of Memory
      - exceeds the memory usage threshold * Ray killed
      - oom_reaper reaped process
      - earlyoom * sending SIG
      - TERM_MEMLIMIT
    unless: [OOMKilled false, Detected 0 oom, potential root causes]
  - suggests: true
    says: a parent saw its child end by SIGKILL, which is how the kernel frees memory
    any: [exit code, exitcode, exited with code, return code, returncode, SIGKILL, signal 9 Killed]
    pattern: '(?i)(exit ?code|with code|return ?code)\W{0,4}-9\b|signal: 9,
      SIGKILL|died with <Signals.SIGKILL|Signal 9 \(SIGKILL\) received by PID|exited on signal 9'
  - suggests: true
    says: an allocation of host memory failed
    any: [DefaultCPUAllocator can't allocate memory, DefaultCPUAllocator not enough memory,
      unable to mmap * Cannot allocate memory]
facts:
  - any: [Killed process]
    pattern: 'process (?P<pid>\d+) \((?P<name>[^)]+)\)'
    says: the kernel killed {name}, pid {pid}
  - any: [CONSTRAINT_MEMCG]
    says: the limit was a container's or a job's, not the host's
advice:
  all: >-
    This is host memory, so device settings will not help. Raise the limit (docker --memory, the pod's limits.memory,
    Slurm's --mem), which also counts /dev/shm and pinned memory. `dmesg -T` on the host names the victim.
  vllm: Lower --cpu-offload-gb or --mm-processor-cache-gb, and MAX_JOBS if kernels compile at start-up.
  sglang: Each rank takes its own --hicache-size or --hicache-ratio.
  mindie: Lower cpuMemSize in config.json.
examples:
  - "[ 9001.5] Out of memory: Killed process 4100 (python3) total-vm:99000000kB"
  - "slurmstepd: error: Detected 1 oom_kill event in StepId=12.0."
  - "      Reason:       OOMKilled"
  - "  exitcode  : -9 (pid: 4100)"
not_examples:
  - '"OOMKilled": false,'
  - "Killed"
