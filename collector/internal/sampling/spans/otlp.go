package spans

import (
	"compress/gzip"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // Exporters may choose this compression.
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/kernelight/kernelight/trace"
)

// maxExportSize bounds one batch of spans, after decompression.
const maxExportSize = 16 << 20

// serveOTLP answers OTLP over gRPC and over HTTP on one listener, until ctx ends. It calls onRequest with each
// inference request and the pid that exported it, or 0. All those calls come before it returns.
func serveOTLP(ctx context.Context, listener net.Listener, onRequest func(request trace.Event, pid int)) {
	h := exportHandler{joiner: newQueueTimeJoiner(onRequest)}
	defer h.joiner.close()
	grpcServer := grpc.NewServer(grpc.MaxRecvMsgSize(maxExportSize))
	// An export is a TracesData on the wire, and its answer may be empty. So the service is declared here,
	// because the generated one would link a whole HTTP gateway.
	grpcServer.RegisterService(&grpc.ServiceDesc{
		ServiceName: "opentelemetry.proto.collector.trace.v1.TraceService",
		Methods:     []grpc.MethodDesc{{MethodName: "Export", Handler: h.handleGRPC}},
	}, nil)
	routes := http.NewServeMux()
	routes.Handle("POST /opentelemetry.proto.collector.trace.v1.TraceService/", grpcServer)
	routes.HandleFunc("POST /v1/traces", h.handleHTTP)
	routes.HandleFunc("POST /{$}", h.handleHTTP) // This serves an endpoint that was given with no path.
	server := &http.Server{
		Handler:           http.NewCrossOriginProtection().Handler(routes),
		ReadHeaderTimeout: 10 * time.Second,
		Protocols:         new(http.Protocols),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	cancelClose := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer cancelClose()
	_ = server.Serve(listener) // It ends only when it is closed.
}

// exportHandler decodes the batches of spans that an exporter sends.
type exportHandler struct {
	joiner *queueTimeJoiner
}

// handleGRPC handles a call of TraceService.Export.
func (h exportHandler) handleGRPC(
	_ any,
	_ context.Context, //nolint:revive // gRPC sets the order of the parameters.
	decode func(any) error,
	_ grpc.UnaryServerInterceptor,
) (any, error) {
	var export tracepb.TracesData
	if err := decode(&export); err != nil {
		return nil, err
	}
	addSpans(&export, h.joiner)
	return new(emptypb.Empty), nil
}

// handleHTTP handles a batch that is posted as protobuf or as JSON, and answers in the same encoding.
func (h exportHandler) handleHTTP(w http.ResponseWriter, request *http.Request) {
	contentType := "application/x-protobuf"
	unmarshal := proto.Unmarshal
	emptyAnswer := ""
	if strings.HasPrefix(request.Header.Get("Content-Type"), "application/json") {
		contentType = "application/json"
		unmarshal = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal
		emptyAnswer = "{}"
	}
	var export tracepb.TracesData
	content, err := readBody(w, request)
	if err == nil {
		err = unmarshal(content, &export)
	}
	if err != nil {
		http.Error(w, "not an OTLP export of at most 16 MiB: "+err.Error(), http.StatusBadRequest)
		return
	}
	addSpans(&export, h.joiner)
	w.Header().Set("Content-Type", contentType)
	_, _ = io.WriteString(w, emptyAnswer) // On failure, the exporter tries again.
}

// readBody returns a request's body, unpacked if it is gzipped. It fails past maxExportSize.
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
