package engine_test

import (
	"fmt"

	"github.com/kernelight/kernelight/engine"
)

func ExampleConfig_Validate() {
	fmt.Println(engine.Config{TensorParallel: 2, LayerSplit: "3,1"}.Validate())
	fmt.Println(engine.Config{TensorParallel: 4, PipelineParallel: 4}.Validate())
	// Output:
	// <nil>
	// 4 stages of 4 ranks are more than the limit of 8
}
