package importkit

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// IDMap maps integers to integers. It is a sorted slice that takes a third of the memory of a Go map, which matters
// because it may hold an entry for each event. Add all entries before the first Get.
type IDMap struct {
	entries []idEntry
	sorted  bool
}

type idEntry struct{ key, value int64 }

// Add maps a key to a value.
func (m *IDMap) Add(key, value int64) {
	m.entries = append(m.entries, idEntry{key, value})
	m.sorted = false
}

// Get returns the first value that was added for a key. The result is unknown if the key is unknown or absent.
func (m *IDMap) Get(key trace.Optional) trace.Optional {
	if !m.sorted {
		slices.SortStableFunc(m.entries, func(a, b idEntry) int { return cmp.Compare(a.key, b.key) })
		m.sorted = true
	}
	compareKey := func(entry idEntry, key int64) int { return cmp.Compare(entry.key, key) }
	i, found := slices.BinarySearchFunc(m.entries, key.Or(0), compareKey)
	if !found || !key.Known() {
		return trace.Optional{}
	}
	return trace.Some(m.entries[i].value)
}
