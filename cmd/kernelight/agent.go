package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/rpc/agent"
)

// tcpAddress matches a port, HOST:PORT or a URL, which --listen refuses.
var tcpAddress = regexp.MustCompile(`^([^/]*:)?\d+$|://`)

// agentCommand returns `kernelight agent`, which serves workers' events to a client.
func agentCommand(out *console.Console) *cobra.Command {
	var socket, marker string
	var printHash bool
	command := &cobra.Command{
		Use:   "agent",
		Short: "Serve workers' events over Arrow Flight; ps and attach start it",
		Long: `Serve Arrow Flight on standard input and output, as the remote end of ps and attach.
With --listen, serve other Flight clients on a Unix socket that only this user can open.`,
		Example: `  kernelight agent --listen /run/user/1000/kernelight.sock`,
		Args:    noArguments(""),
		PreRunE: func(*cobra.Command, []string) error {
			// An agent that was given --sent may well have a terminal, since srun gives it a raw one.
			startedByHand := socket == "" && marker == "" && !printHash
			if startedByHand && console.IsTerminal(os.Stdout) {
				return errors.New("the agent speaks a binary protocol, and its output is a terminal; " +
					"`kernelight attach` starts it for you, or pass --listen")
			}
			return nil
		},
		RunE: runAction(func(ctx context.Context, _ []string) error {
			ignoreBrokenPipes() // An engine's profiler must be stopped even if the client is killed.
			// The kernel repeats its SIGTERM as each thread of a killed client ends, and a second would cut that short.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
			switch {
			case printHash:
				hash, err := agent.OwnHash()
				fmt.Println(hash)
				return err
			case socket != "":
				ready := func() { out.Printf("Serving Arrow Flight on %s. Ctrl-C ends it.", socket) }
				return agent.ServeSocket(ctx, socket, ready)
			case marker != "":
				return agent.ServeRemote(ctx, os.Stdin, os.Stdout, marker)
			}
			return agent.Serve(ctx, os.Stdin, os.Stdout)
		}),
	}
	set := command.Flags()
	set.Var(&parsedFlag{kind: "SOCKET", parse: func(text string) error {
		socket = text
		if text == "" || tcpAddress.MatchString(text) {
			return errors.New("give the path of a Unix socket; the agent opens no TCP port")
		}
		return nil
	}}, "listen", "Serve on this Unix socket, instead of standard input and output")
	// Only rpc.Connect passes these two.
	set.StringVar(&marker, "sent", "", "")
	set.BoolVar(&printHash, "print-hash", false, "")
	set.Lookup("sent").Hidden = true
	set.Lookup("print-hash").Hidden = true
	return command
}
