package collectives

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// match is the collectives that some lanes all have: the k-th is row rows[m][k] of lanes[m].
type match struct {
	lanes []*Lane
	rows  [][]int32
	// first is set if this is the match that its lanes' leftovers are counted against.
	first bool
}

// strand is the part of a lane that has yet to be matched. A worker in two
// groups can run both through one kernel, on one stream.
type strand struct {
	*Lane
	pattern
	rows  []int32 // of the lane
	peers []*Lane // that it has been matched with
	depth int
}

func newStrand(l *Lane) *strand {
	s := &strand{Lane: l, pattern: newPattern(l.ends), rows: make([]int32, len(l.ends))}
	for i := range s.rows {
		s.rows[i] = int32(i)
	}
	return s
}

// matcher matches the lanes of one engine, or of several that their labels do not tell apart.
type matcher struct {
	offsets map[[2]int32]int64 // between the clocks of workers that share a group
	seats   map[int32]string   // a worker that does not say its seat has one of its own
	matches []match
}

// maxUnnamedLanes bounds the workers whose groups are found by timing, which compares each with all the others.
const maxUnnamedLanes = 1024

func matchAll(ctx context.Context, lanes []*Lane) ([]match, error) {
	m := matcher{offsets: map[[2]int32]int64{}, seats: map[int32]string{}}
	for _, l := range lanes {
		m.seats[l.worker.ID] = cmp.Or(layout.Seat(l.worker), fmt.Sprint("worker ", l.worker.ID))
	}
	// Long lanes come first, since the offsets that they give place the short ones.
	lanes = slices.SortedStableFunc(
		slices.Values(lanes),
		func(a, b *Lane) int { return cmp.Compare(len(b.ends), len(a.ends)) },
	)
	byKey := stats.GroupBy(lanes, func(l *Lane) key { return l.key })
	for _, alike := range byKey {
		workers := len(stats.GroupBy(alike, func(l *Lane) int32 { return l.worker.ID }))
		if alike[0].key.group == "" && workers > maxUnnamedLanes {
			return nil, fmt.Errorf("%d workers run collectives that name no group, and the limit is %d; "+
				"give the files of fewer replicas or hosts at a time", workers, maxUnnamedLanes)
		}
	}
	for _, alike := range byKey {
		for pool := stats.Map(alike, newStrand); len(pool) > 1 && ctx.Err() == nil; {
			pool = m.matchFirst(pool)
		}
	}
	return m.matches, ctx.Err()
}

// peer is a strand that fits the seed.
type peer struct {
	*strand
	fit
	partners []int32 // for each end of the seed, its own index or -1
}

// matchFirst finds the group of the pool's first strand, and returns what is left to match.
func (m *matcher) matchFirst(pool []*strand) []*strand {
	seed := pool[0]
	peers := m.peersOf(
		seed,
		slices.DeleteFunc(slices.Clone(pool[1:]), func(s *strand) bool { return !m.mayShareGroup(seed, s) }),
	)
	for i := range peers {
		peers[i].partners = pair(seed, peers[i])
	}
	peers = sameCollectives(peers)
	found := match{lanes: []*Lane{seed.Lane}, rows: make([][]int32, len(peers)+1), first: seed.depth == 0}
	for _, p := range peers {
		found.lanes = append(found.lanes, p.Lane)
	}
	for i, row := range seed.rows {
		if !slices.ContainsFunc(peers, func(p peer) bool { return p.partners[i] < 0 }) {
			found.rows[0] = append(found.rows[0], row)
			for n, p := range peers {
				found.rows[n+1] = append(found.rows[n+1], p.rows[p.partners[i]])
			}
		}
	}
	if len(peers) == 0 || len(found.rows[0]) == 0 || m.isRaggedEdge(found) {
		return pool[1:]
	}
	m.keep(found)
	rest := slices.DeleteFunc(
		pool[1:],
		func(s *strand) bool { return slices.ContainsFunc(peers, func(p peer) bool { return p.strand == s }) },
	)
	return append(rest, leftovers(seed, peers, found.lanes)...)
}

func (m *matcher) mayShareGroup(a, b *strand) bool {
	// Every stage has a group named tp, but a number names one group in the whole job.
	isNumbered := a.key.group != "" && strings.Trim(a.key.group, "0123456789") == ""
	sameStage := layout.Stage(a.worker) == layout.Stage(b.worker) || a.key.members != "" || isNumbered
	return sameStage && !m.areTwins(a.worker, b.worker) && !slices.Contains(a.peers, b.Lane)
}

func (m *matcher) areTwins(a, b trace.Worker) bool {
	return m.seats[a.ID] == m.seats[b.ID]
}

