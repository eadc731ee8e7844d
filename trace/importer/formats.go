package importer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kernelight/kernelight/trace/internal/ascend"
	"github.com/kernelight/kernelight/trace/internal/chrome"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/kineto"
	"github.com/kernelight/kernelight/trace/internal/mctracer"
	"github.com/kernelight/kernelight/trace/internal/ncu"
	"github.com/kernelight/kernelight/trace/internal/nsys"
	"github.com/kernelight/kernelight/trace/internal/perfetto"
	"github.com/kernelight/kernelight/trace/internal/rocprof"
)

// formats are asked in this order. A new one is a package under internal, named here.
var formats = []intake.Format{
	perfetto.Format,
	nsys.Format,
	ncu.Format,
	rocprof.Format,
	kineto.Format,
	ascend.Format,
	mctracer.Format,
	chrome.Format,
}

var errOtherJSON = fmt.Errorf("%w: it is JSON, but with no list of trace events", intake.ErrUnknownFormat)

func recognise(ctx context.Context, in *intake.Input) (intake.Source, error) {
	const enough = 64 << 10
	head, err := in.Head(enough)
	if err := checkPacking(head); err != nil {
		return nil, err
	}
	head = bytes.TrimSpace(head)
	switch {
	case len(head) > 0:
	case errors.Is(err, io.EOF):
		return nil, intake.ErrEmpty
	case err != nil:
		return nil, err
	}
	for _, format := range formats {
		if source, err := format.Recognise(ctx, in); source != nil || err != nil {
			return source, err
		}
	}
	switch {
	case intake.IsDamage(err):
		return nil, fmt.Errorf("it is damaged before its first event: %w", err)
	case bytes.HasPrefix(head, []byte("{")) || bytes.HasPrefix(head, []byte("[")):
		return nil, errOtherJSON
	}
	return nil, fmt.Errorf(
		"%w: %w, nor a database or a table that a known profiler writes",
		intake.ErrUnknownFormat,
		intake.ErrNotJSON,
	)
}
