package otlp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	api "go.opentelemetry.io/otel/trace"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/exportsource"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// noParent makes a span the root of a new OpenTelemetry trace.
var noParent api.SpanContext

// spanWriter turns events into spans. Each request and each step is the root of its own OpenTelemetry trace,
// because one step serves many requests.
type spanWriter struct {
	source      *exportsource.Source
	batcher     *batcher
	withKernels bool

	// Each scanner has one group for each worker.
	hostEvents, deviceWork *exportsource.GroupScanner

	// tracer makes the spans of the current worker.
	tracer api.Tracer
	// markedSteps holds the spans of the current process's Step events, by their start.
	markedSteps map[int64]api.SpanContext

	// These count spans for the notes.
	unsampled, untimed, undated int64
}

// writeAll writes the spans of all workers, one process after another.
func (w *spanWriter) writeAll(ctx context.Context) error {
	workers := w.source.Reader.Workers()
	// One worker of each process holds the Step events of all, so it must come first.
	slices.SortStableFunc(workers, func(a, b trace.Worker) int {
		return cmp.Or(
			cmp.Compare(exportsource.HostWorker(a), exportsource.HostWorker(b)),
			cmp.Compare(a.SharesProcessWith.Or(-1), b.SharesProcessWith.Or(-1)),
		)
	})
	var groups [][]int32
	for _, worker := range workers {
		groups = append(groups, []int32{worker.ID})
	}
	w.hostEvents = exportsource.NewGroupScanner(w.source.Reader, groups, []trace.Kind{trace.Request, trace.Step})
	w.deviceWork = exportsource.NewGroupScanner(w.source.Reader, groups, exportsource.DeviceKinds)
	for i, worker := range workers {
		if i == 0 || exportsource.HostWorker(worker) != exportsource.HostWorker(workers[i-1]) {
			w.markedSteps = map[int64]api.SpanContext{}
		}
		if err := w.writeWorker(ctx, i, worker); err != nil {
			return err
		}
	}
	return nil
}

// writeWorker writes the requests, the steps and, if asked, the device work of the worker that is a scanner's group.
func (w *spanWriter) writeWorker(ctx context.Context, group int, worker trace.Worker) (err error) {
	w.tracer, err = w.newTracer(ctx, worker)
	if err != nil {
		return err
	}
	if err := w.scan(ctx, w.hostEvents, group, w.writeHostEvent); err != nil {
		return err
	}
	stepSpans := w.writeInferredSteps(ctx, w.source.Workers[worker.ID].Steps)
	if !w.withKernels {
		return w.batcher.err
	}
	shortName := exportsource.Memoize(kernelclass.Short)
	return w.scan(ctx, w.deviceWork, group, func(b *trace.Batch, row int) {
		if worker.Untimed {
			w.untimed++
			return
		}
		parent := noParent
		if step := w.source.StepIndex(b, row); step >= 0 {
			parent = stepSpans[step]
		}
		e := b.Event(row)
		name := cmp.Or(shortName(e.Name), e.Kind.String())
		endSpan(w.startSpan(parent, name, e.Start, api.SpanKindInternal, eventAttributes(&e)), e.Start+e.Duration)
	})
}

// newTracer returns a tracer whose resource describes a worker.
func (w *spanWriter) newTracer(ctx context.Context, worker trace.Worker) (api.Tracer, error) {
	// The environment's values come last, and so override ours.
	workerResource, err := resource.New(ctx,
		resource.WithAttributes(workerAttributes(w.source, worker)...),
		resource.WithTelemetrySDK(),
		resource.WithFromEnv(),
	)
	if errors.Is(err, resource.ErrPartialResource) {
		return nil, errors.New("OTEL_RESOURCE_ATTRIBUTES must be a list such as key=value,other=value")
	}
	if err != nil {
		return nil, err
	}
	provider := sdk.NewTracerProvider(sdk.WithResource(workerResource), sdk.WithSpanProcessor(w.batcher))
	return provider.Tracer("kernelight"), nil
}

// writeInferredSteps writes a span for each step that has no Step event. It returns the span of every step,
// whether marked or inferred, to be the parent of its device work.
func (w *spanWriter) writeInferredSteps(ctx context.Context, steps []exportsource.Step) []api.SpanContext {
	spans := make([]api.SpanContext, len(steps))
	for i, step := range steps {
		if step.MarkNS.Known() {
			spans[i] = w.markedSteps[step.MarkNS.Or(0)]
		} else if !step.Omitted && ctx.Err() == nil {
			name := cmp.Or(step.Phase, "step")
			span := w.startSpan(noParent, name, step.StartNS, api.SpanKindInternal, inferredStepAttributes(i, step))
			spans[i] = endSpan(span, step.EndNS)
		}
	}
	return spans
}

// scan calls write for each event of a scanner's group, until the export fails or is cancelled.
func (w *spanWriter) scan(
	ctx context.Context, scanner *exportsource.GroupScanner, group int, write func(b *trace.Batch, row int),
) error {
	return scanner.Scan(ctx, group, func(b *trace.Batch) error {
		for row := 0; row < b.Len() && w.batcher.err == nil && ctx.Err() == nil; row++ {
			write(b, row)
		}
		return cmp.Or(w.batcher.err, ctx.Err())
	})
}

// writeHostEvent writes the span of a Step event or of a request.
func (w *spanWriter) writeHostEvent(b *trace.Batch, row int) {
	e := b.Event(row)
	if e.Kind != trace.Step {
		w.writeRequest(&e)
		return
	}
	// The event's own name may hold a number, and backends group spans by name.
	name := cmp.Or(gjson.Get(e.Attributes, "phase").String(), "step")
	span := w.startSpan(noParent, name, e.Start, api.SpanKindInternal, eventAttributes(&e))
	w.markedSteps[e.Start] = endSpan(span, e.Start+e.Duration)
}

// writeRequest writes the span of a request, with an event at its first token and an error status if it failed.
func (w *spanWriter) writeRequest(e *trace.Event) {
	kind := api.SpanKindServer
	if gjson.Get(e.Attributes, "turn").Exists() { // Only the load generator records a turn.
		kind = api.SpanKindClient
	}
	span := w.startSpan(noParent, "request", e.Start, kind, eventAttributes(e))
	if ttft := gjson.Get(e.Attributes, "first_token_ns"); ttft.Type == gjson.Number {
		span.AddEvent("first token", api.WithTimestamp(time.Unix(0, e.Start+ttft.Int())))
	}
	if outcome := gjson.Get(e.Attributes, "outcome").String(); trace.IsFailure(outcome) {
		span.SetStatus(codes.Error, cmp.Or(gjson.Get(e.Attributes, "error").String(), outcome))
	}
	endSpan(span, e.Start+e.Duration)
}

// startSpan starts a span at a time of the trace, and counts it if it is not sampled or has no real date.
func (w *spanWriter) startSpan(
	parent api.SpanContext, name string, startNS int64, kind api.SpanKind, attributes attributeList,
) api.Span {
	_, span := w.tracer.Start(api.ContextWithSpanContext(context.Background(), parent), name,
		api.WithTimestamp(time.Unix(0, startNS)), api.WithSpanKind(kind), api.WithAttributes(attributes...))
	if !span.IsRecording() {
		w.unsampled++
	} else if startNS < importkit.EpochFloor {
		w.undated++
	}
	return span
}

// endSpan ends a span at a time of the trace, and returns what a child needs to refer to it.
func endSpan(span api.Span, endNS int64) api.SpanContext {
	span.End(api.WithTimestamp(time.Unix(0, endNS)))
	return span.SpanContext()
}
