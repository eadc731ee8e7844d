// Package otlp takes the spans that an engine exports, and keeps those that are requests.
package otlp

import (
	"compress/gzip"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	spans "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // which exporters may choose
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/kernelight/kernelight/trace"
)

const maxExportSize = 16 << 20

// Serve answers OTLP over gRPC and over HTTP on one listener, until ctx ends.
// It calls take, perhaps concurrently, with each request and the pid that sent it, or 0.
func Serve(ctx context.Context, listener net.Listener, take func(request trace.Event, pid int)) {
	r := receiver{take, new(queueTimes)}
	calls := grpc.NewServer(grpc.MaxRecvMsgSize(maxExportSize))
	// An export is a TracesData on the wire, and its answer may be empty. The generated service would link a whole gateway.
	calls.RegisterService(&grpc.ServiceDesc{
		ServiceName: "opentelemetry.proto.collector.trace.v1.TraceService",
		Methods:     []grpc.MethodDesc{{MethodName: "Export", Handler: r.overGRPC}},
	}, nil)
	routes := http.NewServeMux()
	routes.Handle("POST /opentelemetry.proto.collector.trace.v1.TraceService/", calls)
	routes.HandleFunc("POST /v1/traces", r.overHTTP)
	routes.HandleFunc("POST /{$}", r.overHTTP) // an endpoint that was given with no path
	server := &http.Server{
		Handler:           http.NewCrossOriginProtection().Handler(routes),
		ReadHeaderTimeout: 10 * time.Second,
		Protocols:         new(http.Protocols),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	_ = server.Serve(listener) // it ends only when it is closed
}

type receiver struct {
	take   func(trace.Event, int)
	queues *queueTimes
}

func (r receiver) overGRPC(
	_ any,
	_ context.Context,
	decode func(any) error,
	_ grpc.UnaryServerInterceptor,
) (any, error) { //nolint:revive // gRPC sets the order
	var export spans.TracesData
	if err := decode(&export); err != nil {
		return nil, err
	}
	r.takeRequests(&export)
	return new(emptypb.Empty), nil
}

func (r receiver) overHTTP(w http.ResponseWriter, request *http.Request) {
	kind, unmarshal, answer := "application/x-protobuf", proto.Unmarshal, ""
	if strings.HasPrefix(request.Header.Get("Content-Type"), "application/json") {
		kind, unmarshal, answer = "application/json", protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal, "{}"
	}
	var export spans.TracesData
	content, err := readBody(w, request)
	if err == nil {
		err = unmarshal(content, &export)
	}
	if err != nil {
		http.Error(w, "not an OTLP export of at most 16 MiB: "+err.Error(), http.StatusBadRequest)
		return
	}
	r.takeRequests(&export)
	w.Header().Set("Content-Type", kind)
	_, _ = io.WriteString(w, answer) // the exporter will try again
}

func readBody(w http.ResponseWriter, request *http.Request) (content []byte, err error) {
	body := request.Body
	if request.Header.Get("Content-Encoding") == "gzip" {
		body, err = gzip.NewReader(body)
		if err != nil {
			return nil, err
		}
	}
	return io.ReadAll(http.MaxBytesReader(w, body, maxExportSize))
}
