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

// timestampedConn asks the kernel when its data came. With a thousand streams, our
// turn to read can come milliseconds later, which would pass for the server's time.
type timestampedConn struct {
	*net.TCPConn
	raw     syscall.RawConn
	arrived atomic.Int64 // of the last read, on the wall clock; 0 if unknown

	receive func(fd uintptr) bool // kept, with its arguments and results, so that a read allocates nothing
	header  syscall.Msghdr
	vector  syscall.Iovec
	control struct {
		syscall.Cmsghdr
		syscall.Timespec
	}
	size uintptr
	err  syscall.Errno
}

func withArrivalTimes(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	// If this fails, no times come, and the time of reading stands in.
	_ = raw.Control(
		func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_TIMESTAMPNS, 1) },
	)
	c := &timestampedConn{TCPConn: tcp, raw: raw}
	c.receive = func(fd uintptr) bool {
		c.header = syscall.Msghdr{Iov: &c.vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&c.control))}
		c.header.SetControllen(int(unsafe.Sizeof(c.control)))
		c.size, _, c.err = syscall.RawSyscall(
			syscall.SYS_RECVMSG,
			fd,
			uintptr(unsafe.Pointer(&c.header)),
			0,
		) // it never blocks
		return c.err != syscall.EAGAIN
	}
	return c
}

func (c *timestampedConn) Read(into []byte) (int, error) {
	if len(into) == 0 {
		return 0, nil
	}
	c.vector.Base = &into[0]
	c.vector.SetLen(len(into))
	switch err := c.raw.Read(c.receive); {
	case err != nil:
		return 0, err
	case c.err != 0:
		return 0, os.NewSyscallError("read", c.err)
	case c.size == 0:
		return 0, io.EOF
	case c.header.Controllen > 0 && c.control.Type == syscall.SCM_TIMESTAMPNS:
		c.arrived.Store(c.control.Nano())
	default:
		c.arrived.Store(0)
	}
	return int(c.size), nil
}

// arrivalTime returns when the data that was last read from a connection came, or else now.
func arrivalTime(conn net.Conn) time.Time {
	now := time.Now()
	if c, ok := conn.(*timestampedConn); ok {
		// Only the age is taken from the wall clock, which may be set.
		if age := time.Duration(now.UnixNano() - c.arrived.Load()); age > 0 && age < time.Second {
			return now.Add(-age)
		}
	}
	return now
}
