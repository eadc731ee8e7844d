//go:build !linux

package wire

import (
	"errors"
	"net"
)

// ErrUnsupported says that workers cannot be found or attached to on this platform.
var ErrUnsupported = errors.New("workers can be recorded only on Linux")

// Peer fails: it needs Linux.
func Peer(*net.UnixConn) (pid, uid int, err error) { return 0, 0, ErrUnsupported }
