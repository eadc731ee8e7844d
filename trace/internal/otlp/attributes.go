package otlp

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/otel/attribute"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/outlet"
)

const prefix = "kernelight."

// conventional has OpenTelemetry's names for those of a request's attributes that have one.
var conventional = map[string]string{
	"id":            "gen_ai.response.id",
	"prompt_tokens": "gen_ai.usage.input_tokens",
	"output_tokens": "gen_ai.usage.output_tokens",
}

// list leaves out what is unknown.
type list []attribute.KeyValue

func (l list) text(key, value string) list {
	if value == "" {
		return l
	}
	return append(l, attribute.String(key, strings.ToValidUTF8(value, "\uFFFD")))
}

func (l list) integer(key string, value trace.Optional) list {
	if !value.Known() {
		return l
	}
	return append(l, attribute.Int64(key, value.Or(0)))
}

func describeWorker(s outlet.Source, w trace.Worker) list {
	return list{}.text(
		"service.name",
		cmp.Or(w.Engine, "kernelight"),
	).text(
		"host.name",
		w.Host,
	).integer(
		"process.pid",
		w.PID,
	).
		text(
			"container.name",
			w.Container,
		).text(
		prefix+"image",
		w.Image,
	).text(
		prefix+"trace",
		s.Name,
	).text(
		prefix+"worker",
		outlet.Label(s, w.ID),
	).
		text(
			prefix+"role",
			w.Role,
		).text(
		prefix+"replica",
		w.Replica,
	).integer(
		prefix+"rank",
		w.Rank,
	).
		integer(
			prefix+"device",
			w.Device,
		).text(
		prefix+"device_name",
		w.DeviceName,
	).integer(
		prefix+"dropped",
		trace.Some(w.Dropped),
	)
}

func describeInferred(number int, step outlet.Step) list {
	return list{
		attribute.Bool(prefix+"inferred", true),
	}.text(
		prefix+"kind",
		trace.Step.String(),
	).integer(
		prefix+"sequence",
		trace.Some(int64(number)),
	).
		text(
			prefix+"phase",
			step.Phase,
		).integer(
		prefix+"requests",
		step.Requests,
	).integer(
		prefix+"tokens",
		step.Tokens,
	)
}

func describe(e *trace.Event) list {
	l := make(
		list,
		0,
		12,
	).text(
		prefix+"kind",
		e.Kind.String(),
	).text(
		prefix+"name",
		e.Name,
	).integer(
		prefix+"stream",
		e.Stream,
	).
		integer(
			prefix+"correlation",
			e.Correlation,
		).integer(
		prefix+"bytes",
		e.Bytes,
	).integer(
		prefix+"sequence",
		e.Sequence,
	)
	if !strings.HasPrefix(e.Attributes, "{") {
		return l
	}
	for name, value := range gjson.Parse(e.Attributes).ForEach {
		key := prefix + strings.ToValidUTF8(name.Str, "\uFFFD")
		if e.Kind == trace.Request {
			key = cmp.Or(conventional[name.Str], key)
		}
		switch value.Type {
		case gjson.Null:
		case gjson.True, gjson.False:
			l = append(l, attribute.Bool(key, value.Bool()))
		case gjson.Number:
			if whole, err := strconv.ParseInt(value.Raw, 10, 64); err == nil {
				l = append(l, attribute.Int64(key, whole))
			} else {
				l = append(l, attribute.Float64(key, value.Num))
			}
		default: // a list or an object stays JSON
			l = l.text(key, value.String())
		}
	}
	return l
}
