// Package layout works out how a trace's workers are deployed: which of them form one engine instance or one
// pipeline, what to call each in a report, and which ranks are missing. It uses only the workers' metadata.
package layout

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Ranks returns the workers that run the model, in the order in which reports list them.
// It leaves out load generators, and the pseudo-workers that only hold a host's counters.
func Ranks(reader *trace.Reader) []trace.Worker {
	workers := InReportOrder(assignStagesFromPaths(reader.Workers()))
	return slices.DeleteFunc(workers, func(w trace.Worker) bool {
		isLoadGenerator := w.Role == trace.ClientRole && w.DeviceType == "" && !w.Device.Known()
		return w.Role == trace.HostRole || isLoadGenerator
	})
}

// InReportOrder sorts the workers in place by role, replica and rank, and returns them.
func InReportOrder(workers []trace.Worker) []trace.Worker {
	slices.SortStableFunc(workers, func(a, b trace.Worker) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Replica, b.Replica),
			cmp.Compare(a.Rank.Or(-1), b.Rank.Or(-1)))
	})
	return workers
}

// Processes groups the ids of the workers that share an operating system process. The groups are in no fixed order.
func Processes(workers []trace.Worker) [][]int32 {
	byProcess := map[int32][]int32{}
	for _, w := range workers {
		process := timeline.HostWorker(w)
		byProcess[process] = append(byProcess[process], w.ID)
	}
	return slices.Collect(maps.Values(byProcess))
}

// RankCoordinates returns all of a worker's ranks as a string that no other worker of the same engine instance has.
// It returns "" if the worker has no rank of any kind.
func RankCoordinates(w trace.Worker) string {
	if !w.Rank.Known() && len(w.Ranks) == 0 {
		return ""
	}
	coordinates := fmt.Sprint(w.Rank, w.Ranks)
	if w.SharesProcessWith.Known() && timeline.HostWorker(w) != w.ID {
		coordinates += " " + w.Device.String()
	}
	return coordinates
}

// Stage returns a worker's pipeline stage, or -1 if it has none.
func Stage(w trace.Worker) int {
	if stage, ok := w.Ranks["pp"]; ok {
		return stage
	}
	return -1
}

// HasDuplicateRanks reports whether two workers have the same rank coordinates,
// which means that they belong to different engine instances.
func HasDuplicateRanks(workers []trace.Worker) bool {
	return slices.ContainsFunc(stats.GroupBy(workers, RankCoordinates), func(same []trace.Worker) bool {
		return len(same) > 1 && RankCoordinates(same[0]) != ""
	})
}

// EngineInstances groups the workers by engine instance, as far as their metadata allows.
// A group may still hold several instances that cannot be told apart.
func EngineInstances(workers []trace.Worker) (instances [][]trace.Worker) {
	for _, pool := range stats.GroupBy(workers, func(w trace.Worker) string { return w.Role }) {
		replicas := stats.GroupBy(pool, func(w trace.Worker) string { return w.Replica })
		if isOneMultiHostEngine(pool, replicas) {
			replicas = [][]trace.Worker{pool}
		}
		for _, replica := range replicas {
			instances = append(instances, separateInstances(replica)...)
		}
	}
	return instances
}

func hostOf(w trace.Worker) string { return w.Host }

// isOneMultiHostEngine reports whether the replicas are really the hosts of one engine instance.
// Discovery labels each host as a replica when it finds no rendezvous address.
func isOneMultiHostEngine(pool []trace.Worker, replicas [][]trace.Worker) bool {
	if HasDuplicateRanks(pool) || len(stats.GroupBy(pool, hostOf)) != len(replicas) {
		return false
	}
	for _, replica := range replicas {
		first := replica[0]
		hasWholeWorld := first.WorldSize.Known() && first.WorldSize.Or(0) <= int64(len(replica))
		spansHosts := len(stats.GroupBy(replica, hostOf)) > 1
		if hasWholeWorld || spansHosts || RankCoordinates(first) == "" {
			return false
		}
	}
	return true
}

// instanceKeys are the properties that may tell engine instances apart, in the order in which they are tried.
var instanceKeys = []func(trace.Worker) string{
	hostOf,
	func(w trace.Worker) string { return w.Host + " " + w.Container },
	func(w trace.Worker) string { return path.Dir(w.File) },
	func(w trace.Worker) string { return engines.PathBeforeRanks(w.File) },
}

// separateInstances splits workers that have duplicate ranks by the first instance key that gives every group
// exactly one of each rank. Any other split might cut an instance in two, so without such a key there is one group.
func separateInstances(workers []trace.Worker) [][]trace.Worker {
	if !HasDuplicateRanks(workers) {
		return [][]trace.Worker{workers}
	}
	distinctRanks := len(stats.GroupBy(workers, RankCoordinates))
	isUneven := func(group []trace.Worker) bool { return len(group) != distinctRanks || HasDuplicateRanks(group) }
	for _, key := range instanceKeys {
		groups := stats.GroupBy(workers, key)
		if !slices.ContainsFunc(groups, isUneven) {
			return groups
		}
	}
	return [][]trace.Worker{workers}
}
