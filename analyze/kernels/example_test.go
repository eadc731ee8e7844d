package kernels_test

import (
	"context"
	"fmt"

	"github.com/kernelight/kernelight/analyze/kernels"
	"github.com/kernelight/kernelight/trace"
)

func ExampleAnalyze() {
	reader, err := trace.Open("../../fixtures/traces/v1.trace")
	if err != nil {
		panic(err)
	}
	defer reader.Close()

	report, err := kernels.Analyze(context.Background(), reader, kernels.Options{Top: 5})
	if err != nil {
		panic(err)
	}
	for _, row := range report.Kernels {
		fmt.Printf("%s (%s) took %d ns\n", row.ShortName, row.Family, row.TotalNS)
	}
	// Output:
	// blas::gemm (gemm) took 40500 ns
	// ncclDevKernel_AllReduce_Sum_bf16_RING_LL (collective) took 30000 ns
}
