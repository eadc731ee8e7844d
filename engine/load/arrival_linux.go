package load

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// maxArrivalAge is the oldest kernel timestamp that is believed. An older one means that the wall clock was set.
const maxArrivalAge = time.Second

// timestampedConn is a TCP connection that asks the kernel when its data arrived. With a thousand streams,
// a goroutine's turn to read can come milliseconds later, and that delay would count as the server's latency.
type timestampedConn struct {
	*net.TCPConn
	raw syscall.RawConn
	// arrivalNS is when the data of the last read arrived, on the wall clock, or 0 if that is unknown.
	arrivalNS atomic.Int64

	// receive is the method recvmsg. It is kept here with its arguments and results, so that a read allocates nothing.
	receive func(fd uintptr) bool
	header  syscall.Msghdr
	vector  syscall.Iovec
	control struct {
		syscall.Cmsghdr
		syscall.Timespec
	}
	size uintptr
	err  syscall.Errno
}

// withArrivalTimes wraps a TCP connection so that arrivalTime works on it. It returns any other connection unchanged.
func withArrivalTimes(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	// If this fails, the kernel gives no timestamps, and the time of reading is used.
	_ = raw.Control(func(fd uintptr) {
		_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_TIMESTAMPNS, 1)
	})
	c := &timestampedConn{TCPConn: tcp, raw: raw}
	c.receive = c.recvmsg
	return c
}

// recvmsg reads data and its timestamp from the socket. It reports false if there is nothing to read yet.
func (c *timestampedConn) recvmsg(fd uintptr) bool {
	c.header = syscall.Msghdr{Iov: &c.vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&c.control))}
	c.header.SetControllen(int(unsafe.Sizeof(c.control)))
	// The socket never blocks, so the scheduler need not be told of this call.
	c.size, _, c.err = syscall.RawSyscall(syscall.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&c.header)), 0)
	return c.err != syscall.EAGAIN
}

// Read reads from the connection, and notes when the data arrived.
func (c *timestampedConn) Read(into []byte) (int, error) {
	if len(into) == 0 {
		return 0, nil
	}
	c.vector.Base = &into[0]
	c.vector.SetLen(len(into))
	if err := c.raw.Read(c.receive); err != nil {
		return 0, err
	}
	switch {
	case c.err != 0:
		return 0, os.NewSyscallError("read", c.err)
	case c.size == 0:
		return 0, io.EOF
	case c.header.Controllen > 0 && c.control.Type == syscall.SCM_TIMESTAMPNS:
		c.arrivalNS.Store(c.control.Nano())
	default:
		c.arrivalNS.Store(0)
	}
	return int(c.size), nil
}

// arrivalTime returns when the data that was last read from a connection arrived. If that is unknown, it returns now.
func arrivalTime(conn net.Conn) time.Time {
	now := time.Now()
	if c, ok := conn.(*timestampedConn); ok {
		// Only the age is taken from the wall clock, so the result keeps now's monotonic reading.
		if age := time.Duration(now.UnixNano() - c.arrivalNS.Load()); age > 0 && age < maxArrivalAge {
			return now.Add(-age)
		}
	}
	return now
}
