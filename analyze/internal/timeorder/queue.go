// Package timeorder puts scanned events in order of time, holding only those
// that a later batch could still precede.
package timeorder

import (
	"math"
	"slices"
)

// Queue sorts items as a scan's horizon passes them.
type Queue[T any] struct {
	start   func(T) int64
	compare func(a, b T) int
	visit   func(T)

	held, due []T
	horizon   int64
}

// New returns a queue that hands its items to visit in the order of compare,
// which must put earlier starts first.
func New[T any](start func(T) int64, compare func(a, b T) int, visit func(T)) *Queue[T] {
	return &Queue[T]{start: start, compare: compare, visit: visit, horizon: math.MinInt64}
}

// Add holds an item until the horizon passes it.
func (q *Queue[T]) Add(item T) { q.held = append(q.held, item) }

// Advance visits the items that start before the horizon.
func (q *Queue[T]) Advance(horizon int64) {
	if horizon <= q.horizon {
		return
	}
	q.horizon, q.due = horizon, q.due[:0]
	q.held = slices.DeleteFunc(q.held, func(item T) bool {
		due := q.start(item) < horizon
		if due {
			q.due = append(q.due, item)
		}
		return due
	})
	q.visitSorted(q.due)
}

// Finish visits all that remain.
func (q *Queue[T]) Finish() {
	q.visitSorted(q.held)
	q.held, q.due = nil, nil
}

func (q *Queue[T]) visitSorted(items []T) {
	slices.SortFunc(items, q.compare)
	for _, item := range items {
		q.visit(item)
	}
}
