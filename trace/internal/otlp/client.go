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

// exporterSetting returns the environment variable OTEL_EXPORTER_OTLP_TRACES_name, or else OTEL_EXPORTER_OTLP_name.
func exporterSetting(name string) string {
	value := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	return strings.TrimSpace(value)
}

// maskHeaderValues masks the request's header values in a collector's reply, which may quote a key that it refuses.
func maskHeaderValues(reply string) string {
	const minSecretSize = 8 // Shorter words, such as Bearer, are left for the reply to make sense.
	for header := range strings.SplitSeq(exporterSetting("HEADERS"), ",") {
		_, value, _ := strings.Cut(header, "=")
		decoded, _ := url.PathUnescape(value) // The SDK does not send a value that cannot be decoded.
		for word := range strings.FieldsSeq(decoded) {
			if len(word) >= minSecretSize {
				reply = strings.ReplaceAll(reply, word, "***")
			}
		}
	}
	return reply
}

// grpcPort is the port that OTLP reserves for gRPC.
const grpcPort = "4317"

// newClient returns a client that writes to a file, or that sends to a collector over gRPC or HTTP.
func newClient(options Options) (otlptrace.Client, error) {
	if options.File != nil {
		return &fileClient{out: options.File}, nil
	}
	// The SDK would ignore a bad address, and send to localhost.
	address, err := url.Parse(cmp.Or(options.Endpoint, exporterSetting("ENDPOINT")))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New(
			"the collector's address, from -o or OTEL_EXPORTER_OTLP_ENDPOINT, must be a URL such as http://HOST:4318",
		)
	}
	switch protocol := strings.ToLower(exporterSetting("PROTOCOL")); {
	case protocol == "grpc", protocol == "" && address.Port() == grpcPort:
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

// fileClient writes one line of OTLP JSON for each batch, as a collector's file exporter does.
type fileClient struct {
	out  io.Writer
	line []byte
}

func (*fileClient) Start(context.Context) error { return nil }
func (*fileClient) Stop(context.Context) error  { return nil }

// UploadTraces writes one batch. It overwrites the ids in the batch.
func (c *fileClient) UploadTraces(_ context.Context, batch []*spans.ResourceSpans) (err error) {
	for _, resource := range batch {
		for _, scope := range resource.ScopeSpans {
			for _, s := range scope.Spans {
				s.TraceId = hexThroughBase64(s.TraceId)
				s.SpanId = hexThroughBase64(s.SpanId)
				s.ParentSpanId = hexThroughBase64(s.ParentSpanId)
			}
		}
	}
	options := protojson.MarshalOptions{UseEnumNumbers: true}
	c.line, err = options.MarshalAppend(c.line[:0], &spans.TracesData{ResourceSpans: batch})
	if err == nil {
		_, err = c.out.Write(append(c.line, '\n'))
	}
	return err
}

// hexThroughBase64 returns the bytes whose base64 form is an id's hexadecimal form. OTLP's JSON needs ids in
// hexadecimal, and protojson can only write bytes in base64.
func hexThroughBase64(id []byte) []byte {
	decoded, _ := base64.StdEncoding.DecodeString(hex.EncodeToString(id)) // 16 or 32 hex digits are valid base64.
	return decoded
}
