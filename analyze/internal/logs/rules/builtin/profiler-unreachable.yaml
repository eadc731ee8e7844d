id: profiler-unreachable
summary: the profiler cannot connect to its RPC port
signs:
  - any: [error cannot connect to server]
    below: [mctool, mcRpcPort, rpc server port, mcToolsExt]
  - any: [grpc.FutureTimeoutError]
    below: [mctool, prpc_client]
  - any:
      - failed to connect to all addresses
      - StatusCode.UNAVAILABLE
      - Connection refused
      - WinError 10060
      - WinError 10061
    below: [mctool client port]
facts:
  - any: [mctool client port]
    pattern: 'port\W*(?P<port>\d+)'
    says: the profiler had learned the port, {port}
explains: [server-unreachable]
advice:
  all: >-
    This port is not SSH's, and it changes in each run, so a working login does not show that it is open. Try `nc -vz
    HOST PORT` from the profiler's machine during a run. Give the container --network host, and open the firewall.
    `kernelight attach --ssh` needs no such port.
examples:
  - |
    [info] mctool client port:41000
    [error] cannot connect to server:
not_examples:
  - "Error: cannot connect to server at db:5432"
