package ascend

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// pipelineGroupsKey is the key, in a worker's details, of the result of pipelineGroups.
const pipelineGroupsKey = "pipeline_groups"

// pipelineGroups returns the communication groups in which the process sends to, or receives from, another pipeline
// stage. It leaves out a group that has a transfer for every attention kernel, as ring attention does.
func (r *recording) pipelineGroups() []string {
	var groups []string
	for _, group := range slices.Sorted(maps.Keys(r.transfersByGroup)) {
		if r.attentionKernels == 0 || r.transfersByGroup[group] < r.attentionKernels {
			groups = append(groups, group)
		}
	}
	return groups
}

// inferPipelineStages gives a stage to each worker that has none. Workers that are connected through their pipeline
// groups form one pipeline, whose stages are numbered in order of rank.
func inferPipelineStages(run []*trace.Worker) {
	groupsOfWorker := map[*trace.Worker][]string{}
	workersOfGroup := map[string][]*trace.Worker{}
	for _, w := range run {
		if _, hasStage := w.Ranks["pp"]; hasStage || !w.Rank.Known() {
			continue
		}
		var groups []string
		if json.Unmarshal(w.Details[pipelineGroupsKey], &groups) != nil {
			continue
		}
		groupsOfWorker[w] = groups
		for _, group := range groups {
			workersOfGroup[group] = append(workersOfGroup[group], w)
		}
	}
	for _, w := range run {
		// This is a breadth-first search. It deletes what it has visited, so each pipeline is found only once.
		pipeline := []*trace.Worker{w}
		for i := 0; i < len(pipeline); i++ {
			for _, group := range groupsOfWorker[pipeline[i]] {
				pipeline = append(pipeline, workersOfGroup[group]...)
				delete(workersOfGroup, group)
			}
			delete(groupsOfWorker, pipeline[i])
		}
		numberStages(pipeline)
	}
}

// numberStages sets the stage of each worker of a pipeline to its position in order of rank. The list may repeat
// workers. A list with only one rank is not a pipeline, and is left alone.
func numberStages(pipeline []*trace.Worker) {
	var ranks []int64
	for _, w := range pipeline {
		ranks = append(ranks, w.Rank.Or(0))
	}
	slices.Sort(ranks)
	ranks = slices.Compact(ranks)
	if len(ranks) == 1 {
		return
	}
	for _, w := range pipeline {
		stage, _ := slices.BinarySearch(ranks, w.Rank.Or(0))
		setParallelRank(w, "pp", stage)
	}
}
