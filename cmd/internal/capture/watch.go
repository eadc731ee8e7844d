package capture

import (
	"context"
	"sync"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

// Watch runs rpc.Watch along the route until ctx ends, and applies the user's overrides to each worker.
func Watch(
	ctx context.Context,
	options Options,
	schedule collector.Schedule,
	watcher rpc.Watcher,
	out *console.Console,
) error {
	connect, err := options.Route.connectOptions(ctx, out)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	// A watch has no end at which to warn of unmatched overrides. So it warns one connection timeout
	// after the first worker appears, by when the other targets have answered.
	var warning *time.Timer
	warn := func() {
		mu.Lock()
		defer mu.Unlock()
		options.warnOfUnmatchedOverrides(out)
	}
	options.Adjust = func(w *trace.Worker) {
		mu.Lock()
		defer mu.Unlock()
		options.applyOverrides(w)
		if warning == nil {
			warning = time.AfterFunc(options.Route.Timeout, warn)
		}
	}
	defer func() {
		if warning != nil && warning.Stop() {
			warn()
		}
	}()
	return rpc.Watch(ctx, options.Route.Where, connect, options.RecordOptions, schedule, watcher)
}
