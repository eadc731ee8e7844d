package analyze_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestAStackPastTheDepthLimitKeepsItsTime(t *testing.T) {
	const depth = 3000
	flame, err := analyze.BuildFlame(
		t.Context(),
		testenv.Trace(t, ranks(1), synthetic.DeepStack(depth)),
		analyze.FlameOptions{},
	)
	testenv.Must(t, err)
	var total, tooDeep int64
	for frames, nanoseconds := range flame.Stacks() {
		total += nanoseconds
		if strings.Join(frames[len(frames)-3:], ";") == "f1023;(deeper frames);gemm" {
			tooDeep += nanoseconds
		}
	}
	if want := int64(synthetic.DeepKernelNS * depth); total != want {
		t.Errorf("the stacks add up to %d, want %d", total, want)
	}
	if want := int64(synthetic.DeepKernelNS * (depth - 1024)); tooDeep != want {
		t.Errorf("%d ns are under the deeper frames, want %d", tooDeep, want)
	}
}

func TestManyGroupsAreAllMatchedAndTheCostliestExplained(t *testing.T) {
	const groups = 500
	report, _ := summarize(t, testenv.Trace(t, ranks(2), synthetic.ManyGroups(groups)), analyze.Options{})
	if len(report.CollectiveGroups) != groups {
		t.Fatalf("%d groups, want %d", len(report.CollectiveGroups), groups)
	}
	for _, g := range report.CollectiveGroups {
		if g.SlowestRank != trace.Some(1) {
			t.Fatalf("group %s: the slowest rank is %v, want 1", *g.Name, g.SlowestRank)
		}
		if *g.Name == fmt.Sprint(groups-1) && len(g.Lateness) == 0 {
			t.Error("the group with the most waiting has no lateness")
		}
	}
}

func TestTooManyWorkersAreRefused(t *testing.T) {
	for workers, want := range map[int]string{1025: "name no group, and the limit is 1024", 4097: "the limit is 4096"} {
		var events []trace.Event
		for id := range int32(workers) {
			events = append(events, trace.Event{Kind: trace.Collective, Name: "allreduce", Worker: id, Duration: 10})
		}
		_, err := analyze.Summarize(t.Context(), testenv.Trace(t, ranks(workers), events), analyze.Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d workers: error = %v, want one with %q", workers, err, want)
		}
	}
}
