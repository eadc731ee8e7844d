//go:build integration && collector

package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

const collectorSettings = `
receivers: {otlp: {protocols: {grpc: {endpoint: %q}, http: {endpoint: %q}}}}
exporters: {file: {path: %q}}
service:
  telemetry: {metrics: {level: none}}
  pipelines: {traces: {receivers: [otlp], exporters: [file]}}
`

// unusedAddress returns a loopback address on which nothing listens.
func unusedAddress(t *testing.T) string {
	t.Helper()
	return fmt.Sprint("127.0.0.1:", unusedPort(t))
}

func TestARealCollectorAgreesWithOurTotals(t *testing.T) {
	t.Parallel()
	input := writePipelineTrace(t, 100_000)
	directory := t.TempDir()
	grpcAddress, httpAddress := unusedAddress(t), unusedAddress(t)
	received := filepath.Join(directory, "received.jsonl")
	settingsText := fmt.Appendf(nil, collectorSettings, grpcAddress, httpAddress, received)
	settings := testenv.WriteFile(t, directory, "settings.yaml", settingsText)
	collector := startCommand(t, exec.Command(testenv.Fixture("../bin/otelcol"), "--config", settings))
	collector.waitForStderr("Everything is ready")

	for protocol, address := range map[string]string{
		"grpc": grpcAddress, "http/protobuf": httpAddress, "http/json": httpAddress,
	} {
		command := exec.Command(binary, "export", input, "--format", "otlp", "--kernels", "-o", "http://"+address)
		command.Env = append(os.Environ(), "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol,
			"OTEL_EXPORTER_OTLP_COMPRESSION=gzip", "OTEL_SERVICE_NAME="+protocol)
		startCommand(t, command).wantExit(0, "The collector took")
	}
	for line := range strings.Lines(stdoutOf(t, "export", input, "--format", "otlp", "--kernels")) {
		url := "http://" + httpAddress + "/v1/traces"
		reply, err := oneShotClient.Post(url, "application/json", strings.NewReader(line))
		testenv.Must(t, err)
		reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			t.Fatalf("the collector says %s to a line of the file", reply.Status)
		}
	}
	testenv.Must(t, collector.Process.Signal(os.Interrupt))
	collector.wantExit(0)

	type totals struct{ spans, starts, durations int64 }
	var want totals
	for _, e := range testenv.AllEvents(t, testenv.Open(t, input)) {
		if e.Kind.OnDevice() || e.Kind == trace.Step || e.Kind == trace.Request {
			want = totals{want.spans + 1, want.starts + e.Start, want.durations + e.Duration}
		}
	}
	text, err := os.ReadFile(received)
	testenv.Must(t, err)
	byService := map[string]totals{}
	for line := range strings.Lines(string(text)) {
		for _, resource := range gjson.Get(line, "resourceSpans").Array() {
			service := resource.Get(`resource.attributes.#(key=="service.name").value.stringValue`).String()
			for _, span := range resource.Get("scopeSpans.0.spans").Array() {
				startNS, endNS := span.Get("startTimeUnixNano").Int(), span.Get("endTimeUnixNano").Int()
				sum := byService[service]
				byService[service] = totals{sum.spans + 1, sum.starts + startNS, sum.durations + endNS - startNS}
			}
		}
	}
	for service, got := range byService {
		if got != want {
			t.Errorf("%s: got %+v, want %+v", service, got, want)
		}
	}
	if len(byService) != 4 {
		t.Errorf("got %v, want three protocols and the file", byService)
	}
}
