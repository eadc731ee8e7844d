package exporter_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	service "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	spans "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/exporter"
)

// receiver stands in for a collector. It keeps the spans that it is sent over HTTP or gRPC.
type receiver struct {
	service.UnimplementedTraceServiceServer
	mu      sync.Mutex
	batches []*spans.ResourceSpans
	header  http.Header
	// partialSuccess is the reply to every batch but the first.
	partialSuccess *service.ExportTracePartialSuccess
}

func (r *receiver) Export(
	_ context.Context,
	request *service.ExportTraceServiceRequest,
) (*service.ExportTraceServiceResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reply := &service.ExportTraceServiceResponse{}
	if len(r.batches) > 0 {
		reply.PartialSuccess = r.partialSuccess
	}
	r.batches = append(r.batches, request.ResourceSpans...)
	return reply, nil
}

// serveHTTP starts an HTTP server, and returns its URL.
func (r *receiver) serveHTTP(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var export service.ExportTraceServiceRequest
		body, _ := io.ReadAll(request.Body)
		if request.URL.Path != "/v1/traces" || proto.Unmarshal(body, &export) != nil {
			http.NotFound(w, request)
			return
		}
		r.header = request.Header
		reply, _ := r.Export(request.Context(), &export)
		body, _ = proto.Marshal(reply)
		w.Header().Set("Content-Type", "application/x-protobuf")
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// serveGRPC starts a gRPC server, and returns its URL.
func (r *receiver) serveGRPC(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	server := grpc.NewServer()
	service.RegisterTraceServiceServer(server, r)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return "http://" + listener.Addr().String()
}

// spanDescriptions returns a sorted line for each span: "parent/name start-end", its events and its error.
func (r *receiver) spanDescriptions() (lines []string) {
	names := map[string]string{}
	for _, batch := range r.batches {
		for _, s := range batch.ScopeSpans[0].Spans {
			names[string(s.TraceId)+string(s.SpanId)] = s.Name
			line := fmt.Sprintf("%s/%s %d-%d", names[string(s.TraceId)+string(s.ParentSpanId)], s.Name,
				s.StartTimeUnixNano-synthetic.Base, s.EndTimeUnixNano-synthetic.Base)
			for _, e := range s.Events {
				line += fmt.Sprint(" ", e.Name, " ", e.TimeUnixNano-synthetic.Base)
			}
			lines = append(lines, strings.TrimSpace(line+" "+s.Status.GetMessage()))
		}
	}
	return slices.Sorted(slices.Values(lines))
}

// servedRequest returns a request, a marked step on one device of a process, and an inferred step on another.
func servedRequest(t *testing.T) exporter.Source {
	const base = synthetic.Base
	return exporter.Source{
		Reader: testenv.Trace(t, someWorkers, []trace.Event{
			{
				Kind:       trace.Request,
				Start:      base + 1,
				Duration:   90,
				Attributes: `{"id":"a","prompt_tokens":5,"first_token_ns":30,"outcome":"timeout"}`,
			},
			{Kind: trace.Step, Start: base + 3, Duration: 4, Attributes: `{"phase":"prefill"}`},
			{Kind: trace.Kernel, Name: "void gemm<int>(int*)", Start: base + 11, Duration: 6},
			{Kind: trace.Memcpy, Name: "copy", Start: base + 41, Duration: 2, Worker: 1},
		}),
		Workers: map[int32]exporter.Worker{
			0: {Steps: []exporter.Step{{StepSpan: trace.StepSpan{MarkNS: trace.Some(base + 3)}}}},
			1: {Steps: []exporter.Step{
				{StepSpan: trace.StepSpan{StartNS: base + 41, EndNS: base + 43, Phase: "decode"}},
				{Omitted: true},
			}},
		},
		StepOf: func(*trace.Batch, int) int { return 0 },
	}
}

func TestSpansKeepTheirTimesOverHTTPAndGRPC(t *testing.T) {
	t.Setenv("OTEL_SERVICE_NAME", "mine")
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=serving")
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		var r receiver
		t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
		serve := r.serveHTTP
		if protocol == "grpc" {
			serve = r.serveGRPC
		}
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", serve(t))
		result, err := exporter.OTLP(t.Context(), servedRequest(t), exporter.OTLPOptions{Kernels: true})
		testenv.Must(t, err)
		want := []string{
			"/decode 41-43",
			"/prefill 3-7",
			"/request 1-91 first token 31 timeout",
			"decode/copy 41-43",
			"prefill/gemm 11-17",
		}
		if got := r.spanDescriptions(); !slices.Equal(got, want) {
			t.Errorf("%s: got the spans %q, want %q", protocol, got, want)
		}
		if result.Spans != 5 || result.Notes != nil {
			t.Errorf("%s: got %+v, want 5 spans and no notes", protocol, result)
		}
		for _, want := range []string{`"mine"`, "gen_ai.usage.input_tokens"} {
			if got := fmt.Sprint(r.batches); !strings.Contains(got, want) {
				t.Errorf("%s: got %s, want %s in it", protocol, got, want)
			}
		}
		if got := r.header.Get("x-team"); protocol != "grpc" && got != "serving" {
			t.Errorf("%s: got the header x-team %q, want serving", protocol, got)
		}
	}
}

func TestNoSpanIsLostSilently(t *testing.T) {
	t.Setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
	for _, test := range []struct {
		variable, value, path string
		partialSuccess        *service.ExportTracePartialSuccess
		// want is part of the result and the error, as fmt.Sprint writes them.
		want string
	}{
		{
			partialSuccess: &service.ExportTracePartialSuccess{RejectedSpans: 1, ErrorMessage: "too old"},
			want:           "stopped after 1 spans were delivered: traces export: OTLP partial success: too old",
		},
		{
			partialSuccess: &service.ExportTracePartialSuccess{ErrorMessage: "slow down"},
			want:           "{3 [traces export: OTLP partial success: slow down (0 spans rejected)]} <nil>",
		},
		{path: "/elsewhere", want: "404 Not Found"},
		{variable: "OTEL_TRACES_SAMPLER", value: "always_off", want: "{0 [3 span(s) were left out"},
		{variable: "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", value: "1", want: "{3 [3 span(s) lost attributes"},
		{variable: "OTEL_SDK_DISABLED", value: "true", want: "no span would be exported"},
		{variable: "OTEL_EXPORTER_OTLP_PROTOCOL", value: "udp", want: "choose grpc"},
		{variable: "OTEL_RESOURCE_ATTRIBUTES", value: "oops", want: "must be a list"},
	} {
		t.Run(test.want, func(t *testing.T) {
			if test.variable != "" {
				t.Setenv(test.variable, test.value)
			}
			r := receiver{partialSuccess: test.partialSuccess}
			options := exporter.OTLPOptions{Endpoint: r.serveHTTP(t) + test.path}
			result, err := exporter.OTLP(t.Context(), servedRequest(t), options)
			if got := fmt.Sprint(result, err); !strings.Contains(got, test.want) {
				t.Errorf("got %s, want %q in it", got, test.want)
			}
		})
	}
}

func TestAKeyThatTheCollectorQuotesIsMasked(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20opensesame")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		http.Error(w, "refused "+request.Header.Get("Authorization"), http.StatusUnauthorized)
	}))
	defer server.Close()
	_, err := exporter.OTLP(t.Context(), servedRequest(t), exporter.OTLPOptions{Endpoint: server.URL})
	if want := "refused Bearer ***"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}
