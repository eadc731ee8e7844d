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

// connect starts an agent on each target. Even on this machine the agent is a process of its own.
func (r Route) connect(ctx context.Context, out *console.Console) (rpc.Cluster, error) {
	options, err := r.connectOptions(ctx, out)
	if err != nil {
		return nil, err
	}
	return rpc.Connect(ctx, r.Where, options)
}

// connectAny is connect for a capture. It warns of each target that fails, and returns an error only if all do.
func (r Route) connectAny(ctx context.Context, out *console.Console) (rpc.Cluster, error) {
	cluster, err := r.connect(ctx, out)
	if err == nil {
		err = warnOrFail(mapLinks(cluster, rpc.Link.Err), out)
	}
	if err != nil {
		cluster.Close()
	}
	return cluster, err
}

// connectOptions completes the route's options with this program's path and the console. Unless the route has its own
// Interrupt, the end of ctx counts as one.
func (r Route) connectOptions(ctx context.Context, out *console.Console) (options rpc.ConnectOptions, err error) {
	if r.Interrupt == nil {
		r.Interrupt = ctx
	}
	r.Program, err = os.Executable()
	r.Note = func(text string) { out.Printf("%s", text) }
	return r.ConnectOptions, err
}

// mapLinks calls visit for all links at once, and returns the results in their order.
func mapLinks[T any](cluster rpc.Cluster, visit func(rpc.Link) T) []T {
	results := make([]T, len(cluster))
	var group sync.WaitGroup
	for i, link := range cluster {
		group.Go(func() { results[i] = visit(link) })
	}
	group.Wait()
	return results
}

// warnOrFail takes each target's error or nil. If every target failed it returns their errors, and otherwise it prints
// those errors as warnings.
func warnOrFail(errs []error, out *console.Console) error {
	failures := withoutNils(errs)
	if len(failures) == len(errs) {
		return errors.Join(failures...)
	}
	for _, failure := range failures {
		out.Printf("warning: %v", failure)
	}
	return nil
}

// withoutNils returns the errors that are not nil.
func withoutNils(errs []error) []error {
	return slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil })
}
