package wire

import (
	"cmp"
	"net"

	"golang.org/x/sys/unix"
)

// ErrUnsupported is nil on Linux, where workers can be found and attached to.
var ErrUnsupported error

// Peer asks the kernel who is at the other end of a socket. The pid is as this
// process sees it, and 0 if the peer is outside its pid namespace.
func Peer(conn *net.UnixConn) (pid, uid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, 0, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := cmp.Or(controlErr, err); err != nil {
		return 0, 0, err
	}
	return int(peer.Pid), int(peer.Uid), nil
}
