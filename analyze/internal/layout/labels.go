package layout

import (
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// labelDetails are what may be added to a label that two workers share, in the order in which they are tried.
var labelDetails = []func(trace.Worker) string{
	hostOf,
	dataParallelLabel,
	func(w trace.Worker) string { return "device " + w.Device.String() },
	func(w trace.Worker) string { return w.File },
	func(w trace.Worker) string { return fmt.Sprintf("worker %d", w.ID) },
}

// Labels returns the name that reports use for each worker, by the worker's id.
// A name is the worker's role, replica and rank, and as much else as it takes to make it unique.
func Labels(workers []trace.Worker) map[int32]string {
	labels := map[int32]string{}
	for _, w := range workers {
		labels[w.ID] = strings.Join(strings.Fields(w.Role+" "+w.Replica+" "+rankLabel(w)), " ")
	}
	for _, detail := range labelDetails {
		for _, sameLabel := range stats.GroupBy(workers, func(w trace.Worker) string { return labels[w.ID] }) {
			if len(stats.GroupBy(sameLabel, detail)) == 1 {
				continue
			}
			for _, w := range sameLabel {
				if detail(w) != "" {
					labels[w.ID] += " (" + detail(w) + ")"
				}
			}
		}
	}
	return labels
}

// rankLabel names a worker by its rank, or by its id if it has no rank. A host's pseudo-worker gets the host's name.
func rankLabel(w trace.Worker) string {
	if w.Rank.Known() {
		return "rank " + w.Rank.String()
	}
	if w.Role == trace.HostRole {
		return w.Host
	}
	number, kind := impliedRank(w)
	if kind != "" && number != int(w.ID) {
		// A reader would mistake the id alone for the rank.
		return fmt.Sprintf("worker %d (%s %d)", w.ID, kind, number)
	}
	return fmt.Sprintf("worker %d", w.ID)
}

// dataParallelLabel returns a text such as "dp 1", or "" if the worker has no data parallel rank.
func dataParallelLabel(w trace.Worker) string {
	if rank, hasDP := w.Ranks["dp"]; hasDP {
		return fmt.Sprintf("dp %d", rank)
	}
	return ""
}
