// Package timeorder puts the events of a trace scan in order of start time, in bounded memory.
//
// A scan gives its events in no set order, but each batch has a horizon: no event of that batch or of a later one
// starts before it. So only the events from the horizon on have to be held. For each batch, call Queue.Advance with
// its horizon and Queue.Add with its events. After the scan, call Queue.Finish.
package timeorder

import (
	"cmp"
	"math"
	"slices"
)

// Queue holds items until a scan's horizon passes them, and then visits them in order.
type Queue[T any] struct {
	start   func(T) int64
	compare func(a, b T) int
	visit   func(T)

	held []T
	// unsorted is false while held is already in order, as the events of one stream usually are.
	unsorted bool
	// leftOver is how many items were still held after the last call of Advance that did any work.
	leftOver int

	// These buffers are kept only so that their memory is reused.
	due             []T
	keys, spareKeys []sortKey
}

// New returns a queue that passes its items to visit in the order of compare, which must put earlier starts first.
// Items that compare equal are visited in the order in which they were added.
func New[T any](start func(T) int64, compare func(a, b T) int, visit func(T)) *Queue[T] {
	return &Queue[T]{start: start, compare: compare, visit: visit}
}

// Add holds an item until the horizon passes it.
func (q *Queue[T]) Add(item T) {
	if !q.unsorted && len(q.held) > 0 {
		q.unsorted = q.compare(q.held[len(q.held)-1], item) > 0
	}
	q.held = append(q.held, item)
}

// Advance visits the items that start before the horizon. It may leave them for a later call, until the number of
// held items has doubled. Otherwise a horizon that stalls would make it search the same items again and again.
func (q *Queue[T]) Advance(horizon int64) {
	switch {
	case !q.unsorted:
		visited := 0
		for visited < len(q.held) && q.start(q.held[visited]) < horizon {
			q.visit(q.held[visited])
			visited++
		}
		q.held = slices.Delete(q.held, 0, visited)
	case len(q.held) < 2*q.leftOver:
		return
	default:
		q.sortAndVisit(q.takeItemsBefore(horizon))
		q.unsorted = !slices.IsSortedFunc(q.held, q.compare)
	}
	q.leftOver = len(q.held)
}

// Finish visits all the items that remain, and leaves the queue empty.
func (q *Queue[T]) Finish() {
	if q.unsorted {
		q.sortAndVisit(q.held)
	} else {
		for _, item := range q.held {
			q.visit(item)
		}
	}
	*q = *New(q.start, q.compare, q.visit)
}

// takeItemsBefore removes the held items that start before the horizon, and returns them in the order of adding.
func (q *Queue[T]) takeItemsBefore(horizon int64) []T {
	q.due = q.due[:0]
	q.held = slices.DeleteFunc(q.held, func(item T) bool {
		isDue := q.start(item) < horizon
		if isDue {
			q.due = append(q.due, item)
		}
		return isDue
	})
	return q.due
}

// sortKey stands for one item while sorting, so that large items are not moved.
type sortKey struct {
	start int64
	index int
}

// sortAndVisit visits items in order. It sorts by start time first, and calls compare only to break ties.
func (q *Queue[T]) sortAndVisit(items []T) {
	q.keys = q.keys[:0]
	for i, item := range items {
		q.keys = append(q.keys, sortKey{q.start(item), i})
	}
	q.sortKeysByStart()
	breakTie := func(a, b sortKey) int {
		return cmp.Or(q.compare(items[a.index], items[b.index]), cmp.Compare(a.index, b.index))
	}
	for rest := q.keys; len(rest) > 0; {
		tied := 1
		for tied < len(rest) && rest[tied].start == rest[0].start {
			tied++
		}
		if tied > 1 {
			slices.SortFunc(rest[:tied], breakTie)
		}
		for _, key := range rest[:tied] {
			q.visit(items[key.index])
		}
		rest = rest[tied:]
	}
}

const (
	// radixBits is how many bits of the start time each pass sorts by. The buckets of 11 bits fit in the L1 cache.
	radixBits    = 11
	radixBuckets = 1 << radixBits
	// minRadixKeys is the size below which clearing the buckets costs more than a comparison sort does.
	minRadixKeys = 256
)

// sortKeysByStart sorts q.keys. It uses a radix sort, which is several times as fast as a comparison sort.
func (q *Queue[T]) sortKeysByStart() {
	if len(q.keys) < minRadixKeys {
		slices.SortFunc(q.keys, func(a, b sortKey) int { return cmp.Compare(a.start, b.start) })
		return
	}
	earliest, latest := int64(math.MaxInt64), int64(math.MinInt64)
	for _, key := range q.keys {
		earliest = min(earliest, key.start)
		latest = max(latest, key.start)
	}
	q.spareKeys = slices.Grow(q.spareKeys[:0], len(q.keys))[:len(q.keys)]
	for shift := 0; uint64(latest-earliest)>>shift > 0; shift += radixBits {
		radixPass(q.spareKeys, q.keys, earliest, shift)
		q.keys, q.spareKeys = q.spareKeys, q.keys
	}
}

// radixPass copies keys into sorted, in a stable order by one digit of their time since earliest.
// The digit is the radixBits bits from shift up.
func radixPass(sorted, keys []sortKey, earliest int64, shift int) {
	var next [radixBuckets]int
	for _, key := range keys {
		next[uint64(key.start-earliest)>>shift%radixBuckets]++
	}
	offset := 0
	for bucket, count := range next {
		next[bucket] = offset
		offset += count
	}
	for _, key := range keys {
		bucket := uint64(key.start-earliest) >> shift % radixBuckets
		sorted[next[bucket]] = key
		next[bucket]++
	}
}
