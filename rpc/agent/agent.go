// Package agent runs beside the workers, and serves their events over Arrow Flight to package rpc or to any other
// Flight client. It also holds the two small jobs for which rpc.Connect runs the kernelight program: printing
// its own hash, and relaying ssh's password prompts.
//
// Only the kernelight command uses this package. It is not a stable API.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	_ "github.com/kernelight/kernelight/rpc/internal/compress" // It registers the encoding that remote clients ask for.
	"github.com/kernelight/kernelight/rpc/internal/deliver"
	"github.com/kernelight/kernelight/rpc/internal/pipe"
	"github.com/kernelight/kernelight/rpc/internal/prompt"
	"github.com/kernelight/kernelight/rpc/internal/wire"
)

// Serve serves one client over a pair of streams, until that client hangs up or ctx ends.
// It then ends its captures, and returns.
func Serve(ctx context.Context, in io.ReadCloser, out io.WriteCloser) error {
	return new(server).serve(ctx, pipe.New(in, out).Listener())
}

// ServeRemote is Serve for an agent that rpc.Connect has copied to a remote target. It first prints the marker
// that Connect waits for. A network link can die without closing, so it also gives up on a client that stops
// answering pings.
func ServeRemote(ctx context.Context, in io.ReadCloser, out io.WriteCloser, marker string) error {
	if _, err := fmt.Fprintln(out, marker); err != nil {
		return err
	}
	pings := keepalive.ServerParameters{Time: wire.SilenceLimit / 3, Timeout: wire.SilenceLimit}
	s := &server{isRemote: true}
	return s.serve(ctx, pipe.New(in, out).Listener(),
		grpc.MaxRecvMsgSize(wire.MaxMessageSize), grpc.KeepaliveParams(pings))
}

// ServeSocket serves any number of Flight clients on a Unix socket that only this user can open.
// It calls ready once the socket exists.
func ServeSocket(ctx context.Context, path string, ready func()) error {
	listener, err := listenPrivately(ctx, path)
	if err != nil {
		return err
	}
	defer listener.Close()
	ready()
	return new(server).serve(ctx, listener)
}

// serve answers Flight calls until the listener closes or ctx ends, and then lets the captures clean up.
func (s *server) serve(ctx context.Context, listener net.Listener, options ...grpc.ServerOption) error {
	ctx, cancel := context.WithCancel(ctx)
	s.lifetime = ctx
	grpcServer := grpc.NewServer(options...)
	flight.RegisterFlightServiceServer(grpcServer, s)
	failed := make(chan error, 1)
	go func() { failed <- grpcServer.Serve(listener) }()

	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	cancel()
	go grpcServer.Stop() // Stop can block on a read of standard input, which nothing interrupts.
	s.waitForCaptures()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// RelayPrompt must be the first call in the program that rpc.ConnectOptions names, because ssh runs that program to
// ask for a password. It takes the program's arguments. If it reports true, it has relayed the question and printed
// the answer, and the program must exit.
func RelayPrompt(arguments []string) (bool, error) { return prompt.Relay(arguments) }

// OwnHash returns this program's SHA-256 in hexadecimal, for a target that has no tool to compute it with.
func OwnHash() (string, error) {
	hash, _, err := deliver.HashFile("/proc/self/exe")
	return hash, err
}
