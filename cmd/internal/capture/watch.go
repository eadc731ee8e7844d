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

// Watch feeds a watcher until ctx ends.
func Watch(
	ctx context.Context,
	options Options,
	schedule collector.Schedule,
	watcher rpc.Watcher,
	out *console.Console,
) error {
	connect, err := options.Route.options(ctx, out)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var warning *time.Timer // a watch has no end to wait for
	warn := func() {
		mu.Lock()
		defer mu.Unlock()
		options.warnOfUnmatched(out)
	}
	options.Adjust = func(w *trace.Worker) {
		mu.Lock()
		defer mu.Unlock()
		options.override(w)
		if warning == nil {
			warning = time.AfterFunc(options.Route.Timeout, warn) // by when the other places have answered
		}
	}
	defer func() {
		if warning != nil && warning.Stop() {
			warn()
		}
	}()
	return rpc.Watch(ctx, options.Route.Where, connect, options.RecordOptions, schedule, watcher)
}
