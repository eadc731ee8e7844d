package steps

import (
	"cmp"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
)

// manyLayers is more than the longest pattern of unlike layers that models repeat.
const manyLayers = 7

// maxRhythms bounds how many candidates are tested, since each test can read the whole timeline.
// A step has many kernels that recur with it, so a sample of the candidates still holds one of them.
const maxRhythms = 256

// thinned returns at most so many of the items, evenly spread and in their order.
func thinned[T any](items []T, most int) []T {
	if len(items) <= most {
		return items
	}
	kept := make([]T, most)
	for i := range kept {
		kept[i] = items[i*(len(items)-1)/(most-1)]
	}
	return kept
}

func (s *sequence) cutsByRhythm() []int {
	type rhythm struct {
		places   []int
		ofPauses bool
	}
	var rhythms []rhythm
	pauses := s.pauses()
	for i, places := range slices.Concat(pauses, s.graphStarts(), s.placesByName()) {
		if len(places) < 2 {
			continue
		}
		places = s.collapseBursts(places)
		if s.hasLayers() {
			places = s.foldDrafts(places)
		}
		if s.covers(places) {
			rhythms = append(rhythms, rhythm{places, i < len(pauses)})
		}
	}
	slices.SortStableFunc(rhythms, func(a, b rhythm) int { return cmp.Compare(len(a.places), len(b.places)) })
	rhythms = thinned(rhythms, maxRhythms)
	all := stats.Map(rhythms, func(r rhythm) []int { return r.places })
	for _, places := range slices.Backward(all) {
		if stats.Median(between(places, s.layersIn)) >= manyLayers && s.likeness(places) >= 0.6 {
			return s.turnToPause(places)
		}
	}
	for _, r := range rhythms {
		if s.isStrict(r.places, all) && (r.ofPauses || !onlyRenames(r.places, all)) && s.likeness(r.places) >= 0.7 {
			if s.isOnePass(r.places) {
				break
			}
			return s.turnToPause(s.fullest(r.places, all))
		}
	}
	return nil
}

// fullest returns the rhythm of the same beat that skips the fewest.
func (s *sequence) fullest(places []int, rhythms [][]int) []int {
	beat := stats.Median(between(places, length))
	for _, other := range rhythms {
		if len(other) > len(places) && len(other) <= 2*len(places) && stats.Median(between(other, length)) == beat &&
			s.isStrict(other, rhythms) {
			places = other
		}
	}
	return places
}

func length(from, to int) int { return to - from }

// onlyRenames sees a rhythm that leaves a finer one's beats as long as ever. That is a kind
// of step which recurs, such as a prefill; the end of a step would add kernels.
func onlyRenames(coarse []int, rhythms [][]int) bool {
	return slices.ContainsFunc(rhythms, func(fine []int) bool {
		if len(fine) < 2*len(coarse) {
			return false
		}
		lengths := between(fine, length)
		usual := stats.Mode(lengths)
		odd := slices.DeleteFunc(lengths, func(n int) bool { return n == usual })
		return usual > 1 && len(odd)*3 < len(fine) &&
			len(slices.DeleteFunc(odd, func(n int) bool { return n < usual })) < len(coarse)/2
	})
}

func (s *sequence) placesByName() [][]int {
	places := make([][]int, len(s.Names))
	for place := range s.order {
		name := s.event(place).Name
		places[name] = append(places[name], place)
	}
	// Names are numbered in the order in which events are stored, which must not decide between equal rhythms.
	slices.SortFunc(places, slices.Compare)
	return places
}

// graphStarts lists where any graph begins, and where each sort of graph does.
func (s *sequence) graphStarts() [][]int {
	type graph struct {
		place, kernels int
	}
	var graphs []graph
	for place := range s.order {
		if s.pause(place) < 0 {
			graphs[len(graphs)-1].kernels++
		} else if s.event(place).InGraph {
			graphs = append(graphs, graph{place, 1})
		}
	}
	sorts := stats.GroupBy(graphs, func(g graph) [2]int { return [2]int{g.kernels, int(s.event(g.place).Name)} })
	return stats.Map(
		append(sorts, graphs),
		func(some []graph) []int { return stats.Map(some, func(g graph) int { return g.place }) },
	)
}

// pauses lists the places that follow a pause on the device, for each length that parts long pauses from short ones.
func (s *sequence) pauses() (lists [][]int) {
	var counts [65]int
	classes := make([]uint8, len(s.order))
	var busyUntil int64 = math.MinInt64
	for place := range s.order {
		e := s.event(place)
		if place > 0 && e.Start > busyUntil {
			classes[place] = uint8(math.Ilogb(float64(e.Start-busyUntil)) + 1)
		}
		counts[classes[place]]++
		busyUntil = max(busyUntil, e.End)
	}
	for class := 1; class < len(counts); class++ {
		if counts[class] == 0 || class > 1 && counts[class-1]*4 > counts[class] {
			continue
		}
		var places []int
		for place, c := range classes {
			if int(c) >= class {
				places = append(places, place)
			}
		}
		lists = append(lists, places)
	}
	return lists
}

