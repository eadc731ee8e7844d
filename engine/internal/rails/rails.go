// Package rails carries the KV cache from a prefill engine's ranks to a decode engine's,
// over several TCP connections that stand in for RDMA adapters.
//
// A request is a uint32 count followed by that many int32 values. The reply is the float32 values that it asks for.
// The server closes the connection if it cannot meet a request.
package rails

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"strconv"
	"time"
)

const (
	maxRequestWords = 1024
	transferTimeout = 5 * time.Second
)

// Listen opens one free port on the host for each rail, and answers requests there with read until ctx ends. It
// returns the ports.
func Listen(
	ctx context.Context,
	host string,
	counters *Counters,
	read func([]int32) ([]float32, error),
) (ports []int32, err error) {
	for rail := range counters.rails {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, "0"))
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		ports = append(ports, int32(listener.Addr().(*net.TCPAddr).Port))
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				go serveConnection(conn, rail, counters, read)
			}
		}()
	}
	return ports, nil
}

// serveConnection answers the requests on one connection until it closes or a request fails.
func serveConnection(conn net.Conn, rail int, counters *Counters, read func([]int32) ([]float32, error)) {
	defer conn.Close()
	for {
		var words uint32
		if binary.Read(conn, binary.LittleEndian, &words) != nil || words > maxRequestWords {
			return
		}
		request := make([]int32, words)
		if binary.Read(conn, binary.LittleEndian, request) != nil {
			return
		}
		values, err := read(request)
		if err != nil || binary.Write(conn, binary.LittleEndian, values) != nil {
			return
		}
		counters.add(rail, len(values), 1+len(request))
	}
}

// Client is one rank's connections to a prefill engine's ranks.
type Client struct {
	Host     string
	Counters *Counters
	conns    map[int32]net.Conn // They are keyed by port.
}

// Fetch sends a request to a port of the prefill engine, and fills values with the reply. It counts the traffic on
// the given rail.
func (c *Client) Fetch(port int32, rail int, request []int32, values []float32) (err error) {
	conn := c.conns[port]
	if conn == nil {
		conn, err = net.DialTimeout("tcp", net.JoinHostPort(c.Host, strconv.Itoa(int(port))), transferTimeout)
		if err != nil {
			return fmt.Errorf("rail %d: %w", rail, err)
		}
		if c.conns == nil {
			c.conns = map[int32]net.Conn{}
		}
		c.conns[port] = conn
	}
	_ = conn.SetDeadline(time.Now().Add(transferTimeout)) // This fails only on a closed connection.
	err = binary.Write(conn, binary.LittleEndian, append([]int32{int32(len(request))}, request...))
	if err == nil {
		err = binary.Read(conn, binary.LittleEndian, values)
	}
	if err != nil {
		delete(c.conns, port)
		_ = conn.Close()
		return fmt.Errorf("rail %d: %w", rail, err)
	}
	c.Counters.add(rail, 1+len(request), len(values))
	return nil
}
