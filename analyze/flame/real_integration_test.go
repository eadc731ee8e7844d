//go:build integration

package flame_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// timeByOperatorID returns the device time of each operator, going by the operator ids that kernels carry,
// and all the device time. It gives no collective to an operator, because those are inside one more range.
func timeByOperatorID(t *testing.T, reader *trace.Reader) (byOperator map[string]int64, totalNS int64) {
	eventsOf := func(kinds ...trace.Kind) []trace.Event {
		return testenv.Events(t, reader, trace.Query{Kinds: kinds, Columns: trace.ColumnName | trace.ColumnOperator})
	}
	names := map[trace.Optional]string{}
	for _, operator := range eventsOf(trace.Operator) {
		names[operator.Operator] = operator.Name
	}
	byOperator = map[string]int64{}
	for _, event := range eventsOf(timeline.DeviceKinds...) {
		totalNS += event.Duration
		if name := names[event.Operator]; name != "" && event.Kind != trace.Collective {
			byOperator[name] += event.Duration
		}
	}
	return byOperator, totalNS
}

var graphReplayFrames = regexp.MustCompile(`\(graph replay\);\[\w+\];`)

// timeByParentFrame is like timeByOperatorID, but it goes by the frame above each kernel in the flame graph.
func timeByParentFrame(t *testing.T, reader *trace.Reader) (byOperator map[string]int64, totalNS int64) {
	byOperator = map[string]int64{}
	for stack, nanoseconds := range stacksOf(t, reader, flame.Options{}) {
		totalNS += nanoseconds
		frames := strings.Split(graphReplayFrames.ReplaceAllString(stack, ""), ";")
		kernel := frames[len(frames)-1]
		if !strings.Contains(kernel, "nccl") && !strings.Contains(kernel, "all_reduce") {
			byOperator[frames[len(frames)-2]] += nanoseconds
		}
	}
	return byOperator, totalNS
}

// Newer files name each kernel's operator by its id. The flame graph goes by time and thread, so each checks the other.
func TestTracesOfRealRunsAgreeWithTheirOwnOperatorIDs(t *testing.T) {
	t.Parallel()
	for _, name := range []string{
		"vllm-b200-tp8-rank0", "vllm-rocm-piecewise", "qwen-h100", "ddp-mi300-rccl", "kineto-2021",
	} {
		t.Run(name, func(t *testing.T) {
			files, err := filepath.Glob(testenv.Shared(t, "traces/"+name) + "/*.gz")
			testenv.Must(t, err)
			reader := analyzertest.Import(t, files...)
			want, wantTotalNS := timeByOperatorID(t, reader)
			if len(want) == 0 {
				t.Fatal("no kernel carries an operator's id")
			}
			got, gotTotalNS := timeByParentFrame(t, reader)
			analyzertest.Equal(t, "the total", gotTotalNS, wantTotalNS)
			for operator, nanoseconds := range want {
				analyzertest.Equal(t, "the time of "+operator, got[operator], nanoseconds)
			}
		})
	}
}

func TestAnAscendKernelIsTracedToItsOperatorAcrossThreads(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"ascend-2rank", "ascend-db-2rank"} {
		stacks := stacksOf(t, analyzertest.Import(t, testenv.Shared(t, "traces/"+name)), flame.Options{})
		analyzertest.Says(t, fmt.Sprint(stacks), "aten::addmm;aclnnAddmm;aclnnAddmm_MatMulCommon_MatMulV2")
	}
}
