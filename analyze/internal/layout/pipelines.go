package layout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// DefaultPipelineName is the name of a lone pipeline whose workers have no role and no replica.
const DefaultPipelineName = "pipeline"

// Pipeline is the workers through which one batch passes under pipeline parallelism.
type Pipeline struct {
	Name string
	// Stages holds the workers of each stage, in order. The trace may lack some stages.
	Stages [][]trace.Worker
}

// Pipelines returns the pipelines that the workers form. It leaves out those with no stage after stage 0,
// because engines also report stage 0 when they use no pipeline parallelism.
func Pipelines(workers []trace.Worker) (pipelines []Pipeline) {
	staged := slices.DeleteFunc(slices.Clone(workers), func(w trace.Worker) bool { return Stage(w) < 0 })
	for _, engine := range EngineInstances(staged) {
		for _, replica := range stats.GroupBy(engine, func(w trace.Worker) int { return w.Ranks["dp"] }) {
			for _, members := range separateByOrder(replica) {
				stages := stats.GroupBy(members, Stage)
				slices.SortFunc(stages, func(a, b []trace.Worker) int { return cmp.Compare(Stage(a[0]), Stage(b[0])) })
				if lastStage := stages[len(stages)-1]; Stage(lastStage[0]) > 0 {
					pipelines = append(pipelines, Pipeline{Stages: stages})
				}
			}
		}
	}
	namePipelines(pipelines)
	return pipelines
}

// separateByOrder splits the workers of pipelines that nothing else tells apart:
// the second worker with the same position belongs to the second pipeline, and so on.
func separateByOrder(workers []trace.Worker) [][]trace.Worker {
	seen := map[string]int{}
	occurrence := map[int32]int{}
	for _, w := range workers {
		position := positionInPipeline(w)
		seen[position]++
		occurrence[w.ID] = seen[position]
	}
	return stats.GroupBy(workers, func(w trace.Worker) int { return occurrence[w.ID] })
}

// positionInPipeline returns a key that no two workers of one pipeline share.
func positionInPipeline(w trace.Worker) string {
	if _, hasTP := w.Ranks["tp"]; hasTP {
		return fmt.Sprint(w.Ranks)
	}
	if !w.Rank.Known() && w.Device.Known() {
		return RankCoordinates(w) + w.Device.String()
	}
	return RankCoordinates(w)
}

// namePipelines names each pipeline by its role and replica. Equal names get the first host added, or else a number.
func namePipelines(pipelines []Pipeline) {
	var all []*Pipeline
	for i := range pipelines {
		p := &pipelines[i]
		first := p.Stages[0][0]
		p.Name = cmp.Or(strings.TrimSpace(first.Role+" "+first.Replica), DefaultPipelineName)
		all = append(all, p)
	}
	firstHost := func(p *Pipeline) string { return p.Stages[0][0].Host }
	for _, sameName := range stats.GroupBy(all, func(p *Pipeline) string { return p.Name }) {
		if len(sameName) == 1 {
			continue
		}
		hostsDiffer := len(stats.GroupBy(sameName, firstHost)) == len(sameName)
		for i, p := range sameName {
			if hostsDiffer && firstHost(p) != "" {
				p.Name += " " + firstHost(p)
			} else {
				p.Name += fmt.Sprint(" ", i)
			}
		}
	}
}
