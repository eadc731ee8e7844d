id: keepalive-race
summary: the client reused a connection just as the healthy server closed it for being idle
secondary: true
needs: server-stayed-up
signs:
  - says: the connection closed before any reply
    any:
      - ServerDisconnectedError
      - Server disconnected without sending a response
      - Remote end closed connection without response
      - connection closed before message completed
      - hyper Error IncompleteMessage
      - server closed idle connection
      - upstream prematurely closed connection while reading response header
      - Connection reset by peer while reading response header
      - disconnect/reset before headers * connection termination
      - NoHttpResponseException
      - socket hang up
      - other side closed * UND_ERR_SOCKET
      - failed transport failed
      - reused_connection true
      - Can not write request body
      - Connection closed before headers received
      - server closed connection before returning the first response byte
      - upstream_reset_before_response_started connection_termination
      - Connection prematurely closed BEFORE response
      - HTTP/1.1 header parser received no bytes
      - Empty reply from server
      - unexpected end of stream on http
    unless: [huggingface, timeout no whole answer]
  - says: the connection was reset
    any: [Connection reset by peer, ECONNRESET, httpx.ReadError, httpx.WriteError, httpcore.ReadError, Broken pipe]
    with:
      - ClientOSError
      - Connection aborted
      - error sending request
      - httpx
      - httpcore
      - Post http
      - ECONNRESET
      - ClientConnectionResetError
      - proxy error
      - read tcp
      - write tcp
      - reused
      - idle
    unless: [huggingface, ClientPayloadError, ChunkedEncodingError, Connection broken, reused_connection false]
  - says: the connection closed before any reply
    any: [Post http * EOF, proxy error EOF]
    pattern: '(Post \\?"http[^"]+"|proxy error): EOF'
facts:
  - any: [engine ready address]
    pattern: 'keep_alive=(?P<idle>\S+)'
    says: the server closes a connection that has been idle for {idle}
explains: [requests-failed, unreadable-reply]
advice:
  all: >-
    Make the client or proxy drop idle connections sooner than the server does (aiohttp's keepalive_timeout, httpx's
    keepalive_expiry, Go's IdleConnTimeout, reqwest's pool_idle_timeout), or let it retry once when no reply has begun.
  vllm: The server closes them after 5 s, unless VLLM_HTTP_TIMEOUT_KEEP_ALIVE is raised.
  sglang: The server closes them after 5 s, unless SGLANG_TIMEOUT_KEEP_ALIVE is raised.
  kernelight: The server's idle timeout is serve's --keep-alive.
examples:
  - |
    2026-03-02 09:00:00,100 INFO HTTP Request: POST http://llm/v1/completions "HTTP/1.1 200 OK"
    2026-03-02 09:00:05,101 ERROR httpx.RemoteProtocolError: Server disconnected without sending a response.
    2026-03-02 09:00:05,900 INFO HTTP Request: POST http://llm/v1/completions "HTTP/1.1 200 OK"
  - '2026/03/02 09:00:00 ERROR request failed error="connection: EOF" elapsed=700µs reused_connection=true'
  - "2026/03/02 09:00:05 http: proxy error: http: server closed idle connection"
not_examples:
  - "httpx.RemoteProtocolError: Server disconnected without sending a response."
  - |
    2026-03-02 09:00:05,101 ERROR Server disconnected without sending a response, elapsed=60.0s
    2026-03-02 09:00:05,900 INFO HTTP Request: POST http://llm/v1/completions "HTTP/1.1 200 OK"
