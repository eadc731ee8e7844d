package collector

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/collector/internal/sink/sinktest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace/counter"
)

// fanSource is a whole counter source, of which nothing else in Kernelight has heard.
type fanSource struct{}

func (fanSource) Counters() []counter.Definition {
	return []counter.Definition{
		{Measure: "speed", Unit: "rpm", Kind: counter.Gauge},
		{Measure: "stalls", Kind: counter.Total},
	}
}

func (fanSource) Start(session sampling.Session) {
	writer := session.NewWriter(counter.Source{Type: "fan", Instance: "2"})
	session.Go(func() {
		for second, speed := range []float64{1000, 3000} {
			at := session.Began.Add(time.Duration(second) * time.Second)
			writer.Add(session.HostWorker(), at, "speed", speed)
			writer.Add(session.HostWorker(), at, "stalls", float64(5+2*second))
			writer.Add(session.HostWorker(), at, "undeclared", 7)
		}
	})
}

func TestANewCounterSourceReachesTheReport(t *testing.T) {
	var captured sinktest.Memory
	options := CaptureOptions{RailsOnly: true, Sampling: Sampling{Sysfs: t.TempDir()}}
	capture, err := startCapture(t.Context(), t.Context(), options, &captured, []sampling.Source{fanSource{}})
	testenv.Must(t, err)
	window, endWindow := context.WithCancel(t.Context())
	endWindow()
	testenv.Must(t, capture(window))

	reader := testenv.Trace(t, captured.Workers(), captured.Events())
	report, err := analyze.Summarize(t.Context(), reader, analyze.Options{})
	testenv.Must(t, err)

	type row struct {
		Name, Unit, Kind string
		Peak, Growth     float64
	}
	var got struct {
		Rows []row `json:"other_counters"`
	}
	encoded, err := json.Marshal(report)
	testenv.Must(t, err)
	testenv.Must(t, json.Unmarshal(encoded, &got))
	want := []row{
		{Name: "fan_2_speed", Unit: "rpm", Kind: "gauge", Peak: 3000},
		{Name: "fan_2_stalls", Kind: "total", Peak: 7, Growth: 2},
		{Name: "fan_2_undeclared", Kind: "gauge", Peak: 7},
	}
	if !slices.Equal(got.Rows, want) {
		t.Errorf("the JSON has %+v, want %+v", got.Rows, want)
	}

	var text strings.Builder
	testenv.Must(t, report.WriteText(&text))
	for _, phrase := range []string{"fan_2_speed", "3,000 rpm", "fan_2_stalls"} {
		if !strings.Contains(text.String(), phrase) {
			t.Errorf("the text lacks %q:\n%s", phrase, &text)
		}
	}
}
