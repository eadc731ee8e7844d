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
	// timeTolerance is how many nanoseconds two formats of one recording can differ by on a time, since a table's
	// times have passed through a float.
	timeTolerance = 1000
	// minSharedKernels is the share of its kernels that one format of a recording must have in common with another.
	// It is below 1 because they may disagree on whether some tasks are kernels.
	minSharedKernels = 0.9
)

// eventKey is what two copies of an event have in common, in 16 bytes.
type eventKey struct {
	start    int64
	nameHash uint32
	duration uint32 // It holds only the low bits.
}

// compareKeys orders keys by name, then by start, and then by duration.
func compareKeys(a, b eventKey) int {
	if a.nameHash != b.nameHash {
		return cmp.Compare(a.nameHash, b.nameHash)
	}
	return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.duration, b.duration))
}

// readEventKeys fills the kernelKeys of all candidates, and the allKeys of the groups in which some have no kernels.
func readEventKeys(ctx context.Context, staged *trace.Reader, groups [][]*candidate) error {
	candidates := slices.Concat(groups...)
	keys, err := scanEventKeys(ctx, staged, candidates, []trace.Kind{trace.Kernel, trace.Collective})
	if err != nil {
		return err
	}
	for _, c := range candidates {
		c.kernelKeys = keys[c.ID]
	}

	hasOnlyOtherEvents := func(c *candidate) bool { return c.eventCount > 0 && c.kernelKeys == nil }
	var needAllKeys []*candidate
	for _, group := range groups {
		if slices.ContainsFunc(group, hasOnlyOtherEvents) {
			needAllKeys = append(needAllKeys, group...)
		}
	}
	keys, err = scanEventKeys(ctx, staged, needAllKeys, nil)
	for _, c := range needAllKeys {
		c.allKeys = keys[c.ID]
	}
	return err
}

// scanEventKeys returns the sorted keys of each candidate's events of the given kinds, or of all kinds for nil.
func scanEventKeys(
	ctx context.Context, staged *trace.Reader, candidates []*candidate, kinds []trace.Kind,
) (map[int32][]eventKey, error) {
	if len(candidates) == 0 {
		return nil, nil
	}
	query := trace.Query{Columns: trace.ColumnName, Kinds: kinds}
	isUntimed := map[int32]bool{}
	for _, c := range candidates {
		query.Workers = append(query.Workers, c.ID)
		isUntimed[c.ID] = c.Untimed
	}
	keysByWorker := map[int32][]eventKey{}
	hashByName := map[string]uint32{}
	err := staged.Scan(ctx, query, func(batch *trace.Batch) error {
		worker := batch.Worker[0]
		keys := keysByWorker[worker]
		ignoreStart := isUntimed[worker] // An untimed worker's starts only follow the order of the file's rows.
		for row := range batch.Len() {
			name := batch.Name.At(row)
			hash, cached := hashByName[name]
			if !cached {
				hash = crc32.ChecksumIEEE([]byte(name))
				hashByName[name] = hash
			}
			key := eventKey{start: batch.Start[row], nameHash: hash, duration: uint32(batch.Duration[row])}
			if ignoreStart {
				key.start = 0
			}
			keys = append(keys, key)
		}
		keysByWorker[worker] = keys
		return nil
	})
	for _, keys := range keysByWorker {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		slices.SortFunc(keys, compareKeys)
	}
	return keysByWorker, err
}

// keysToCompare returns the keys by which a candidate is compared, and the corresponding keys of another.
// Those are their kernels, unless this candidate has none.
func (c *candidate) keysToCompare(other *candidate) (own, others []eventKey) {
	if c.kernelKeys != nil {
		return c.kernelKeys, other.kernelKeys
	}
	return c.allKeys, other.allKeys
}

// isContainedIn reports whether another candidate has this one's events.
func (c *candidate) isContainedIn(other *candidate) bool {
	own, others := c.keysToCompare(other)
	if c.Format != other.Format && !c.Untimed && c.kernelKeys != nil {
		return containsMost(others, own)
	}
	if containsAll(others, own, 0) {
		return true
	}
	// This may be a copy that was truncated before its base time.
	baseTime := other.source.target.BaseTime()
	return baseTime != 0 && c.source.target.BaseTime() == 0 && containsAll(others, own, baseTime)
}

