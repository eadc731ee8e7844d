// Package parallel spreads the analyzers' work over the cores.
package parallel

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
)

// Map maps items to results, a few at a time, which bounds memory too. A panic becomes an
// error, since the caller could not recover it, and may have a terminal to restore or a watch to keep.
func Map[In, Out any](ctx context.Context, items []In, do func(context.Context, In) (Out, error)) ([]Out, error) {
	return MapAtMost(ctx, Usual(), items, do)
}

// Usual is how many items Map takes at once.
func Usual() int { return min(runtime.GOMAXPROCS(0), 8) }

// MapAtMost is Map for items so large that fewer fit.
func MapAtMost[In, Out any](
	ctx context.Context,
	atOnce int,
	items []In,
	do func(context.Context, In) (Out, error),
) ([]Out, error) {
	results := make([]Out, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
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
