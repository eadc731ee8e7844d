package scrape

import (
	"maps"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/trace/counter"
)

func TestEachEnginesPage(t *testing.T) {
	type values = map[counter.Measure]float64
	for page, want := range map[string]values{
		`# TYPE vllm:kv_cache_usage_perc gauge
vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.5
vllm:kv_cache_usage_perc{engine="1",model_name="m"} 0.9
vllm:num_requests_running{engine="0",model_name="m"} 3.0
vllm:num_requests_running{engine="1",model_name="m"} 4.0
vllm:prompt_tokens_total{engine="0"} 5
vllm:prefix_cache_queries_total{engine="0"} 1e3
vllm:prefix_cache_hits_total{engine="0"} 950
vllm:num_preemptions_total{engine="0"} 2 1700000000000
vllm:num_requests_waiting{broken 1`: {counter.KVUsage: 0.9, counter.Running: 7, counter.PromptTokens: 1000, counter.CachedTokens: 950, counter.Preemptions: 2},

		`sglang:token_usage{tp_rank="0"} 0.91
sglang:token_usage{tp_rank="1"} 0.91
sglang_num_running_reqs{tp_rank="0",dp_rank="0"} 9
sglang_num_running_reqs{dp_rank="0",tp_rank="1"} 9
sglang_num_running_reqs{tp_rank="2",dp_rank="1"} 2
sglang:num_queue_reqs{priority=""} 3
sglang:num_queue_reqs{priority="1"} 2
sglang:num_decode_prealloc_queue_reqs 4
sglang:cached_tokens_total{cache_source="device"} 10
sglang:cached_tokens_total{cache_source="host"} 5
sglang:generation_tokens_total NaN`: {counter.KVUsage: 0.91, counter.Running: 11, counter.Queued: 7, counter.CachedTokens: 15},

		`vllm:prompt_tokens_total{engine="0"} 500
vllm:prefix_cache_queries_total{engine="0"} 0.0
vllm:prefix_cache_hits_total{engine="0"} 0.0`: {counter.PromptTokens: 500, counter.CachedTokens: 0},

		`sglang:prompt_tokens_total 6
sglang:generation_tokens_total 8
sglang:realtime_tokens_total{mode="prefill_compute",tp_rank="0"} 100
sglang:realtime_tokens_total{mode="prefill_compute",tp_rank="1"} 100
sglang:realtime_tokens_total{mode="prefill_cache",tp_rank="0"} 20
sglang:realtime_tokens_total{mode="decode",dp_rank="0"} 70
sglang:realtime_tokens_total{mode="decode",dp_rank="1"} 5`: {counter.PromptTokens: 120, counter.CachedTokens: 20, counter.OutputTokens: 75},

		"llamacpp:requests_processing 1\nllamacpp:requests_deferred 0\nllamacpp:tokens_predicted_total 12\n": {counter.Running: 1, counter.Queued: 0, counter.OutputTokens: 12},
		"<html>not found</html>": {},
	} {
		for _, text := range []string{page, strings.ReplaceAll(page, "\n", "\r\n")} {
			if got := Parse([]byte(text)); !maps.Equal(got, want) {
				t.Errorf("%.40q gives %v, want %v", text, got, want)
			}
		}
	}
}
