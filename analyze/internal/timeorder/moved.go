// Package timeorder has moved to the root internal directory.
package timeorder

import "github.com/kernelight/kernelight/internal/timeorder"

// New forwards to the new package.
func New[T any](start func(T) int64, compare func(a, b T) int, visit func(T)) *timeorder.Queue[T] {
	return timeorder.New(start, compare, visit)
}
