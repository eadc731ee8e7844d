package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
)

// listenPrivately listens on a Unix socket of mode 600. It replaces a stale socket, but no other file.
func listenPrivately(ctx context.Context, path string) (net.Listener, error) {
	const maxPathLength = len(syscall.RawSockaddrUnix{}.Path) - 1
	if strings.HasPrefix(path, "@") {
		return nil, errors.New("anyone could open an abstract socket; give the path of a file")
	}
	if len(path) > maxPathLength {
		return nil, fmt.Errorf("a socket's path may have at most %d bytes; choose a shorter one", maxPathLength)
	}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%s exists, and is not a socket; choose another path", path)
		}
		if err := removeStaleSocket(ctx, path); err != nil {
			return nil, err
		}
	}
	// The file takes the socket's mode when it is created, so it is never open to other users.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var chmodErr error
		controlErr := raw.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
		return cmp.Or(controlErr, chmodErr)
	}}
	return config.Listen(ctx, "unix", path)
}

// removeStaleSocket removes a socket that nothing listens on. It fails if a program still does.
func removeStaleSocket(ctx context.Context, path string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	case err != nil:
		return err
	}
	_ = conn.Close()
	return fmt.Errorf("another program is listening on %s; stop it, or choose another path", path)
}
