package capture

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/rpc"
)

// Route says where the workers are, and how to get there.
type Route struct {
	rpc.Where
	rpc.ConnectOptions
}

// connect starts an agent in each place. Even on this machine that is a process
// of its own, reached over its standard streams.
func (r Route) connect(ctx context.Context, out *console.Console) (rpc.Cluster, error) {
	options, err := r.options(ctx, out)
	if err != nil {
		return nil, err
	}
	return rpc.Connect(ctx, r.Where, options)
}

// reach is connect for a capture, which goes on without the places that fail unless all do.
func (r Route) reach(ctx context.Context, out *console.Console) (rpc.Cluster, error) {
	cluster, err := r.connect(ctx, out)
	if err == nil {
		err = warnOrFail(onEach(cluster, rpc.Link.Err), out)
	}
	if err != nil {
		cluster.Close()
	}
	return cluster, err
}

// options takes the end of ctx for an interrupt, unless the route has its own.
func (r Route) options(ctx context.Context, out *console.Console) (options rpc.ConnectOptions, err error) {
	if r.Interrupt == nil {
		r.Interrupt = ctx
	}
	r.Program, err = os.Executable()
	r.Note = func(text string) { out.Say("%s", text) }
	return r.ConnectOptions, err
}

// onEach calls visit for all links at once, and returns the results in their order.
func onEach[T any](cluster rpc.Cluster, visit func(rpc.Link) T) []T {
	results := make([]T, len(cluster))
	var group sync.WaitGroup
	for i, link := range cluster {
		group.Go(func() { results[i] = visit(link) })
	}
	group.Wait()
	return results
}

// warnOrFail takes each place's error or nil, and fails only if none is left.
func warnOrFail(errs []error, out *console.Console) error {
	failures := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil })
	if len(failures) == len(errs) {
		return errors.Join(failures...)
	}
	for _, failure := range failures {
		out.Say("warning: %v", failure)
	}
	return nil
}
