package api

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

// metrics has vLLM's names under our own prefix, so that its dashboards carry over.
func (s *Server) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

type collector struct{ *Server }

func (c collector) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(c, descriptions)
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	add := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("kernelight:"+name, help, nil, labels), kind, value)
	}
	const gauge, total = prometheus.GaugeValue, prometheus.CounterValue
	stats := c.Scheduler.Stats()
	if c.Borrower != nil {
		stats.Waiting += c.Borrower.waiting.Load()
	}
	add(gauge, "num_requests_running", "Requests that hold KV blocks.", float64(stats.Running), nil)
	add(
		gauge,
		"num_requests_waiting",
		"Requests that wait for room, or for their prefill.",
		float64(stats.Waiting),
		nil,
	)
	add(gauge, "kv_cache_usage_perc", "The share of KV blocks in use, from 0 to 1.", stats.CacheUsage, nil)
	add(total, "prefix_cache_queries_total", "Prompt tokens admitted.", float64(stats.PromptTokens), nil)
	add(total, "prefix_cache_hits_total", "Prompt tokens found in the cache.", float64(stats.CachedTokens), nil)
	add(total, "generation_tokens_total", "Tokens generated.", float64(stats.GeneratedTokens), nil)
	add(
		total,
		"num_preemptions_total",
		"Requests sent back to wait because the KV cache was full.",
		float64(stats.Preemptions),
		nil,
	)
	for _, outcome := range scheduler.Outcomes {
		add(
			total,
			"requests_finished_total",
			"Requests that were taken, and have ended.",
			float64(stats.Finished[outcome]),
			prometheus.Labels{"outcome": string(outcome)},
		)
	}
}
