package sheet

import (
	"hash/maphash"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// maxRemembered is as many rows as a spreadsheet holds, and bounds memory.
const maxRemembered = 1 << 20

var seed = maphash.MakeSeed()

// Repeats finds rows that have been pasted twice. No two real events agree in every cell, times included.
type Repeats struct {
	// slots is a hash table of the rows' hashes, with 0 for a free slot. A map would add a fifth to an import's time.
	slots      []uint64
	remembered int

	row      []byte
	count    int
	overflow bool
}

// Has reports whether the same row has come before, and remembers it.
func (r *Repeats) Has(cells []string) bool {
	if 2*r.remembered == len(r.slots) && r.remembered < maxRemembered {
		r.grow()
	}
	hash := max(r.hash(cells), 1)
	switch slot := r.slotFor(hash); {
	case *slot == hash:
		r.count++
		return true
	case r.remembered == maxRemembered:
		r.overflow = true
	default:
		*slot = hash
		r.remembered++
	}
	return false
}

// slotFor returns the slot that holds a hash, or the free one where it belongs.
func (r *Repeats) slotFor(hash uint64) *uint64 {
	mask := uint64(len(r.slots) - 1)
	at := hash & mask
	for r.slots[at] != 0 && r.slots[at] != hash {
		at = (at + 1) & mask
	}
	return &r.slots[at]
}

func (r *Repeats) grow() {
	const firstSize = 1 << 7
	old := r.slots
	r.slots = make([]uint64, max(firstSize, 2*len(old)))
	for _, hash := range old {
		if hash != 0 {
			*r.slotFor(hash) = hash
		}
	}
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
		target.Warnf(trace.DuplicateInput, "", "left out %d %s that repeat earlier ones", r.count, noun)
	}
}
