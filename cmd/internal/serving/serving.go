// Package serving runs the integrated engine, with a copy of this program for each further rank.
package serving

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"github.com/kernelight/kernelight/cmd/internal/child"
	"github.com/kernelight/kernelight/engine"
)

// Options says what to serve, and where.
type Options struct {
	engine.Config
	Host, Socket string
	Port         uint16
	// Rank is above 0 in the copies.
	Rank uint8
}

// Run serves until ctx ends.
func Run(ctx context.Context, o Options) error {
	log.SetFlags(log.LstdFlags | log.Lmicroseconds) // some faults show only in their timing
	o.RailHost = o.Host
	if o.Rank > 0 {
		return engine.Follow(ctx, o.Config, int(o.Rank))
	}
	listener, err := o.listen(ctx)
	if err != nil {
		return err
	}
	defer listener.Close()
	return engine.Serve(ctx, o.Config, listener, func(rank int) *exec.Cmd {
		follower := child.Self(
			slices.Insert(
				slices.Clone(os.Args[1:]),
				slices.Index(os.Args[1:], "serve")+1,
				"--follower-rank",
				fmt.Sprint(rank),
			)...)
		follower.Stderr = os.Stderr
		return follower
	})
}

func (o Options) listen(ctx context.Context) (net.Listener, error) {
	if o.Socket == "" {
		return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(o.Host, strconv.Itoa(int(o.Port))))
	}
	if isAbandoned(ctx, o.Socket) {
		_ = os.Remove(o.Socket) // listening will say that it is still there
	}
	return new(net.ListenConfig).Listen(ctx, "unix", o.Socket)
}

// isAbandoned reports whether a path is a socket that a killed server left.
func isAbandoned(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
