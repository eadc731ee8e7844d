package suite_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestAStackPastTheDepthLimitKeepsItsTime(t *testing.T) {
	t.Parallel()
	const depth, maxDepth = 3000, 1024
	reader := testenv.Trace(t, analyzertest.Ranks(1), synthetic.DeepStack(depth))
	graph, err := flame.Build(t.Context(), reader, flame.Options{})
	testenv.Must(t, err)
	var totalNS, tooDeepNS int64
	for frames, nanoseconds := range graph.Stacks() {
		totalNS += nanoseconds
		if strings.Join(frames[len(frames)-3:], ";") == "f1023;(deeper frames);gemm" {
			tooDeepNS += nanoseconds
		}
	}
	analyzertest.Equal(t, "the total", totalNS, synthetic.DeepKernelNS*depth)
	analyzertest.Equal(t, "the time under the deeper frames", tooDeepNS, synthetic.DeepKernelNS*(depth-maxDepth))
}

func TestManyGroupsAreAllMatchedAndTheCostliestExplained(t *testing.T) {
	t.Parallel()
	const count = 500
	groups := analyzertest.AnalyzeEvents(t, analyzertest.Ranks(2), synthetic.ManyGroups(count)).CollectiveGroups
	if len(groups) != count {
		t.Fatalf("%d groups, want %d", len(groups), count)
	}
	for _, g := range groups {
		analyzertest.Equal(t, "slowest_rank of group "+*g.Name, g.SlowestRank, trace.Some(1))
	}
	costliest := slices.IndexFunc(groups, func(g *reportjson.CollectiveGroup) bool {
		return *g.Name == fmt.Sprint(count-1)
	})
	if len(groups[costliest].Lateness) == 0 {
		t.Error("the group with the most waiting has no lateness, want its causes")
	}
}
