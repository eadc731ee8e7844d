package otlp

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	spans "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
)

// variable returns an exporter's setting, of which the one for traces comes first.
func variable(name string) string {
	return strings.TrimSpace(
		cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name)),
	)
}

// withoutHeaders masks the request's header values in a collector's reply, which may quote a key that it refuses.
func withoutHeaders(reply string) string {
	const shortestSecret = 8 // Shorter words, such as Bearer, are left for the reply to make sense.
	for header := range strings.SplitSeq(variable("HEADERS"), ",") {
		_, value, _ := strings.Cut(header, "=")
		decoded, _ := url.PathUnescape(value) // The SDK does not send a value that cannot be decoded.
		for word := range strings.FieldsSeq(decoded) {
			if len(word) >= shortestSecret {
				reply = strings.ReplaceAll(reply, word, "***")
			}
		}
	}
	return reply
}

func newClient(options Options) (otlptrace.Client, error) {
	if options.File != nil {
		return &fileClient{out: options.File}, nil
	}
	// The SDK would pass over a bad address, and send to localhost.
	address, err := url.Parse(cmp.Or(options.Endpoint, variable("ENDPOINT")))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New(
			"the collector's address, from -o or OTEL_EXPORTER_OTLP_ENDPOINT, must be a URL such as http://HOST:4318",
		)
	}
	switch protocol := strings.ToLower(variable("PROTOCOL")); {
	case protocol == "grpc", protocol == "" && address.Port() == "4317":
		if options.Endpoint == "" {
			return otlptracegrpc.NewClient(), nil
		}
		return otlptracegrpc.NewClient(otlptracegrpc.WithEndpointURL(options.Endpoint)), nil
	case protocol != "" && protocol != "http/protobuf" && protocol != "http/json":
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q; choose grpc, http/protobuf or http/json", protocol)
	case options.Endpoint == "":
		return otlptracehttp.NewClient(), nil
	case address.Path == "" || address.Path == "/":
		address.Path = "/v1/traces"
	}
	return otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(address.String())), nil
}

// fileClient writes what a collector's file exporter does: a line of OTLP JSON for each batch.
type fileClient struct {
	out  io.Writer
	line []byte
}

func (*fileClient) Start(context.Context) error { return nil }
func (*fileClient) Stop(context.Context) error  { return nil }

func (c *fileClient) UploadTraces(_ context.Context, batch []*spans.ResourceSpans) (err error) {
	for _, resource := range batch {
		for _, scope := range resource.ScopeSpans {
			for _, s := range scope.Spans {
				s.TraceId, s.SpanId, s.ParentSpanId = speltInHex(
					s.TraceId,
				), speltInHex(
					s.SpanId,
				), speltInHex(
					s.ParentSpanId,
				)
			}
		}
	}
	c.line, err = (protojson.MarshalOptions{UseEnumNumbers: true}).MarshalAppend(
		c.line[:0],
		&spans.TracesData{ResourceSpans: batch},
	)
	if err == nil {
		_, err = c.out.Write(append(c.line, '\n'))
	}
	return err
}

// speltInHex returns the bytes whose base64, which protojson writes, is an id's hex, which OTLP asks for.
func speltInHex(id []byte) []byte {
	spelt, _ := base64.StdEncoding.DecodeString(hex.EncodeToString(id)) // 16 or 32 hex digits are valid base64
	return spelt
}
