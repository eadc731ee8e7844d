package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/child"
	"github.com/kernelight/kernelight/engine"
)

type serveFlags struct {
	engine.Config
	host, socket string
	port         uint16
	rank         uint8
}

func serveCommand() *cobra.Command {
	var flags serveFlags
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the integrated engine",
		Long: `Run a small transformer with random weights on the CPU, one process a rank, behind
an OpenAI-style /v1/completions. It is ready when /health answers 200.`,
		Example: `  kernelight serve --tp 2 --port 8000
  curl localhost:8000/v1/completions -d '{"prompt": "Hello", "max_tokens": 200, "stream": true}'`,
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return flags.Validate() },
		RunE:    work(func(ctx context.Context, _ []string) error { return flags.serve(ctx) }),
	}
	set := command.Flags()
	set.IntVar(&flags.TensorParallel, "tp", 1, "tensor-parallel ranks: 1, 2, 3, 4, 6 or 8")
	set.Uint64Var(&flags.Seed, "seed", 0, "the seed of the weights")
	set.StringVar(&flags.host, "host", "127.0.0.1", "the address to listen on")
	set.Uint16Var(&flags.port, "port", 8000, "the port to listen on; 0 picks a free one")
	set.StringVar(&flags.socket, "socket", "", "listen on this Unix socket instead (@NAME for an abstract one)")
	set.Uint8Var(&flags.rank, "follower-rank", 0, "")
	set.Lookup("follower-rank").Hidden = true
	return command
}

func (f *serveFlags) serve(ctx context.Context) error {
	if f.rank > 0 {
		return engine.Follow(ctx, f.Config, int(f.rank))
	}
	network, address := "tcp", net.JoinHostPort(f.host, strconv.Itoa(int(f.port)))
	if f.socket != "" {
		network, address = "unix", f.socket
	}
	listener, err := new(net.ListenConfig).Listen(ctx, network, address)
	if err != nil {
		return err
	}
	defer listener.Close()
	return engine.Serve(ctx, f.Config, listener, func(rank int) *exec.Cmd {
		follower := child.Self("serve", "--tp", fmt.Sprint(f.TensorParallel), "--seed", fmt.Sprint(f.Seed), "--follower-rank", fmt.Sprint(rank))
		follower.Stderr = os.Stderr
		return follower
	})
}
