id: fd-limit
summary: a process ran out of file descriptors
signs:
  - any:
      - Too many open files
      - os error 24
      - No file descriptors available
      - received 0 items of ancdata
      - 打开的文件过多
      - file-max limit * reached
    not_after:
      - can cause
      - may cause
      - to avoid
      - failed to automatically increase
      - can lead to
      - may lead to
      - might cause
      - may result in
      - if you see
  - any: [EMFILE]
    pattern: '\bEMFILE\b'
explains:
  [server-unreachable, keepalive-race, e2e-timeout, collective-network, collective-timeout, kv-transfer-failed,
   watchdog-hang, shm-too-small, model-not-found, requests-failed, unreadable-reply, health-check-failed, engine-died,
   peer-lost, collective-aborted, dataset-advice]
advice:
  all: >-
    Each open request takes a descriptor, and two in a proxy. Raise the limit of the process that wrote the line
    (`ulimit -n 65535`, docker --ulimit nofile=65535:65535, systemd's LimitNOFILE), or lower the concurrency. If
    /proc/PID/fd grows under a steady load, it leaks.
examples:
  - "OSError: [Errno 24] Too many open files"
not_examples:
  - "WARNING Found ulimit of 1024. This can cause fd limit errors like `OSError: [Errno 24] Too many open files`."
  - "INFO reading the system file list"
