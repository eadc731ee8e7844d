package rpc_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/rpc/agent"
)

// TestMain lets the test binary stand in for `kernelight agent`, so that the example needs nothing installed.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "agent" {
		if err := agent.Serve(context.Background(), os.Stdin, os.Stdout); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

// Connect starts an agent, which lists the workers on its target. Here the only worker is this program itself.
// For other hosts, pass a Where such as rpc.Where{SSH: []string{"n[41-44]"}, Containers: []string{"sglang"}}.
func ExampleConnect() {
	worker, err := recorder.Start(recorder.Worker{Engine: "my-engine", Rank: new(3), DeviceType: "cpu"})
	if err != nil {
		log.Fatal(err)
	}
	defer worker.Close()

	ctx := context.Background()
	kernelight := os.Args[0] // In your own program, this is the path of the kernelight binary.
	cluster, err := rpc.Connect(ctx, rpc.Where{}, rpc.ConnectOptions{Program: kernelight})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer cluster.Close()
	for _, link := range cluster {
		if link.Err() != nil {
			fmt.Println(link.Err())
			continue
		}
		processes, err := link.Client.Workers(ctx, []int{os.Getpid()})
		if err != nil {
			fmt.Println(err)
		}
		for _, process := range processes {
			fmt.Println(process.Worker.Engine, "rank", process.Worker.Rank)
		}
	}
	// Output: my-engine rank 3
}
