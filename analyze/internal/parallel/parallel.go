// Package parallel spreads the analyzers' work over the CPU cores.
package parallel

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
)

// maxConcurrency bounds memory on a machine with many cores, because each task may hold a worker's whole timeline.
const maxConcurrency = 8

// Map calls do on each item, a few at a time, and returns the results in the items' order. The first error
// cancels the rest. A panic becomes an error, because the caller could not recover it from another goroutine,
// and may have a terminal to restore or a watch to keep running.
func Map[In, Out any](ctx context.Context, items []In, do func(context.Context, In) (Out, error)) ([]Out, error) {
	return MapAtMost(ctx, DefaultConcurrency(), items, do)
}

// DefaultConcurrency returns the number of items that Map works on at once.
func DefaultConcurrency() int { return min(runtime.GOMAXPROCS(0), maxConcurrency) }

// MapAtMost is like Map, but works on at most concurrency items at once.
func MapAtMost[In, Out any](
	ctx context.Context,
	concurrency int,
	items []In,
	do func(context.Context, In) (Out, error),
) ([]Out, error) {
	results := make([]Out, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	for i, item := range items {
		group.Go(func() (err error) {
			defer func() {
				if cause := recover(); cause != nil {
					err = fmt.Errorf("an analyzer has a bug: %v\n%s", cause, debug.Stack())
				}
			}()
			if ctx.Err() != nil {
				return ctx.Err()
			}
			results[i], err = do(ctx, item)
			return err
		})
	}
	return results, group.Wait()
}
