package csvtable

import (
	"hash/maphash"
	"strings"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

var repeatedRows = finding.Register("repeated-rows", "import",
	"A CSV file repeats rows, and is too long for every repeat to be found, so some events may count twice.")

// maxRememberedRows bounds memory. It is as many rows as a spreadsheet holds.
const maxRememberedRows = 1 << 20

var hashSeed = maphash.MakeSeed()

// DuplicateDetector finds rows that have been pasted twice. No two real events agree in every cell, times included.
// Its zero value is ready to use.
type DuplicateDetector struct {
	// slots is an open-addressing table of the rows' hashes, with 0 for a free slot. A Go map would add a fifth to
	// the time of an import.
	slots      []uint64
	remembered int
	overflowed bool

	duplicates int
	rowBuffer  []byte
}

// IsDuplicate reports whether the same row has been passed before. If not, it remembers the row.
func (d *DuplicateDetector) IsDuplicate(cells []string) bool {
	isHalfFull := 2*d.remembered == len(d.slots)
	if isHalfFull && d.remembered < maxRememberedRows {
		d.grow()
	}
	hash := d.hashRow(cells)
	slot := d.slotFor(hash)
	switch {
	case *slot == hash:
		d.duplicates++
		return true
	case d.remembered == maxRememberedRows:
		d.overflowed = true
	default:
		*slot = hash
		d.remembered++
	}
	return false
}

// slotFor returns the slot that holds a hash, or else the free slot where it belongs.
func (d *DuplicateDetector) slotFor(hash uint64) *uint64 {
	mask := uint64(len(d.slots) - 1)
	i := hash & mask
	for d.slots[i] != 0 && d.slots[i] != hash {
		i = (i + 1) & mask
	}
	return &d.slots[i]
}

// grow doubles the number of slots.
func (d *DuplicateDetector) grow() {
	const firstSize = 1 << 7
	old := d.slots
	d.slots = make([]uint64, max(firstSize, 2*len(old)))
	for _, hash := range old {
		if hash != 0 {
			*d.slotFor(hash) = hash
		}
	}
}

// hashRow returns a hash of the cells that is never 0.
func (d *DuplicateDetector) hashRow(cells []string) uint64 {
	d.rowBuffer = d.rowBuffer[:0]
	for _, cell := range cells {
		d.rowBuffer = append(d.rowBuffer, strings.TrimSuffix(cell, "\t")...) // Ascend ends its times with a tab.
		d.rowBuffer = append(d.rowBuffer, 0)
	}
	return max(maphash.Bytes(hashSeed, d.rowBuffer), 1)
}

// Warn gives the target a warning if any duplicates were found. The noun says what the rows are.
func (d *DuplicateDetector) Warn(target *importkit.Target, noun string) {
	switch {
	case d.duplicates == 0:
	case d.overflowed:
		target.Warnf(repeatedRows, "Import the profiler's own file.",
			"left out %d %s that repeat earlier ones; any that repeat one after the first %d count twice",
			d.duplicates, noun, maxRememberedRows)
	default:
		target.Warnf(trace.DuplicateInput, "", "left out %d %s that repeat earlier ones", d.duplicates, noun)
	}
}
