package intake

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// Links leads from one number to another, in a third of the memory of a map, since there is one for each event.
type Links struct {
	pairs  [][2]int64
	sorted bool
}

// Add links a key to a value.
func (l *Links) Add(key, value int64) {
	l.pairs, l.sorted = append(l.pairs, [2]int64{key, value}), false
}

// Of returns a key's first value. It is quick once all have been added.
func (l *Links) Of(key trace.Optional) trace.Optional {
	if !l.sorted {
		slices.SortStableFunc(l.pairs, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
		l.sorted = true
	}
	at, found := slices.BinarySearchFunc(
		l.pairs,
		key.Or(0),
		func(pair [2]int64, key int64) int { return cmp.Compare(pair[0], key) },
	)
	if !found || !key.Known() {
		return trace.Optional{}
	}
	return trace.Some(l.pairs[at][1])
}
