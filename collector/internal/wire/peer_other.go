//go:build !linux

package wire

import (
	"errors"
	"net"
)

// ErrUnsupported is nil where workers can be found and attached to.
var ErrUnsupported = errors.New("workers can be recorded only on Linux")

// Peer fails: it needs Linux.
func Peer(*net.UnixConn) (pid, uid int, err error) { return 0, 0, ErrUnsupported }
