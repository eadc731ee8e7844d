package layout

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

func TestWorkersOfTheSameRankGetDistinctLabels(t *testing.T) {
	zero := trace.Some(0)
	workers := InReportOrder([]trace.Worker{
		{ID: 0, Rank: zero, Host: "n1"},
		{ID: 1, Rank: zero, Host: "n2"},
		{ID: 2, Rank: zero, Host: "n2"},
		{ID: 3, Rank: zero, Role: "decode"},
		{ID: 4},
	})
	labels := Labels(workers)
	got := stats.Map(workers, func(w trace.Worker) string { return labels[w.ID] })
	want := []string{"worker 4", "rank 0 (n1)", "rank 0 (n2) (worker 1)", "rank 0 (n2) (worker 2)", "decode rank 0"}
	if !slices.Equal(got, want) {
		t.Errorf("labels = %q, want %q", got, want)
	}
}

func TestPipelinesWithTheSameRanksAreToldApartByHost(t *testing.T) {
	var workers []trace.Worker
	for id := range int32(4) {
		workers = append(workers,
			trace.Worker{ID: id, Host: fmt.Sprint("n", id/2), Ranks: map[string]int{"pp": int(1 - id%2)}})
	}
	got := stats.Map(Pipelines(workers), func(p Pipeline) string {
		return fmt.Sprint(p.Name, ": ", p.Stages[0][0].ID, " then ", p.Stages[1][0].ID)
	})
	if want := []string{"pipeline n0: 1 then 0", "pipeline n1: 3 then 2"}; !slices.Equal(got, want) {
		t.Errorf("pipelines = %q, want %q", got, want)
	}
}
