package trace_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/kernelight/kernelight/trace"
)

// This example writes a trace of one worker, and then reads it back.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "run.trace")

	writer, err := trace.Create(path, trace.WriteOptions{})
	if err != nil {
		log.Panic(err)
	}
	defer writer.Abort()
	writer.SetWorker(trace.Worker{ID: 0, Host: "n41", Rank: trace.Some(3)})
	var batch trace.Batch
	batch.Append(&trace.Event{Kind: trace.Kernel, Name: "gemm", Start: 1000, Duration: 250})
	batch.Append(&trace.Event{Kind: trace.Memcpy, Name: "copy", Start: 1300, Duration: 40})
	if err := writer.Write(&batch); err != nil {
		log.Panic(err)
	}
	if err := writer.Close(); err != nil {
		log.Panic(err)
	}

	reader, err := trace.Open(path)
	if err != nil {
		log.Panic(err)
	}
	defer reader.Close()
	worker := reader.Workers()[0]
	fmt.Printf("%d events from rank %s on %s\n", reader.Len(), worker.Rank, worker.Host)
	// Output: 2 events from rank 3 on n41
}

// This example adds up the time of the kernels in a trace, without reading any other event or column.
func ExampleReader_Scan() {
	reader, err := trace.Open("../fixtures/traces/v1.trace")
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()

	var kernels int
	var totalNS int64
	query := trace.Query{Kinds: []trace.Kind{trace.Kernel}}
	err = reader.Scan(context.Background(), query, func(batch *trace.Batch) error {
		kernels += batch.Len()
		for _, duration := range batch.Duration {
			totalNS += duration
		}
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("kernels:", kernels, "nanoseconds:", totalNS)
	// Output: kernels: 1 nanoseconds: 40500
}

// A known zero is not the same as an unknown value.
func ExampleOptional() {
	var unknown trace.Optional
	zero := trace.Some(0)
	fmt.Println(unknown.Known(), unknown.Or(-1))
	fmt.Println(zero.Known(), zero.Or(-1))
	// Output:
	// false -1
	// true 0
}
