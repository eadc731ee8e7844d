package capture

import (
	"context"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

// SampleRails samples the RDMA rails of every target over one window, and summarizes them.
// Ending ctx ends the window early.
func SampleRails(
	ctx context.Context,
	route Route,
	options rpc.RecordOptions,
	out *console.Console,
) (*inspect.RailReport, error) {
	cluster, err := route.connect(ctx, out)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	options.RailsOnly = true
	options.Progress = func(p rpc.Progress) {
		out.Progress("%.1f s of %v", min(p.Elapsed, options.Duration).Seconds(), options.Duration)
	}
	reader, err := trace.Temporary(func(w *trace.Writer) error { // It has no worker, so it is never flushed.
		_, err := cluster.Record(ctx, w, options)
		return err
	})
	out.EndProgress()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return inspect.SummarizeRails(context.WithoutCancel(ctx), reader)
}
