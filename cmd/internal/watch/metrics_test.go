package watch

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

func TestSeriesAndLabelsAreBounded(t *testing.T) {
	metrics := make(chan prometheus.Metric, 3*maxSeriesPerMetric)
	page := newMetricsPage(metrics)
	for i := range 2 * maxSeriesPerMetric {
		page.add("many", "", 1, "host", fmt.Sprint(i))
		page.add("long", "", 1, "host", fmt.Sprint(strings.Repeat("宽", 50), i)) // These differ only past the limit.
	}
	if got, want := len(metrics), maxSeriesPerMetric+1; got != want {
		t.Errorf("got %d series, want %d", got, want)
	}
}
