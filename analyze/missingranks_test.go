package analyze_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// absence says how one worker comes to be missing from a cluster's trace.
type absence struct {
	worker int32
	// listed keeps the worker in the manifest, with no events.
	listed    bool
	worldSize trace.Optional
	warning   string
}

func (a absence) report(t *testing.T, c synthetic.Cluster) (*analyze.Report, string) {
	t.Helper()
	whole, _ := planted(t, c)
	events := slices.DeleteFunc(testenv.AllEvents(t, whole), func(e trace.Event) bool { return e.Worker == a.worker })
	reader, err := trace.Temporary(func(w *trace.Writer) error {
		for _, worker := range whole.Workers() {
			worker.WorldSize = a.worldSize
			if worker.ID != a.worker || a.listed {
				w.SetWorker(worker)
			}
		}
		if a.warning != "" {
			w.Warn(trace.Warning{ID: a.warning, Message: "something is left out"})
		}
		return w.Write(testenv.Batch(events...))
	})
	testenv.Must(t, err)
	defer reader.Close()
	return summarize(t, reader, analyze.Options{})
}

func withStraggler() synthetic.Cluster {
	c := healthy(1)
	c.Late, c.FixedNS = 1, 80_000
	return c
}

func TestBlameOnPartOfAGroupSaysSo(t *testing.T) {
	for name, c := range map[string]struct {
		absence
		want string
	}{
		"by world size":      {absence{worker: 3, worldSize: trace.Some(4)}, "has 3 of 4 ranks, and lacks the collectives of rank 3"},
		"by a gap":           {absence{worker: 2}, "trace lacks the collectives of rank 2"},
		"by an empty worker": {absence{worker: 3, listed: true}, "trace lacks the collectives of rank 3"},
		"by a skipped file":  {absence{worker: 3, warning: "unreadable-input"}, "a file or a worker was left out"},
	} {
		t.Run(name, func(t *testing.T) {
			report, text := c.report(t, withStraggler())
			finding, _ := findingOf(t, report.Findings, "collective-wait")
			_, verdict, _ := strings.Cut(finding.Summary, "Of only part of the group, the latest is r0 rank 1: ")
			if !strings.Contains(verdict, c.want) {
				t.Errorf("summary = %q, want it to name rank 1 and go on with %q", finding.Summary, c.want)
			}
			if rank := report.CollectiveGroups[0].StragglerRank; rank.Known() {
				t.Errorf("straggler_rank = %v, want null", rank)
			}
			says(t, text, "missing-ranks", "r0 rank 1, of the 3 in the trace")
		})
	}
}

func TestAMissingStragglerIsNotTakenForBalance(t *testing.T) {
	_, text := absence{worker: 1}.report(t, withStraggler())
	says(t, text, "The straggler may not be in the trace", "rank 1")
	if strings.Contains(text, "No fault") {
		t.Errorf("the report denies a fault:\n%s", text)
	}
}

func TestOneReplicaDoesNotStandInForAnother(t *testing.T) {
	for _, anonymous := range []bool{false, true} {
		c := withStraggler()
		c.Replicas, c.Anonymous = 2, anonymous
		report, _ := absence{worker: 7, worldSize: trace.Some(4)}.report(t, c)
		if len(report.CollectiveGroups) != 2 {
			t.Fatalf("anonymous %v: %d groups, want 2", anonymous, len(report.CollectiveGroups))
		}
		for _, g := range report.CollectiveGroups {
			if want := len(g.Workers) < 4; g.Incomplete != want {
				t.Errorf("anonymous %v: group %v is incomplete: %v, want %v", anonymous, g.Workers, g.Incomplete, want)
			}
		}
	}
}

func TestAWholeGroupIsJudgedBesideASkippedFile(t *testing.T) {
	report, _ := absence{worker: -1, worldSize: trace.Some(4), warning: "unreadable-input"}.report(t, withStraggler())
	if rank := report.CollectiveGroups[0].StragglerRank; rank != trace.Some(1) {
		t.Errorf("straggler_rank = %v, want 1", rank)
	}
}

func TestABottleneckOnPartOfAPipelineSaysSo(t *testing.T) {
	for name, a := range map[string]absence{
		"a middle stage":            {worker: 2},
		"the last, by world size":   {worker: 3, worldSize: trace.Some(4)},
		"the last, with no events":  {worker: 3, listed: true},
		"the last, by skipped file": {worker: 3, warning: "unreadable-input"},
	} {
		t.Run(name, func(t *testing.T) {
			report, _ := a.report(t, pipeline(1, 2, 6, 2, 2))
			finding, _ := findingOf(t, report.Findings, "stage-imbalance")
			says(t, finding.Summary, "Stage 1 of r0 is the busiest of only the 3 stages in the trace")
			if split := report.Pipelines[0].ProposedSplit; split != nil {
				t.Errorf("proposed split = %v, want none", split)
			}
		})
	}
	report, _ := absence{worker: -1, worldSize: trace.Some(4)}.report(t, pipeline(1, 2, 6, 2, 2))
	if report.Pipelines[0].Incomplete {
		t.Error("a whole pipeline is called incomplete")
	}
}

func TestRanksKnownOnlyByTheirFilesAreMissedToo(t *testing.T) {
	whole, _ := planted(t, withStraggler())
	events := slices.DeleteFunc(testenv.AllEvents(t, whole), func(e trace.Event) bool { return e.Worker == 2 })
	for _, byEngine := range []bool{false, true} {
		var workers []trace.Worker
		for _, id := range []int32{0, 1, 3} {
			w := trace.Worker{ID: id, DeviceType: "gpu", File: fmt.Sprintf("rank%d.pt.trace.json", id)}
			if byEngine {
				w.File, w.Ranks = fmt.Sprintf("1-TP-%d.trace.json", id), map[string]int{"tp": int(id)}
			}
			workers = append(workers, w)
		}
		report, _ := summarize(t, testenv.Trace(t, workers, events), analyze.Options{})
		finding, _ := findingOf(t, report.Findings, "collective-wait")
		says(t, finding.Summary, "Of only part of the group", "lacks the collectives of rank 2")
	}
}

func TestDiffSaysWhenOneSideLacksARank(t *testing.T) {
	whole, _ := planted(t, withStraggler())
	part := whole.Narrow(trace.Query{Workers: []int32{0, 2, 3}})
	ids, text, _ := diffOf(t, whole, part)
	if !slices.Contains(ids, "warning missing-ranks") {
		t.Errorf("got %v, want a warning of missing ranks", ids)
	}
	says(t, text, "the first lacks none, and the second rank 1")
	if ids, _, _ := diffOf(t, part, part); len(ids) > 0 {
		t.Errorf("with the same ranks on both sides got %v, want no finding", ids)
	}
}

func TestHostsWithNoRankInCommonAreOneEngine(t *testing.T) {
	whole, _ := planted(t, withStraggler())
	workers := whole.Workers()
	for i := range workers {
		workers[i].Host = fmt.Sprint("n", i/2)
		workers[i].Replica = workers[i].Host
	}
	report, _ := summarize(t, testenv.Trace(t, workers, testenv.AllEvents(t, whole)), analyze.Options{})
	if len(report.CollectiveGroups) != 1 {
		t.Fatalf("%d groups, want 1", len(report.CollectiveGroups))
	}
	if rank := report.CollectiveGroups[0].StragglerRank; rank != trace.Some(1) {
		t.Errorf("straggler_rank = %v, want 1", rank)
	}
}
