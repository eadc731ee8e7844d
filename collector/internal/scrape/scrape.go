// Package scrape reads an engine's load from its Prometheus page.
package scrape

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/kernelight/kernelight/trace/counter"
)

// spellings has each measure's names, of which the first on a page counts.
var spellings = map[counter.Measure][]string{
	counter.KVUsage: {
		"kv_cache_usage_perc",
		"gpu_cache_usage_perc",
		"token_usage",
		"kv_cache_usage_ratio",
		"npu_cache_usage_perc",
	},
	counter.Running:      {"num_requests_running", "num_running_reqs", "requests_processing"},
	counter.Queued:       {"num_requests_waiting", "num_queue_reqs", "requests_deferred"},
	counter.Preemptions:  {"num_preemptions_total", "num_retracted_requests_total"},
	counter.PromptTokens: {"prompt_tokens_total"},
	counter.CachedTokens: {"cached_tokens_total", "prompt_tokens_cached_total", "prefix_cache_hits_total"},
	counter.OutputTokens: {"generation_tokens_total", "tokens_predicted_total"},
}

// awaitsKV is SGLang's queue, on a decode engine, of requests for which there is no room yet.
const awaitsKV = "num_decode_prealloc_queue_reqs"

var prefix = regexp.MustCompile(`^(vllm|sglang|llamacpp|kernelight)[:_]`)

// Parse returns the measures that a page has. A malformed line costs only its own metric.
func Parse(page []byte) map[counter.Measure]float64 {
	lines := map[string][]byte{}
	for line := range bytes.Lines(page) {
		if end := bytes.IndexAny(
			line,
			"{ \t",
		); end > 0 && line[0] != '#' &&
			!bytes.HasSuffix(line[:end], []byte("_bucket")) {
			name := string(prefix.ReplaceAll(line[:end], nil))
			lines[name] = append(append(lines[name], bytes.TrimSpace(line)...), '\n')
		}
	}
	found := map[counter.Measure]float64{}
	for measure, names := range spellings {
		for _, name := range names {
			if value, ok := combine(lines[name], measure); ok {
				found[measure] = value
				break
			}
		}
	}
	if waiting, ok := combine(lines[awaitsKV], counter.Queued); ok {
		found[counter.Queued] += waiting
	}
	preferCacheLookups(lines, found)
	preferStepCounts(lines["realtime_tokens_total"], found)
	return found
}

// Steps returns how many steps each of vLLM's data-parallel engines has run, by its labels.
func Steps(page []byte) map[string]float64 {
	var lines []byte
	for line := range bytes.Lines(page) {
		if bytes.HasPrefix(line, []byte("vllm:iteration_tokens_total_count")) {
			lines = append(lines, line...)
		}
	}
	return byEngine(lines, counter.OutputTokens)
}

// preferCacheLookups takes vLLM's lookups and hits, which grow together. Both stay 0 without prefix caching.
func preferCacheLookups(lines map[string][]byte, found map[counter.Measure]float64) {
	lookups, _ := combine(lines["prefix_cache_queries_total"], counter.PromptTokens)
	if lookups == 0 {
		return
	}
	found[counter.PromptTokens] = lookups
	if hits, ok := combine(lines["prefix_cache_hits_total"], counter.CachedTokens); ok {
		found[counter.CachedTokens] = hits
	}
}

// preferStepCounts takes the tokens that SGLang counts in each step. Its other totals grow only when a request ends.
func preferStepCounts(lines []byte, found map[counter.Measure]float64) {
	inMode := func(mode string) (float64, bool) {
		var chosen []byte
		for line := range bytes.Lines(lines) {
			if bytes.Contains(line, []byte(`mode="`+mode+`"`)) {
				chosen = append(chosen, line...)
			}
		}
		return combine(chosen, counter.OutputTokens)
	}
	if decoded, ok := inMode("decode"); ok {
		found[counter.OutputTokens] = decoded
	}
	if computed, ok := inMode("prefill_compute"); ok {
		cached, _ := inMode("prefill_cache") // It is absent until the first hit.
		found[counter.PromptTokens] = computed + cached
		found[counter.CachedTokens] = cached
	}
}

// combine adds up a server's engines, or takes the fullest cache. The ranks of one engine repeat each other.
func combine(lines []byte, measure counter.Measure) (value float64, ok bool) {
	engines := byEngine(lines, measure)
	for _, reading := range engines {
		value += reading
	}
	return value, len(engines) > 0
}

func byEngine(lines []byte, measure counter.Measure) map[string]float64 {
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(lines))
	if err != nil {
		return nil
	}
	engines := map[string]float64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if reading, key := series.GetUntyped().GetValue(), engineOf(
				series,
				measure,
			); reading >= 0 &&
				reading < 1e18 {
				engines[key] = max(engines[key], reading)
			}
		}
	}
	return engines
}

func engineOf(series *dto.Metric, measure counter.Measure) string {
	if measure == counter.KVUsage {
		return ""
	}
	var labels []string
	for _, label := range series.GetLabel() {
		name := label.GetName()
		isRank := strings.HasSuffix(name, "_rank") && name != "dp_rank"
		// SGLang gives a queue's whole length beside each priority's.
		if !isRank && (name != "priority" || strings.HasSuffix(string(measure), "_total")) {
			labels = append(labels, name+"="+label.GetValue())
		}
	}
	slices.Sort(labels)
	return strings.Join(labels, "\n")
}
