package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/rpc"
)

func agentCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "agent",
		Short: "Serve Arrow Flight on standard input and output; ps and attach start it",
		Args:  cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if console.IsTerminal(os.Stdout) {
				return errors.New("the agent speaks a binary protocol, not to a terminal; `kernelight attach` starts it for you")
			}
			return nil
		},
		RunE: work(func(ctx context.Context, _ []string) error {
			outliveReaders() // an engine's profiler must be stopped even if the client is killed
			return rpc.Serve(ctx, os.Stdin, os.Stdout)
		}),
	}
}
