// Package serving runs the integrated engine, and starts a copy of this program for each rank after the first.
package serving

import (
	"context"
	"errors"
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

// RankFlag is the hidden flag of `kernelight serve` that tells a copy which rank to run.
const RankFlag = "follower-rank"

// Options says what to serve, and where.
type Options struct {
	engine.Config
	Host, Socket string
	Port         uint16
	// Rank is 0 in the process that the user started, and higher in its copies.
	Rank uint8
}

// Run serves until ctx ends.
func Run(ctx context.Context, o Options) error {
	log.SetFlags(log.LstdFlags | log.Lmicroseconds) // Some faults show only in the timing of log lines.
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
		// The flag goes right after the command's name, where a later "--" cannot turn it into an argument.
		args := slices.Clone(os.Args[1:])
		args = slices.Insert(args, slices.Index(args, "serve")+1, "--"+RankFlag, strconv.Itoa(rank))
		follower := child.Self(args...)
		follower.Stderr = os.Stderr
		return follower
	})
}

// listen opens the Unix socket if one was named, and otherwise the TCP port.
func (o Options) listen(ctx context.Context) (net.Listener, error) {
	if o.Socket == "" {
		return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(o.Host, strconv.Itoa(int(o.Port))))
	}
	if isStaleSocket(ctx, o.Socket) {
		_ = os.Remove(o.Socket) // If this fails, Listen reports that the path is in use.
	}
	return new(net.ListenConfig).Listen(ctx, "unix", o.Socket)
}

// isStaleSocket reports whether a path is a socket that a killed server left.
func isStaleSocket(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
