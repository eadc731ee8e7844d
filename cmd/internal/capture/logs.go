package capture

import (
	"context"
	"io"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/rpc"
)

// ReadLogs passes each place's log to read, and fails only if no place can be reached.
func (r Route) ReadLogs(ctx context.Context, out *console.Console, read func(name string, log io.Reader) error) error {
	options, err := r.options(ctx, out)
	if err != nil {
		return err
	}
	outcomes, err := rpc.ReadLogs(ctx, r.Where, options, read)
	if err != nil {
		return err
	}
	return warnOrFail(outcomes, out)
}
