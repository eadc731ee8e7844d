package spans

import (
	"bytes"
	"net"
	"net/http"
	"strings"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// export holds a span of start-up, a request that ends before it starts, and one valid request.
const export = `{"resourceSpans": [{
	"resource": {"attributes": [{"key": "process.pid", "value": {"intValue": "42"}}]},
	"scopeSpans": [{"spans": [
		{"name": "Load model", "startTimeUnixNano": "5", "endTimeUnixNano": "9"},
		{"name": "llm_request", "startTimeUnixNano": "9", "endTimeUnixNano": "5"},
		{"name": "llm_request", "traceId": "5b8efff798038103d269b633813fc60c",
			"startTimeUnixNano": "1767189312000000001", "endTimeUnixNano": "1767189314000000004", "attributes": [
			{"key": "gen_ai.request.id", "value": {"stringValue": "cmpl-1"}},
			{"key": "gen_ai.prompt", "value": {"stringValue": "a secret"}},
			{"key": "gen_ai.usage.prompt_tokens", "value": {"intValue": "100"}},
			{"key": "gen_ai.usage.completion_tokens", "value": {"doubleValue": "NaN"}},
			{"key": "gen_ai.latency.time_in_queue", "value": {"doubleValue": 0.25}},
			{"key": "gen_ai.latency.time_to_first_token", "value": {"intValue": "1"}}]}]}]}]}`

func TestRequestsArriveOverEachTransport(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	received := make(chan trace.Event, 10)
	go serveOTLP(t.Context(), listener, func(e trace.Event, pid int) {
		e.Worker = int32(pid)
		received <- e
	})
	var message tracepb.TracesData
	testenv.Must(t, protojson.Unmarshal([]byte(export), &message))
	binary, _ := proto.Marshal(&message)
	post := func(kind, encoding string, body []byte, status int) {
		request, _ := http.NewRequest(http.MethodPost, "http://"+listener.Addr().String()+"/v1/traces",
			bytes.NewReader(body))
		request.Header = http.Header{"Content-Type": {kind}, "Content-Encoding": {encoding}}
		response, err := http.DefaultClient.Do(request)
		testenv.Must(t, err)
		testenv.Must(t, response.Body.Close())
		if response.StatusCode != status {
			t.Errorf("%s %s: got %s, want %d", kind, encoding, response.Status, status)
		}
	}
	post("application/json", "", []byte(export), 200)
	post("application/x-protobuf", "gzip", []byte(testenv.Gzip(t, string(binary))), 200)
	post("application/json", "", []byte(export[:99]), 400)
	post("application/json", "gzip", []byte(testenv.Gzip(t, export+strings.Repeat(" ", maxExportSize))), 400)
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	testenv.Must(t, err)
	defer conn.Close()
	const method = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
	testenv.Must(t, conn.Invoke(t.Context(), method, &message, new(emptypb.Empty)))

	want := trace.Event{
		Kind:     trace.Request,
		Name:     "request",
		Worker:   42,
		Start:    1767189312000000001,
		Duration: 2000000003,
		Attributes: `{"first_token_ns":1000000000,"id":"cmpl-1",` +
			`"prompt_tokens":100,"queue_ns":250000000,"source":"otlp"}`,
	}
	if len(received) != 3 {
		t.Fatalf("got %d requests, want 3", len(received))
	}
	for range 3 {
		if got := <-received; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
