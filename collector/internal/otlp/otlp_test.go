package otlp

import (
	"bytes"
	"compress/gzip"
	"net"
	"net/http"
	"strings"
	"testing"

	spans "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

const export = `{"resourceSpans": [{"resource": {"attributes": [{"key": "process.pid", "value": {"intValue": "42"}}]}, "scopeSpans": [{"spans": [
	{"name": "Load model", "startTimeUnixNano": "5", "endTimeUnixNano": "9"},
	{"name": "llm_request", "startTimeUnixNano": "9", "endTimeUnixNano": "5"},
	{"name": "llm_request", "traceId": "5b8efff798038103d269b633813fc60c", "startTimeUnixNano": "1767189312000000001", "endTimeUnixNano": "1767189314000000004", "attributes": [
		{"key": "gen_ai.request.id", "value": {"stringValue": "cmpl-1"}}, {"key": "gen_ai.prompt", "value": {"stringValue": "a secret"}},
		{"key": "gen_ai.usage.prompt_tokens", "value": {"intValue": "100"}}, {"key": "gen_ai.usage.completion_tokens", "value": {"doubleValue": "NaN"}},
		{"key": "gen_ai.latency.time_in_queue", "value": {"doubleValue": 0.25}}, {"key": "gen_ai.latency.time_to_first_token", "value": {"intValue": "1"}}]}]}]}]}`

func TestRequestsArriveOverEachTransport(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	taken := make(chan trace.Event, 10)
	go Serve(t.Context(), listener, func(e trace.Event, pid int) { e.Worker = int32(pid); taken <- e })
	var message spans.TracesData
	testenv.Must(t, protojson.Unmarshal([]byte(export), &message))
	binary, _ := proto.Marshal(&message)
	post := func(kind, encoding string, body []byte, status int) {
		request, _ := http.NewRequest(
			http.MethodPost,
			"http://"+listener.Addr().String()+"/v1/traces",
			bytes.NewReader(body),
		)
		request.Header = http.Header{"Content-Type": {kind}, "Content-Encoding": {encoding}}
		response, err := http.DefaultClient.Do(request)
		testenv.Must(t, err)
		if response.Body.Close() != nil || response.StatusCode != status {
			t.Errorf("%s %s: %s", kind, encoding, response.Status)
		}
	}
	packed := func(content []byte) []byte {
		var buffer bytes.Buffer
		writer, _ := gzip.NewWriterLevel(&buffer, gzip.BestSpeed)
		_, _ = writer.Write(content)
		testenv.Must(t, writer.Close())
		return buffer.Bytes()
	}
	post("application/json", "", []byte(export), 200)
	post("application/x-protobuf", "gzip", packed(binary), 200)
	post("application/json", "", []byte(export[:99]), 400)
	post("application/json", "gzip", packed([]byte(export+strings.Repeat(" ", maxExportSize))), 400)
	conn, err := grpc.NewClient(
		"passthrough:///"+listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
	)
	testenv.Must(t, err)
	defer conn.Close()
	testenv.Must(
		t,
		conn.Invoke(
			t.Context(),
			"/opentelemetry.proto.collector.trace.v1.TraceService/Export",
			&message,
			new(emptypb.Empty),
		),
	)

	want := trace.Event{
		Kind:       trace.Request,
		Name:       "request",
		Worker:     42,
		Start:      1767189312000000001,
		Duration:   2000000003,
		Attributes: `{"first_token_ns":1000000000,"id":"cmpl-1","prompt_tokens":100,"queue_ns":250000000,"source":"otlp"}`,
	}
	if len(taken) != 3 {
		t.Fatalf("took %d requests", len(taken))
	}
	for range 3 {
		if got := <-taken; got != want {
			t.Errorf("%+v", got)
		}
	}
}

func TestSGLangsTimeInTheQueueComesFromItsSchedulersSpan(t *testing.T) {
	var got []string
	r := receiver{func(e trace.Event, _ int) { got = append(got, e.Attributes) }, new(queueTimes)}
	for _, span := range []string{
		`{"name": "prefill_waiting", "traceId": "AAAA", "startTimeUnixNano": "10", "endTimeUnixNano": "40"}`,
		`{"name": "prefill_waiting", "traceId": "BBBB", "startTimeUnixNano": "10", "endTimeUnixNano": "99"}`,
		`{"name": "prefill_forward", "traceId": "AAAA", "startTimeUnixNano": "40", "endTimeUnixNano": "60"}`,
		`{"name": "Req", "traceId": "AAAA", "startTimeUnixNano": "5", "endTimeUnixNano": "90",
			"attributes": [{"key": "gen_ai.latency.e2e", "value": {"doubleValue": 1}}]}`,
	} {
		var message spans.TracesData
		testenv.Must(
			t,
			protojson.Unmarshal([]byte(`{"resourceSpans": [{"scopeSpans": [{"spans": [`+span+`]}]}]}`), &message),
		)
		r.takeRequests(&message)
	}
	if want := `{"queue_ns":30,"source":"otlp"}`; len(got) != 1 || got[0] != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
