package importer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

// This example imports a file from the PyTorch profiler, and prints its workers and kernels.
func ExampleOpen() {
	ctx := context.Background()
	reader, err := importer.Open(ctx, []string{"../../fixtures/kineto/modern.json"}, importer.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close()

	for _, worker := range reader.Workers() {
		fmt.Printf("rank %s on %s\n", worker.Rank, worker.Host)
	}
	query := trace.Query{Kinds: []trace.Kind{trace.Kernel}, Columns: trace.ColumnName}
	err = reader.Scan(ctx, query, func(batch *trace.Batch) error {
		for row := range batch.Len() {
			fmt.Printf("%s: %d ns\n", batch.Name.At(row), batch.Duration[row])
		}
		return nil
	})
	if err != nil {
		log.Print(err)
	}
	// Output:
	// rank 3 on n41
	// void blas::gemm<float, 64>(float const*, float*): 40500 ns
}
