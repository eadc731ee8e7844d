package otlp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	api "go.opentelemetry.io/otel/trace"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/outlet"
)

// maker turns events into spans. A request and a step are each a trace of their own, since a step serves many requests.
type maker struct {
	*batcher
	source  outlet.Source
	kernels bool

	hostEvents, deviceWork *outlet.Scanner

	tracer api.Tracer                // of the worker in hand
	marks  map[int64]api.SpanContext // the step events of its process, by start

	unsampled, untimed, undated int64
}

func (m *maker) addAll(ctx context.Context) error {
	workers := m.source.Reader.Workers()
	// A process's first worker holds its steps, so it must come first.
	slices.SortStableFunc(workers, func(a, b trace.Worker) int {
		return cmp.Or(
			cmp.Compare(outlet.Holder(a), outlet.Holder(b)),
			cmp.Compare(a.SharesProcessWith.Or(-1), b.SharesProcessWith.Or(-1)),
		)
	})
	var order [][]int32
	for _, w := range workers {
		order = append(order, []int32{w.ID})
	}
	m.hostEvents = outlet.NewScanner(m.source.Reader, order, []trace.Kind{trace.Request, trace.Step})
	m.deviceWork = outlet.NewScanner(m.source.Reader, order, outlet.DeviceKinds)
	for i, w := range workers {
		if i == 0 || outlet.Holder(w) != outlet.Holder(workers[i-1]) {
			m.marks = map[int64]api.SpanContext{}
		}
		if err := m.addWorker(ctx, i, w); err != nil {
			return err
		}
	}
	return nil
}

// addWorker takes the worker at a place in the scanners' order.
func (m *maker) addWorker(ctx context.Context, place int, w trace.Worker) error {
	// The environment's values come last, and so prevail.
	about, err := resource.New(
		ctx,
		resource.WithAttributes(describeWorker(m.source, w)...),
		resource.WithTelemetrySDK(),
		resource.WithFromEnv(),
	)
	if errors.Is(err, resource.ErrPartialResource) {
		return errors.New("OTEL_RESOURCE_ATTRIBUTES must be a list such as key=value,other=value")
	} else if err != nil {
		return err
	}
	m.tracer = sdk.NewTracerProvider(sdk.WithResource(about), sdk.WithSpanProcessor(m.batcher)).Tracer("kernelight")
	if err := m.scan(ctx, m.hostEvents, place, m.addHostEvent); err != nil {
		return err
	}
	steps := m.source.Workers[w.ID].Steps
	parents := make([]api.SpanContext, len(steps))
	for i, step := range steps {
		if step.MarkNS.Known() {
			parents[i] = m.marks[step.MarkNS.Or(0)]
		} else if !step.Omitted && ctx.Err() == nil {
			span := m.start(
				api.SpanContext{},
				cmp.Or(step.Phase, "step"),
				step.StartNS,
				api.SpanKindInternal,
				describeInferred(i, step),
			)
			parents[i] = finish(span, step.EndNS)
		}
	}
	if !m.kernels {
		return m.err
	}
	short := outlet.Cached(kernelclass.Short)
	return m.scan(ctx, m.deviceWork, place, func(b *trace.Batch, row int) {
		var parent api.SpanContext
		if step := outlet.StepOf(&m.source, b, row); step >= 0 {
			parent = parents[step]
		}
		if e := b.Event(row); w.Untimed {
			m.untimed++
		} else {
			finish(
				m.start(parent, cmp.Or(short(e.Name), e.Kind.String()), e.Start, api.SpanKindInternal, describe(&e)),
				e.Start+e.Duration,
			)
		}
	})
}

func (m *maker) scan(ctx context.Context, scanner *outlet.Scanner, place int, add func(*trace.Batch, int)) error {
	return scanner.Scan(ctx, place, func(b *trace.Batch) error {
		for row := 0; row < b.Len() && m.err == nil && ctx.Err() == nil; row++ {
			add(b, row)
		}
		return cmp.Or(m.err, ctx.Err())
	})
}

func (m *maker) addHostEvent(b *trace.Batch, row int) {
	e := b.Event(row)
	if e.Kind == trace.Step { // its own name may hold a number, and backends group spans by name
		name := cmp.Or(gjson.Get(e.Attributes, "phase").String(), "step")
		m.marks[e.Start] = finish(
			m.start(api.SpanContext{}, name, e.Start, api.SpanKindInternal, describe(&e)),
			e.Start+e.Duration,
		)
		return
	}
	kind := api.SpanKindServer
	if gjson.Get(e.Attributes, "turn").Exists() { // a load generator's
		kind = api.SpanKindClient
	}
	span := m.start(api.SpanContext{}, "request", e.Start, kind, describe(&e))
	if first := gjson.Get(e.Attributes, "first_token_ns"); first.Type == gjson.Number {
		span.AddEvent("first token", api.WithTimestamp(time.Unix(0, e.Start+first.Int())))
	}
	if outcome := gjson.Get(e.Attributes, "outcome").String(); trace.IsFailure(outcome) {
		span.SetStatus(codes.Error, cmp.Or(gjson.Get(e.Attributes, "error").String(), outcome))
	}
	finish(span, e.Start+e.Duration)
}

func (m *maker) start(
	parent api.SpanContext,
	name string,
	start int64,
	kind api.SpanKind,
	attributes []attribute.KeyValue,
) api.Span {
	_, span := m.tracer.Start(api.ContextWithSpanContext(context.Background(), parent), name,
		api.WithTimestamp(time.Unix(0, start)), api.WithSpanKind(kind), api.WithAttributes(attributes...))
	if !span.IsRecording() {
		m.unsampled++
	} else if start < intake.EpochFloor {
		m.undated++
	}
	return span
}

func finish(span api.Span, end int64) api.SpanContext {
	span.End(api.WithTimestamp(time.Unix(0, end)))
	return span.SpanContext()
}