// containsAll reports whether whole has every key of part, once an offset is added to its start. Both are sorted.
func containsAll(whole, part []eventKey, offset int64) bool {
	for _, key := range part {
		key.start += offset
		i, found := slices.BinarySearchFunc(whole, key, compareKeys)
		if !found {
			return false
		}
		whole = whole[i+1:]
	}
	return true
}

// containsMost reports whether whole has at least minSharedKernels of the keys of part, within timeTolerance.
func containsMost(whole, part []eventKey) bool {
	allowedMisses := int(math.Round((1 - minSharedKernels) * float64(len(part))))
	for _, key := range part {
		if containsApproximately(whole, key) {
			continue
		}
		if allowedMisses == 0 {
			return false
		}
		allowedMisses--
	}
	return true
}

// containsApproximately reports whether sorted keys have one with the given key's name, and with its start and
// duration within timeTolerance.
func containsApproximately(keys []eventKey, key eventKey) bool {
	const maxTried = 8 // Few kernels of one name start within a microsecond of each other.
	earliest := eventKey{start: key.start - timeTolerance, nameHash: key.nameHash}
	first, _ := slices.BinarySearchFunc(keys, earliest, compareKeys)
	for _, other := range keys[first:min(first+maxTried, len(keys))] {
		difference := int32(other.duration - key.duration)
		hasSameDuration := max(difference, -difference) <= timeTolerance
		if other.nameHash == key.nameHash && other.start <= key.start+timeTolerance && hasSameDuration {
			return true
		}
	}
	return false
}

// sampleIndex saves comparing every pair of a group's workers. It has an entry for a few sample events of each
// candidate, and lists there the kept workers that have an event of that name at about that time.
type sampleIndex map[timeSlot][]*candidate

// timeSlot is an event's name, and its start rounded to twice timeTolerance.
type timeSlot struct {
	nameHash uint32
	number   int64
}

// slotOf returns the slot of a key, once an offset is added to its start.
func slotOf(key eventKey, offset int64) timeSlot {
	return timeSlot{nameHash: key.nameHash, number: (key.start + offset) / (2 * timeTolerance)}
}

// sampleSlots returns the slots in which a copy of the candidate's first, middle or last key may lie.
func (c *candidate) sampleSlots() []timeSlot {
	keys, _ := c.keysToCompare(c)
	if len(keys) == 0 {
		return nil
	}
	var slots []timeSlot
	for _, key := range []eventKey{keys[0], keys[len(keys)/2], keys[len(keys)-1]} {
		slots = append(slots, slotOf(key, -timeTolerance), slotOf(key, timeTolerance))
	}
	return slots
}

// newSampleIndex returns an index with an empty entry for each sample of each candidate.
func newSampleIndex(group []*candidate) sampleIndex {
	index := sampleIndex{}
	for _, c := range group {
		for _, slot := range c.sampleSlots() {
			index[slot] = nil
		}
	}
	return index
}

// addKept lists a worker that is not a duplicate under every entry that one of its events falls in. It does so with
// and without its base time, which a truncated copy lacks.
func (index sampleIndex) addKept(c *candidate) {
	offsets := []int64{0}
	if baseTime := c.source.target.BaseTime(); baseTime != 0 {
		offsets = append(offsets, -baseTime)
	}
	for _, offset := range offsets {
		index.addKeys(c, c.kernelKeys, offset)
		index.addKeys(c, c.allKeys, offset)
	}
}

func (index sampleIndex) addKeys(c *candidate, keys []eventKey, offset int64) {
	for _, key := range keys {
		slot := slotOf(key, offset)
		listed, isSampled := index[slot]
		if isSampled && (len(listed) == 0 || listed[len(listed)-1] != c) {
			index[slot] = append(listed, c)
		}
	}
}

// findOriginal returns a kept worker that has the candidate's events, or nil.
func (index sampleIndex) findOriginal(c *candidate) *candidate {
	// This bounds the work. Workers that are not copies do not share a microsecond by the hundred.
	const maxTriedPerSlot = 256
	tried := map[*candidate]bool{}
	for _, slot := range c.sampleSlots() {
		listed := index[slot]
		for _, other := range listed[max(0, len(listed)-maxTriedPerSlot):] {
			if !tried[other] && c.mayDuplicate(other) && c.isContainedIn(other) {
				return other
			}
			tried[other] = true
		}
	}
	return nil
}
