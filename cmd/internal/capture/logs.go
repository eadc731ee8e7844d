package capture

import (
	"context"
	"errors"
	"io"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/rpc"
)

// ReadLogs passes each target's log to read, and returns why some could not be read. It fails only if none can be.
func (r Route) ReadLogs(
	ctx context.Context, out *console.Console, read func(name string, log io.Reader) error,
) (failures []error, err error) {
	options, err := r.connectOptions(ctx, out)
	if err != nil {
		return nil, err
	}
	outcomes, err := rpc.ReadLogs(ctx, r.Where, options, read)
	if err != nil {
		return nil, err
	}
	failures = withoutNils(outcomes)
	if len(failures) == len(outcomes) {
		return nil, errors.Join(failures...)
	}
	return failures, nil
}
