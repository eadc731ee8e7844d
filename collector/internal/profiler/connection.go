package profiler

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// dialFunc opens a connection, as net.Dialer.DialContext does.
type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// newSingleConnectionTransport returns a transport that keeps to one connection for as long as the server does.
func newSingleConnectionTransport(dial dialFunc) *http.Transport {
	return &http.Transport{
		MaxConnsPerHost:   1,
		ForceAttemptHTTP2: true, // DialContext would otherwise turn HTTP/2 off.
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &orderedConn{Conn: conn}, nil
		},
	}
}

// orderedConn holds back an answer until the write of its request has returned. net/http drops a connection if that
// write returns more than 50 ms after the answer. This happens on a busy host, where the write wakes the server and
// the writer then waits for a core.
type orderedConn struct {
	net.Conn
	writesUnderWay atomic.Int32
}

func (c *orderedConn) Write(data []byte) (int, error) {
	c.writesUnderWay.Add(1)
	defer c.writesUnderWay.Add(-1)
	return c.Conn.Write(data)
}

func (c *orderedConn) Read(into []byte) (int, error) {
	count, err := c.Conn.Read(into)
	// It polls, because a writer that had to wake this reader could lose its core again.
	for count > 0 && c.writesUnderWay.Load() > 0 {
		time.Sleep(time.Millisecond)
	}
	return count, err
}
