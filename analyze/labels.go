package analyze

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/trace"
)

// workerLabels names each worker by its rank, and by as much else as it takes
// to tell it from the others.
func workerLabels(workers []trace.Worker) map[int32]string {
	labels := map[int32]string{}
	for _, w := range workers {
		label := fmt.Sprintf("worker %d", w.ID)
		if w.Rank.Known() {
			label = "rank " + w.Rank.String()
		} else if w.Role == trace.HostRole {
			label = w.Host
		} else if number, kind := layout.RankByName(w); kind != "" && number != int(w.ID) {
			label += fmt.Sprintf(" (%s %d)", kind, number) // The id alone would be taken for the rank.
		}
		labels[w.ID] = strings.Join(strings.Fields(w.Role+" "+w.Replica+" "+label), " ")
	}
	for _, detail := range []func(trace.Worker) string{
		func(w trace.Worker) string { return w.Host },
		dataParallelRank,
		func(w trace.Worker) string { return "device " + w.Device.String() },
		func(w trace.Worker) string { return w.File },
		func(w trace.Worker) string { return fmt.Sprintf("worker %d", w.ID) },
	} {
		namesakes := map[string][]trace.Worker{}
		for _, w := range workers {
			namesakes[labels[w.ID]] = append(namesakes[labels[w.ID]], w)
		}
		for _, group := range namesakes {
			differs := slices.ContainsFunc(group, func(w trace.Worker) bool { return detail(w) != detail(group[0]) })
			for _, w := range group {
				if differs && detail(w) != "" {
					labels[w.ID] += " (" + detail(w) + ")"
				}
			}
		}
	}
	return labels
}

func dataParallelRank(w trace.Worker) string {
	if rank, known := w.Ranks["dp"]; known {
		return fmt.Sprintf("dp %d", rank)
	}
	return ""
}
