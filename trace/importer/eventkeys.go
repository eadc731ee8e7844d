package importer

import (
	"cmp"
	"context"
	"hash/crc32"
	"math"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

const (
	// rounding is how far two formats of one recording can differ on a time, since a table's have been through a float.
	rounding = 1000
	// minSharedKernels is the share of its kernels that one format must have in common with another of the same
	// recording. They may disagree on whether some tasks are kernels.
	minSharedKernels = 0.9
)

// eventKey is what two copies of an event share.
type eventKey struct {
	start    int64
	name     uint32 // a checksum
	duration uint32 // its low bits
}

func compareKeys(a, b eventKey) int {
	if a.name != b.name {
		return cmp.Compare(a.name, b.name)
	}
	return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.duration, b.duration))
}

// readKeys reads the candidates' kernels, and their other events where those are needed.
func readKeys(ctx context.Context, staged *trace.Reader, groups [][]*candidate) error {
	err := scanKeys(ctx, staged, slices.Concat(groups...), true)
	if err != nil {
		return err
	}
	var needOthers []*candidate
	for _, group := range groups {
		if slices.ContainsFunc(group, func(c *candidate) bool { return c.events > 0 && c.kernels == nil }) {
			needOthers = append(needOthers, group...)
		}
	}
	return scanKeys(ctx, staged, needOthers, false)
}

func scanKeys(ctx context.Context, staged *trace.Reader, candidates []*candidate, kernels bool) error {
	if len(candidates) == 0 {
		return nil
	}
	query := trace.Query{Columns: trace.ColumnName, Kinds: []trace.Kind{trace.Kernel, trace.Collective}}
	if !kernels {
		query.Kinds = nil
	}
	keys := map[int32]*[]eventKey{}
	for _, c := range candidates {
		keys[c.ID] = &c.others
		if kernels {
			keys[c.ID] = &c.kernels
		}
		query.Workers = append(query.Workers, c.ID)
	}
	untimed := map[int32]bool{}
	for _, c := range candidates {
		untimed[c.ID] = c.Untimed
	}
	checksums := map[string]uint32{}
	err := staged.Scan(ctx, query, func(b *trace.Batch) error {
		list, isUntimed := keys[b.Worker[0]], untimed[b.Worker[0]]
		for row := range b.Len() {
			name := b.Name.At(row)
			checksum, known := checksums[name]
			if !known {
				checksum = crc32.ChecksumIEEE([]byte(name))
				checksums[name] = checksum
			}
			key := eventKey{b.Start[row], checksum, uint32(b.Duration[row])}
			if isUntimed { // Its starts only follow the order of the file's rows.
				key.start = 0
			}
			*list = append(*list, key)
		}
		return nil
	})
	for _, list := range keys {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		slices.SortFunc(*list, compareKeys)
	}
	return err
}

// compared returns the keys by which a candidate is compared, and those of another that must hold them.
func (c *candidate) compared(with *candidate) (own, others []eventKey) {
	if c.kernels != nil {
		return c.kernels, with.kernels
	}
	return c.others, with.others
}

// isPartOf reports whether another candidate has this one's events.
func (c *candidate) isPartOf(other *candidate) bool {
	own, others := c.compared(other)
	if c.Format != other.Format && !c.Untimed && c.kernels != nil {
		return containsMost(others, own)
	}
	base := other.source.target.Base()
	return containsAll(others, own, 0) || base != 0 && c.source.target.Base() == 0 && containsAll(others, own, base)
}

// containsAll looks for each key of part, moved by an offset, in whole.
func containsAll(whole, part []eventKey, offset int64) bool {
	for _, key := range part {
		key.start += offset
		at, found := slices.BinarySearchFunc(whole, key, compareKeys)
		if !found {
			return false
		}
		whole = whole[at+1:]
	}
	return true
}

func containsMost(whole, part []eventKey) bool {
	const mostTried = 8 // Few kernels of one name begin within a microsecond.
	allowed := int(math.Round((1 - minSharedKernels) * float64(len(part))))
	for _, key := range part {
		at, _ := slices.BinarySearchFunc(whole, eventKey{start: key.start - rounding, name: key.name}, compareKeys)
		found := slices.ContainsFunc(whole[at:min(at+mostTried, len(whole))], func(other eventKey) bool {
			apart := int32(other.duration - key.duration)
			return other.name == key.name && other.start <= key.start+rounding && max(apart, -apart) <= rounding
		})
		if found {
			continue
		}
		if allowed == 0 {
			return false
		}
		allowed--
	}
	return true
}

// keyIndex spares a group the comparison of every pair. It knows which of the workers that have been added have an
// event near one of a few of each candidate's.
type keyIndex map[indexKey][]*candidate

type indexKey struct {
	name uint32
	slot int64
}

func slotOf(key eventKey, offset int64) indexKey {
	return indexKey{key.name, (key.start + offset) / (2 * rounding)}
}

// samples returns a few of the keys by which a candidate is compared.
func (c *candidate) samples() []eventKey {
	own, _ := c.compared(c)
	if len(own) == 0 {
		return nil
	}
	return []eventKey{own[0], own[len(own)/2], own[len(own)-1]}
}

func newKeyIndex(group []*candidate) keyIndex {
	index := keyIndex{}
	for _, c := range group {
		for _, key := range c.samples() {
			index[slotOf(key, -rounding)], index[slotOf(key, rounding)] = nil, nil
		}
	}
	return index
}

func (index keyIndex) add(c *candidate) {
	for _, offset := range slices.Compact([]int64{0, -c.source.target.Base()}) {
		for _, keys := range [][]eventKey{c.kernels, c.others} {
			for _, key := range keys {
				slot := slotOf(key, offset)
				holders, wanted := index[slot]
				if wanted && (len(holders) == 0 || holders[len(holders)-1] != c) {
					index[slot] = append(holders, c)
				}
			}
		}
	}
}

// originalOf returns a worker that has been added and has the candidate's events, or nil.
func (index keyIndex) originalOf(c *candidate) *candidate {
	// mostTried bounds the work. Real workers that are no copies do not share a microsecond by the hundred.
	const mostTried = 256
	tried := map[*candidate]bool{}
	for _, key := range c.samples() {
		for _, offset := range []int64{-rounding, rounding} {
			holders := index[slotOf(key, offset)]
			for _, other := range holders[max(0, len(holders)-mostTried):] {
				if !tried[other] && !c.differsFrom(other) && c.isPartOf(other) {
					return other
				}
				tried[other] = true
			}
		}
	}
	return nil
}
