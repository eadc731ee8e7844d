package flame_test

import (
	"context"
	"os"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/trace"
)

func ExampleBuild() {
	reader, err := trace.Open("../../fixtures/traces/v1.trace")
	if err != nil {
		panic(err)
	}
	defer reader.Close()

	graph, err := flame.Build(context.Background(), reader, flame.Options{})
	if err != nil {
		panic(err)
	}
	if err := graph.WriteFolded(os.Stdout); err != nil {
		panic(err)
	}
	// Output:
	// rank 3;(no launch recorded);Memset (Device) 1000
	// rank 3;decode;model.py(12): forward;aten::mm;blas::gemm 40500
	// rank 3;decode;model.py(12): forward;record_param_comms;ncclDevKernel_AllReduce_Sum_bf16_RING_LL 30000
	// rank 3;step;aten::copy_;Memcpy DtoH (Device -> Pinned) 10000
}
