id: profiler-port-missing
summary: the profiler never learned its RPC port, because the port file is missing
signs:
  - says: the port file does not exist
    any: [mcRpcPort.ini * No such file or directory]
  - any: [cannot get rpc server port, cannot retrieve rpc server port]
cleared_by:
  - any: [mctool client port]
explains: [profiler-unreachable, server-unreachable]
advice:
  all: >-
    The profiled program writes mcRpcPort.ini when the MetaX tools library starts in it, so do not write it by hand.
    Check that mcProfiler itself starts the program, and looks for the file in the same container and the same user's
    home.
checks:
  all:
    - Whether the program ends, or is still loading, when the profiler stops retrying.
examples:
  - "[warning] cannot get rpc server port"
not_examples:
  - |
    [warning] cannot get rpc server port
    [info] mctool client port:41000
