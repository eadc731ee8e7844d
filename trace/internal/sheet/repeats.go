package sheet

import (
	"hash/maphash"
	"strings"

	"github.com/kernelight/kernelight/trace/internal/intake"
)

// maxRemembered is as many rows as a spreadsheet holds, and bounds memory.
const maxRemembered = 1 << 20

// Repeats finds rows that have been pasted twice. No two real events agree in every cell, times included.
type Repeats struct {
	seen     map[uint64]struct{}
	hash     maphash.Hash
	count    int
	overflow bool
}

// Has reports whether the same row has come before, and remembers it.
func (r *Repeats) Has(cells []string) bool {
	r.hash.Reset()
	for _, cell := range cells {
		_, _ = r.hash.WriteString(strings.TrimSpace(cell)) // It cannot fail.
		_ = r.hash.WriteByte(0)
	}
	key := r.hash.Sum64()
	_, repeated := r.seen[key]
	switch {
	case repeated:
		r.count++
	case len(r.seen) == maxRemembered:
		r.overflow = true
	case r.seen == nil:
		r.seen = map[uint64]struct{}{key: {}}
	default:
		r.seen[key] = struct{}{}
	}
	return repeated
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