// peersOf returns the strands whose ends are the seed's, the best fit first and one for each seat.
func (m *matcher) peersOf(seed *strand, others []*strand) (peers []peer) {
	if len(others) == 0 {
		return nil
	}
	distance := func(s *strand) int {
		_, known := m.offsets[[2]int32{seed.worker.ID, s.worker.ID}]
		return slices.Index([]bool{known, s.worker.Host == seed.worker.Host, true}, true)
	}
	slices.SortStableFunc(others, func(a, b *strand) int { return cmp.Compare(distance(a), distance(b)) })
	chance, best := seed.chance(), math.Inf(1)
	all := stats.Map(others, func(s *strand) peer { return peer{strand: s, fit: noFit()} })
	certain := map[string]bool{} // the seats of those that fit beyond doubt
	for _, probes := range []int{hasty, thorough} {
		for i, p := range all {
			seat := m.seats[p.worker.ID]
			if certain[seat] {
				continue
			}
			all[i].fit = m.fit(seed, p.strand, chance, probes)
			best = min(best, all[i].spread)
			certain[seat] = all[i].spread <= chance/beyondDoubt
		}
	}
	fitting := slices.DeleteFunc(slices.Clone(all), func(p peer) bool { return !seed.accepts(p, chance, best) })
	if numbered := slices.DeleteFunc(
		all,
		func(p peer) bool { return !seed.sharesNumbers(p.strand) || p.overlap == 0 },
	); m.labelsSuffice(
		seed,
		numbered,
		fitting,
	) {
		return numbered
	}
	// Twins that fit equally well stay in order of distance.
	slices.SortStableFunc(fitting, func(a, b peer) int {
		return cmp.Compare(math.Max(a.spread, best*a.slack()), math.Max(b.spread, best*b.slack()))
	})
	taken := map[string]bool{}
	for _, p := range fitting {
		seat := m.seats[p.worker.ID]
		if !taken[seat] && (seed.size == 0 || len(peers)+1 < seed.size) {
			taken[seat] = true
			peers = append(peers, p)
		}
	}
	return peers
}

func (s *strand) sharesNumbers(other *strand) bool {
	return s.sequences != nil && other.sequences != nil && s.depth == 0 && other.depth == 0
}

func (m *matcher) fit(seed, other *strand, chance float64, probes int) fit {
	if !seed.sharesNumbers(other) {
		return seed.align(other.pattern, m.offsets[[2]int32{seed.worker.ID, other.worker.ID}], chance, probes)
	}
	partners := pairByNumber(seed, other)
	var offsets []int64
	anchor := 0
	for i, j := range partners {
		if j >= 0 && len(offsets) < judgedEnds/8 {
			anchor, offsets = i, append(offsets, other.pattern.ends[j]-seed.pattern.ends[i])
		}
	}
	if len(offsets) == 0 {
		return noFit()
	}
	f := seed.judge(other.pattern, fit{anchor: anchor, offset: stats.Median(offsets), prior: true})
	f.overlap = len(offsets)
	return f
}

// labelsSuffice reports whether numbered collectives can be of only one group, whatever their ends.
func (m *matcher) labelsSuffice(seed *strand, numbered, fitting []peer) bool {
	if len(stats.GroupBy(numbered, func(p peer) string { return m.seats[p.worker.ID] })) < len(numbered) {
		return false
	}
	if seed.size > 0 {
		return len(numbered) > 0 && len(numbered) < seed.size
	}
	return len(numbered) > 0 && (seed.key.members != "" || len(fitting) == 0 && seed.key.group != "")
}

// accepts applies the rule atop align.go. best is the least spread of any candidate.
func (s *strand) accepts(p peer, chance, best float64) bool {
	const near, veryNear = 50 * microsecond, 15 * microsecond
	duration := float64(stats.Median(s.durations[:min(len(s.durations), judgedEnds/4)]))
	if p.wanders && p.spread > chance/beyondDoubt {
		return false
	}
	if s.depth > 0 || p.depth > 0 { // a few leftovers fit a dense lane somewhere
		return p.spread <= min(chance, float64(p.spacing)/6, near*beyondDoubt)/beyondDoubt &&
			p.overlap*2 >= min(len(s.rows), len(p.rows))
	}
	if p.spread <= chance/2 && p.judged >= 3 {
		return p.spread <= max(near, duration/4)
	}
	return p.spread <= best*p.slack() && p.spread <= min(max(veryNear, duration/20), float64(s.spacing)/12)
}

func (m *matcher) keep(found match) {
	m.matches = append(m.matches, found)
	middle := len(found.rows[0]) / 2
	for a, lane := range found.lanes {
		for _, row := range found.rows[a] {
			lane.taken[row] = true
		}
		for b, other := range found.lanes {
			if pair := [2]int32{lane.worker.ID, other.worker.ID}; a != b {
				if _, known := m.offsets[pair]; !known {
					m.offsets[pair] = other.ends[found.rows[b][middle]] - lane.ends[found.rows[a][middle]]
				}
			}
		}
	}
}

// isRaggedEdge sees a rare kernel of a known group that some rank's capture missed.
func (m *matcher) isRaggedEdge(found match) bool {
	const few = 8
	has := func(in match, l *Lane) bool {
		return slices.ContainsFunc(in.lanes, func(other *Lane) bool { return other.worker.ID == l.worker.ID })
	}
	return len(found.rows[0]) < few && found.lanes[0].key.group == "" &&
		slices.ContainsFunc(m.matches, func(known match) bool {
			return len(known.lanes) > len(found.lanes) && len(known.rows[0]) >= few*len(found.rows[0]) &&
				!slices.ContainsFunc(found.lanes, func(l *Lane) bool { return !has(known, l) })
		})
}
