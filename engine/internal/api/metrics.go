package api

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

// metricsHandler returns the handler of /metrics. The names are vLLM's under our own prefix, so that vLLM's
// dashboards carry over.
func (s *Server) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metricsCollector{s})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

// metricsCollector reads the scheduler's statistics each time that /metrics is fetched.
type metricsCollector struct{ *Server }

func (c metricsCollector) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(c, descriptions)
}

func (c metricsCollector) Collect(metrics chan<- prometheus.Metric) {
	send := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		description := prometheus.NewDesc("kernelight:"+name, help, nil, labels)
		metrics <- prometheus.MustNewConstMetric(description, kind, value)
	}
	gauge := func(name, help string, value float64) { send(prometheus.GaugeValue, name, help, value, nil) }
	counter := func(name, help string, value int64) { send(prometheus.CounterValue, name, help, float64(value), nil) }

	stats := c.Scheduler.Stats()
	if c.Consumer != nil {
		stats.Waiting += c.Consumer.waiting.Load()
	}
	gauge("num_requests_running", "Requests that hold KV blocks.", float64(stats.Running))
	gauge("num_requests_waiting", "Requests that wait for room, or for their prefill.", float64(stats.Waiting))
	gauge("kv_cache_usage_perc", "The share of KV blocks in use, from 0 to 1.", stats.CacheUsage)
	counter("prefix_cache_queries_total", "Prompt tokens admitted.", stats.PromptTokens)
	counter("prefix_cache_hits_total", "Prompt tokens found in the cache.", stats.CachedTokens)
	counter("generation_tokens_total", "Tokens generated.", stats.GeneratedTokens)
	counter("num_preemptions_total", "Requests sent back to wait because the KV cache was full.", stats.Preemptions)
	for _, outcome := range scheduler.Outcomes {
		send(prometheus.CounterValue, "requests_finished_total", "Requests that were taken, and have ended.",
			float64(stats.Finished[outcome]), prometheus.Labels{"outcome": string(outcome)})
	}
}