// covers reports whether a rhythm lasts the whole capture, give or take a warm-up.
func (s *sequence) covers(places []int) bool {
	if len(places) < 2 {
		return false
	}
	all, usual := s.weight(0, len(s.order)), stats.Median(between(places, s.weight))
	allowed := usual*5/4 + all/20
	return usual > 0 && s.weight(0, places[0]) <= allowed && s.weight(places[len(places)-1], len(s.order)) <= allowed
}

// isStrict wants beats of one size. A rare kernel can fall evenly by chance, so two beats need witnesses.
func (s *sequence) isStrict(places []int, rhythms [][]int) bool {
	sizes := between(places, s.weight)
	usual, like := stats.Median(sizes), 0
	for _, size := range sizes {
		if stats.Abs(size-usual)*50 <= usual {
			like++
		}
	}
	witnesses := 0
	for _, other := range rhythms {
		if len(other) == len(places) {
			witnesses++
		}
	}
	return like*5 >= len(sizes)*4 && (len(places) > 2 || witnesses >= 2)
}

// likeness is the share of beats that hold much the same work as the next.
func (s *sequence) likeness(places []int) float64 {
	const samples = 32
	if len(places) < 3 { // the pieces at the ends must make up a beat
		head, tail := s.census(0, places[0]), s.census(places[len(places)-1], len(s.order))
		for symbol, count := range tail {
			head[symbol] += count
		}
		if len(places) == 2 && overlap(head, s.census(places[0], places[1])) >= 0.5 {
			return 1
		}
		return 0
	}
	tried, alike := 0, 0
	for i := 0; i+2 < len(places); i += max(len(places)/samples, 1) {
		tried++
		if overlap(s.census(places[i], places[i+1]), s.census(places[i+1], places[i+2])) >= 0.7 {
			alike++
		}
	}
	return stats.Share(alike, tried)
}

// census counts kernels by name, but by family where a library picks the kernel to suit the batch.
func (s *sequence) census(from, to int) map[int32]int {
	counts := map[int32]int{}
	for place := from; place < to; place++ {
		counts[s.symbol(place)]++
	}
	return counts
}

func (s *sequence) symbol(place int) int32 {
	switch f := s.name(place).Family; f {
	case kernelclass.GEMM, kernelclass.Attention, kernelclass.MoE, kernelclass.Collective:
		return -int32(f)
	}
	return s.event(place).Name
}

func overlap(a, b map[int32]int) float64 {
	var shared, all int
	for symbol, count := range a {
		shared, all = shared+min(count, b[symbol]), all+count
	}
	for _, count := range b {
		all += count
	}
	return stats.Share(shared, all-shared)
}

// isOnePass sees that a rhythm is the layers of a single step: it has one layer
// to a beat, or few kernels, and what comes before and after it is unlike any beat.
func (s *sequence) isOnePass(places []int) bool {
	if len(places) > 4 { // the first beat may hold the opening
		places = places[1:]
	}
	first, last := places[0], places[len(places)-1]
	inside := map[int32]bool{}
	for place := first; place < last; place++ {
		inside[s.event(place).Name] = true
	}
	isNovel := func(from, to int) bool {
		return slices.ContainsFunc(s.order[from:to], func(i int32) bool { return !inside[s.Events[i].Name] })
	}
	const mostInALayer = 24
	shallow := s.hasLayers() || stats.Median(between(places, s.weight)) <= mostInALayer
	opened := slices.ContainsFunc(s.Names, func(n timeline.Name) bool { return isBoundary(&n) })
	head, tail := isNovel(0, first), isNovel(last, len(s.order))
	return shallow && (head && tail || opened && (head || tail))
}

// turnToPause moves the cuts from wherever in the step a kernel recurs to where steps begin.
func (s *sequence) turnToPause(places []int) []int {
	const samples = 16
	usual := stats.Mode(between(places, length))
	var beats []int
	for i := 0; i+1 < len(places) && len(beats) < samples; i++ {
		if places[i+1]-places[i] == usual {
			beats = append(beats, places[i])
		}
	}
	turn, longest := 0, int64(-1)
	for offset := range usual {
		if pause := stats.Median(
			stats.Map(beats, func(place int) int64 { return s.pause(place + offset) }),
		); pause > longest {
			turn, longest = offset, pause
		}
	}
	// A profiler that follows the program's steps starts with one, and stops with one.
	if places[0]+len(s.order)-places[len(places)-1] == usual {
		turn = (usual - places[0]) % usual
	}
	if turn > usual/2 { // steps of another length are closer to the rule near the recurring kernel
		turn -= usual
	}
	var cuts []int
	for _, place := range places {
		if cut := place + turn; cut > 0 && cut < len(s.order) && (len(cuts) == 0 || cut > cuts[len(cuts)-1]) {
			cuts = append(cuts, cut)
		}
	}
	return cuts
}
