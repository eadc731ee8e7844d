package agent_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kernelight/kernelight/rpc/agent"
)

// The agent serves Flight clients on a private socket until its context ends.
func ExampleServeSocket() {
	directory, err := os.MkdirTemp("", "agent")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(directory)
	socket := filepath.Join(directory, "agent.sock")

	ctx, stop := context.WithCancel(context.Background())
	err = agent.ServeSocket(ctx, socket, func() {
		defer stop()
		if info, err := os.Stat(socket); err == nil {
			fmt.Println("serving on a socket of mode", info.Mode().Perm())
		}
	})
	fmt.Println("error:", err)
	// Output:
	// serving on a socket of mode -rw-------
	// error: <nil>
}
