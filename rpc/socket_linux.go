package rpc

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

func listenPrivately(ctx context.Context, path string) (net.Listener, error) {
	const longestPath = len(syscall.RawSockaddrUnix{}.Path) - 1
	switch info, err := os.Lstat(path); {
	case strings.HasPrefix(path, "@"):
		return nil, errors.New("anyone could open an abstract socket; name a file")
	case len(path) > longestPath:
		return nil, fmt.Errorf("a socket's path may have at most %d bytes", longestPath)
	case err != nil:
	case info.Mode().Type() != fs.ModeSocket:
		return nil, fmt.Errorf("%s exists, and is no socket", path)
	default:
		if err := removeIfStale(ctx, path); err != nil {
			return nil, err
		}
	}
	// The file takes the socket's mode as it is made, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) })
		return cmp.Or(controlErr, err)
	}}
	return config.Listen(ctx, "unix", path)
}

func removeIfStale(ctx context.Context, path string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	case err != nil:
		return err
	}
	_ = conn.Close()
	return fmt.Errorf("another program is listening on %s", path)
}
