// Package pipe lets gRPC run over a process's standard input and output.
package pipe

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// Conn is a net.Conn made of two streams. It has no deadlines.
type Conn struct {
	io.ReadCloser
	out    io.WriteCloser
	closed chan struct{}
	close  func() error
}

// New returns a connection that reads from in and writes to out.
func New(in io.ReadCloser, out io.WriteCloser) *Conn {
	c := &Conn{ReadCloser: in, out: out, closed: make(chan struct{})}
	c.close = sync.OnceValue(func() error {
		defer close(c.closed)
		return errors.Join(out.Close(), in.Close())
	})
	return c
}

func (c *Conn) Write(data []byte) (int, error) { return c.out.Write(data) }

// Close closes both streams.
func (c *Conn) Close() error { return c.close() }

// LocalAddr returns a placeholder, since a pipe has no address.
func (*Conn) LocalAddr() net.Addr { return address{} }

// RemoteAddr returns a placeholder, since a pipe has no address.
func (*Conn) RemoteAddr() net.Addr { return address{} }

// SetDeadline does nothing.
func (*Conn) SetDeadline(time.Time) error { return nil }

// SetReadDeadline does nothing.
func (*Conn) SetReadDeadline(time.Time) error { return nil }

// SetWriteDeadline does nothing.
func (*Conn) SetWriteDeadline(time.Time) error { return nil }

type address struct{}

func (address) Network() string { return "pipe" }
func (address) String() string  { return "stdio" }

// Listener returns a listener that accepts this one connection, and fails once that has closed. A gRPC server needs
// one.
func (c *Conn) Listener() net.Listener { return &singleConnListener{Conn: c} }

// singleConnListener is the net.Listener that Conn.Listener returns.
type singleConnListener struct {
	*Conn
	accepted bool
}

// Accept returns the connection the first time. Later calls wait until it closes, and then fail.
func (l *singleConnListener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.Conn, nil
	}
	<-l.closed
	return nil, net.ErrClosed
}

func (*singleConnListener) Addr() net.Addr { return address{} }
