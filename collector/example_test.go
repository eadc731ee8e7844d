//go:build linux

package collector_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/collector/recorder"
)

// This process makes itself a worker, and then finds itself by its pid.
func ExampleScope() {
	worker, err := recorder.Start(recorder.Worker{Engine: "example", Rank: new(3)})
	if err != nil {
		log.Fatal(err)
	}
	processes, err := collector.Scope{PIDs: []int{os.Getpid()}}.Discover(context.Background())
	if err := errors.Join(err, worker.Close()); err != nil {
		log.Fatal(err)
	}
	for _, p := range processes {
		fmt.Println(p.Worker.Engine, "rank", p.Worker.Rank, "via", p.Via)
	}
	// Output: example rank 3 via recorder
}
