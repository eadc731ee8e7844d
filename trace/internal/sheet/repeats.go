package sheet

import (
	"hash/maphash"
	"strings"

	"github.com/kernelight/kernelight/trace/internal/intake"
)

// maxRemembered is as many rows as a spreadsheet holds, and bounds memory.
const maxRemembered = 1 << 20

var seed = maphash.MakeSeed()

// Repeats finds rows that have been pasted twice. No two real events agree in every cell, times included.
type Repeats struct {
	// A row whose start is later than all before it is no repeat. Its hash waits in unsearched, so that a file
	// that is in order of time is never searched.
	latest     string
	unsearched []uint64
	seen       map[uint64]struct{}

	row      []byte
	count    int
	overflow bool
}

// Has reports whether the same row has come before, and remembers it. The start is one of its cells, or "".
func (r *Repeats) Has(cells []string, start string) bool {
	isLatest := len(start) > len(r.latest) || len(start) == len(r.latest) && start > r.latest
	if isLatest && r.overflow {
		return false
	}
	hash := r.hash(cells)
	if !isLatest && r.search(hash) {
		r.count++
		return true
	}
	if len(r.seen)+len(r.unsearched) == maxRemembered {
		r.overflow = true
		return false
	}
	if isLatest {
		r.latest = start
	}
	r.unsearched = append(r.unsearched, hash)
	return false
}

func (r *Repeats) search(hash uint64) bool {
	if r.seen == nil {
		r.seen = map[uint64]struct{}{}
	}
	for _, earlier := range r.unsearched {
		r.seen[earlier] = struct{}{}
	}
	r.unsearched = r.unsearched[:0]
	_, found := r.seen[hash]
	return found
}

func (r *Repeats) hash(cells []string) uint64 {
	r.row = r.row[:0]
	for _, cell := range cells {
		r.row = append(append(r.row, strings.TrimSuffix(cell, "\t")...), 0) // Ascend ends its times with a tab.
	}
	return maphash.Bytes(seed, r.row)
}

// Warn stores how many were found, if any were. The noun says what they are.
func (r *Repeats) Warn(target *intake.Target, noun string) {
	switch {
	case r.count == 0:
	case r.overflow:
		target.Warnf("repeated-rows", "Import the profiler's own file.",
			"left out %d %s that repeat earlier ones; any that repeat one after the first %d count twice",
			r.count, noun, maxRemembered)
	default:
		target.Warnf(intake.DuplicateInput, "", "left out %d %s that repeat earlier ones", r.count, noun)
	}
}
