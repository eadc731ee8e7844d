package compare

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
)

// pairing is kernels that do one job. Either list may be empty.
type pairing struct{ before, after []string }

// slot is a place in a step: so many kernels after one that both traces have, and before another.
type slot struct {
	previous, next string
	family         kernelclass.Family
	nth            int
}

// slotsOf lists the kernels that are in each slot, and that the other trace lacks.
func slotsOf(
	sequence []string,
	own, other map[string]kernelclass.Family,
	skip map[string]bool,
	byFamily bool,
) map[slot][]string {
	slots := map[slot][]string{}
	previous, start := "", 0
	for end := range len(sequence) + 1 {
		next := ""
		if end < len(sequence) {
			if _, shared := other[sequence[end]]; !shared {
				continue
			}
			next = sequence[end]
		}
		var seen [kernelclass.FamilyCount]int
		for _, name := range sequence[start:end] {
			if s := (slot{previous: previous, next: next}); !skip[name] {
				if byFamily {
					s.family = own[name]
				}
				s.nth, seen[s.family] = seen[s.family], seen[s.family]+1
				slots[s] = append(slots[s], name)
			}
		}
		previous, start = next, end+1
	}
	return slots
}

// pairKernels pairs by name, then by position within a family, and then by position alone.
func pairKernels(a, b side, ofA, ofB map[string]kernelclass.Family) (pairings []pairing) {
	// Each new kernel joins the old one whose place it most often takes, and the other way round.
	leaders, paired := map[string]string{}, map[string]bool{}
	var leaderOf func(name string) string
	leaderOf = func(name string) string {
		if leader, joined := leaders[name]; joined {
			return leaderOf(leader)
		}
		return name
	}
	for _, byFamily := range []bool{true, false} {
		if !byFamily && !sharesAny(ofA, ofB) {
			break
		}
		votes := map[string][]string{}
		for i := range a.kinds {
			later := slotsOf(b.kinds[i].sequence, ofB, ofA, paired, byFamily)
			for s, names := range slotsOf(a.kinds[i].sequence, ofA, ofB, paired, byFamily) {
				for n := range min(len(names), len(later[s])) {
					votes[names[n]], votes[later[s][n]] = append(
						votes[names[n]],
						later[s][n],
					), append(
						votes[later[s][n]],
						names[n],
					)
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(votes)) {
			if own, other := leaderOf(name), leaderOf(stats.Mode(votes[name])); own != other {
				leaders[own] = other
			}
			paired[name] = true
		}
	}
	all := maps.Clone(ofA)
	maps.Copy(all, ofB)
	for _, names := range stats.GroupBy(slices.SortedFunc(maps.Keys(all), cmp.Compare), leaderOf) {
		in := func(families map[string]kernelclass.Family) []string {
			return slices.DeleteFunc(
				slices.Clone(names),
				func(name string) bool { _, has := families[name]; return !has },
			)
		}
		pairings = append(pairings, pairing{in(ofA), in(ofB)})
	}
	return pairings
}

func sharesAny(a, b map[string]kernelclass.Family) bool {
	for name := range a {
		if _, shared := b[name]; shared {
			return true
		}
	}
	return false
}
