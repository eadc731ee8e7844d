package otlp

import (
	"context"
	"os"
	"strconv"
	"strings"

	sdk "go.opentelemetry.io/otel/sdk/trace"
)

// batcher is a span processor that sends spans in batches, and waits for each batch. The SDK's own processor drops
// spans when its queue is full or an export fails, and does not tell its caller.
type batcher struct {
	ctx      context.Context
	exporter sdk.SpanExporter
	maxSpans int

	// spans is the current batch, and bytes is an estimate of its encoded size.
	spans []sdk.ReadOnlySpan
	bytes int
	// delivered counts the spans that were sent, and truncated those that lost attributes or events to a limit.
	delivered, truncated int64
	// err is the first failure, after which nothing more is sent.
	err error
	// warning is the collector's latest complaint about a batch that it accepted.
	warning error
}

const (
	// maxBatchBytes is half of the 4 MiB that a collector accepts over gRPC.
	maxBatchBytes = 2 << 20
	// These estimate what encoding adds to a span and to each attribute.
	bytesPerSpan, bytesPerAttribute = 96, 24
)

// newBatcher returns a batcher whose batch size follows the SDK's environment variable.
func newBatcher(ctx context.Context, exporter sdk.SpanExporter) *batcher {
	maxSpans, err := strconv.Atoi(os.Getenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE"))
	if err != nil || maxSpans < 1 {
		maxSpans = sdk.DefaultMaxExportBatchSize
	}
	return &batcher{ctx: ctx, exporter: exporter, maxSpans: maxSpans}
}

// OnEnd adds a span to the batch, and sends the batch if it is full.
func (b *batcher) OnEnd(span sdk.ReadOnlySpan) {
	if span.DroppedAttributes()+span.DroppedEvents() > 0 {
		b.truncated++
	}
	b.spans = append(b.spans, span)
	b.bytes += len(span.Name()) + bytesPerSpan
	for _, a := range span.Attributes() {
		b.bytes += len(a.Key) + len(a.Value.AsString()) + bytesPerAttribute
	}
	if len(b.spans) >= b.maxSpans || b.bytes >= maxBatchBytes {
		_ = b.flush() // The error stays in b.err.
	}
}

// flush sends the current batch, unless an earlier one failed. It returns the first failure.
func (b *batcher) flush() error {
	if b.err == nil && len(b.spans) > 0 {
		b.err = b.exporter.ExportSpans(b.ctx, b.spans)
		// A partial success that rejects nothing is only a warning. The SDK does not export its type.
		if b.err != nil && strings.HasSuffix(b.err.Error(), "(0 spans rejected)") {
			b.warning = b.err
			b.err = nil
		}
		if b.err == nil {
			b.delivered += int64(len(b.spans))
		}
	}
	b.spans = b.spans[:0]
	b.bytes = 0
	return b.err
}

func (*batcher) OnStart(context.Context, sdk.ReadWriteSpan) {}
func (b *batcher) ForceFlush(context.Context) error         { return b.flush() }
func (b *batcher) Shutdown(context.Context) error           { return b.flush() }
