package engines

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metric is a quantity on an engine's Prometheus /metrics page, whatever name the engine gives it.
type Metric string

// These are the metrics that ParseMetrics reads.
const (
	// KVCacheUsage is the share of the KV cache that is in use, on the fullest data-parallel replica.
	KVCacheUsage    Metric = "KV cache usage"
	RequestsRunning Metric = "requests running"
	// RequestsQueued counts the requests that wait for room in the batch or in the KV cache.
	RequestsQueued Metric = "requests queued"
	// RequestsWaiting counts every request that the server holds and does not run: those of RequestsQueued,
	// and those that are swapped out or wait for a grammar or for a KV transfer.
	RequestsWaiting Metric = "requests waiting"
	Preemptions     Metric = "preemptions"

	// PromptTokens, CachedTokens and OutputTokens are totals. SGLang adds to them only when a request ends.
	PromptTokens Metric = "prompt tokens"
	CachedTokens Metric = "cached tokens"
	OutputTokens Metric = "output tokens"

	// PrefixCacheHits and PrefixCacheQueries are vLLM's totals, in tokens. Both stay 0 without prefix caching.
	PrefixCacheHits    Metric = "prefix cache hits"
	PrefixCacheQueries Metric = "prefix cache queries"
	// CacheHitRate is a gauge. SGLang's covers only its last prefill batch, and decoding resets it.
	CacheHitRate Metric = "cache hit rate"

	// StepPrefillTokens, StepCachedTokens and StepDecodeTokens are totals that SGLang adds to in every step.
	StepPrefillTokens Metric = "prefill tokens computed, by step"
	StepCachedTokens  Metric = "prefill tokens cached, by step"
	StepDecodeTokens  Metric = "tokens decoded, by step"

	// Drafts, AcceptedDraftTokens and AcceptanceLength describe speculative decoding.
	Drafts              Metric = "drafts"
	AcceptedDraftTokens Metric = "accepted draft tokens"
	AcceptanceLength    Metric = "acceptance length"
)

// aggregation says how the values of several data-parallel replicas or servers become one.
type aggregation int

const (
	sumOfGauges aggregation = iota
	sumOfTotals
	maximum
	meanOfNonzero // A replica that does not do the work, such as a prefill server, reports a ratio of 0.
)

// metricSpec says where a page holds a Metric. The names lack the engine's prefix.
type metricSpec struct {
	aggregation aggregation
	// names are the engines' names for the quantity. The first that the page has is used.
	names []string
	// extra names further quantities that are added to it, where the page has them.
	extra []string
	// mode, if set, keeps only the series whose "mode" label has this value.
	mode string
}

// sglangPreallocQueue holds the requests for which a decode server's KV cache has no room yet.
const sglangPreallocQueue = "num_decode_prealloc_queue_reqs"

var mainQueueNames = []string{"num_requests_waiting", "num_queue_reqs", "requests_deferred"}

var metricSpecs = map[Metric]metricSpec{
	KVCacheUsage: {aggregation: maximum, names: []string{
		"kv_cache_usage_perc", "gpu_cache_usage_perc", "token_usage", "kv_cache_usage_ratio", "npu_cache_usage_perc",
	}},
	RequestsRunning: {names: []string{"num_requests_running", "num_running_reqs", "requests_processing"}},
	RequestsQueued:  {names: mainQueueNames, extra: []string{sglangPreallocQueue}},
	RequestsWaiting: {names: mainQueueNames, extra: []string{
		"num_requests_swapped",
		"num_grammar_queue_reqs",
		// With prefill and decode disaggregated, SGLang holds requests in queues of their own.
		"num_prefill_bootstrap_queue_reqs",
		"num_prefill_prealloc_queue_reqs",
		"num_prefill_inflight_queue_reqs",
		sglangPreallocQueue,
		"num_decode_transfer_queue_reqs",
	}},
	Preemptions: total("num_preemptions_total", "num_retracted_requests_total"),

	PromptTokens: total("prompt_tokens_total"),
	CachedTokens: total("cached_tokens_total", "prompt_tokens_cached_total"),
	OutputTokens: total("generation_tokens_total", "tokens_predicted_total"),

	PrefixCacheHits:    total("prefix_cache_hits_total"),
	PrefixCacheQueries: total("prefix_cache_queries_total"),
	CacheHitRate:       {aggregation: meanOfNonzero, names: []string{"cache_hit_rate", "npu_prefix_cache_hit_rate"}},

	StepPrefillTokens: sglangStepTokens("prefill_compute"),
	StepCachedTokens:  sglangStepTokens("prefill_cache"),
	StepDecodeTokens:  sglangStepTokens("decode"),

	Drafts:              total("spec_decode_num_drafts_total"),
	AcceptedDraftTokens: total("spec_decode_num_accepted_tokens_total"),
	AcceptanceLength:    {aggregation: meanOfNonzero, names: []string{"spec_accept_length"}},
}

// total describes a cumulative count that has any of the given names.
func total(names ...string) metricSpec { return metricSpec{aggregation: sumOfTotals, names: names} }

// sglangStepTokens describes the tokens of one mode that SGLang counts in every step.
func sglangStepTokens(mode string) metricSpec {
	return metricSpec{aggregation: sumOfTotals, names: []string{"realtime_tokens_total"}, mode: mode}
}

// Metrics holds the values of one page, or of several servers' pages. A metric that they lack has no entry.
type Metrics map[Metric]float64

// ParseMetrics reads the /metrics page of vLLM, SGLang, MindIE, llama.cpp or the integrated engine. It
// aggregates over data-parallel replicas, and counts once what the ranks of one replica repeat.
//
// A malformed line in a metric that is needed loses that metric and gives an error. The other
// metrics are returned all the same. Lines of other metrics are never parsed.
func ParseMetrics(page []byte) (Metrics, error) {
	index := indexPage(page)
	metrics := Metrics{}
	for metric, spec := range metricSpecs {
		for _, name := range spec.names {
			if values := index.replicaValues(name, spec); len(values) > 0 {
				metrics[metric] = spec.aggregation.apply(values)
				break
			}
		}
		for _, name := range spec.extra {
			if values := index.replicaValues(name, spec); len(values) > 0 {
				metrics[metric] += spec.aggregation.apply(values)
			}
		}
	}
	return metrics, index.err
}

// CombineServers aggregates several servers' metrics: it adds up counts and averages ratios.
func CombineServers(servers []Metrics) Metrics {
	values := map[Metric][]float64{}
	for _, server := range servers {
		for metric, value := range server {
			values[metric] = append(values[metric], value)
		}
	}
	combined := Metrics{}
	for metric, perServer := range values {
		combined[metric] = metricSpecs[metric].aggregation.apply(perServer)
	}
	return combined
}

// LiveTokenTotals returns PromptTokens, CachedTokens and OutputTokens, each taken from the metric that follows
// the engine's work most closely in time. Use it to plot rates while requests are still running.
func (m Metrics) LiveTokenTotals() Metrics {
	totals := Metrics{}
	copyIfPresent := func(to, from Metric) {
		if value, present := m[from]; present {
			totals[to] = value
		}
	}
	// Each later choice overrides the earlier ones.
	copyIfPresent(PromptTokens, PromptTokens)
	copyIfPresent(OutputTokens, OutputTokens)
	copyIfPresent(CachedTokens, PrefixCacheHits)
	copyIfPresent(CachedTokens, CachedTokens)
	if m[PrefixCacheQueries] > 0 { // vLLM's queries and hits grow together.
		copyIfPresent(PromptTokens, PrefixCacheQueries)
		copyIfPresent(CachedTokens, PrefixCacheHits)
	}
	copyIfPresent(OutputTokens, StepDecodeTokens)
	if computed, present := m[StepPrefillTokens]; present {
		cached := m[StepCachedTokens] // It is absent until the first hit.
		totals[PromptTokens] = computed + cached
		totals[CachedTokens] = cached
	}
	return totals
}

// StepsByReplica returns how many steps each of vLLM's data-parallel replicas has run. The keys are the
// replicas' labels, which stay the same from one page to the next.
func StepsByReplica(page []byte) map[string]float64 {
	return indexPage(page).valueByReplica("iteration_tokens_total_count", total())
}

// apply aggregates one or more values.
func (a aggregation) apply(values []float64) float64 {
	if a == maximum {
		return slices.Max(values)
	}
	var sum, nonzero float64
	for _, value := range values {
		sum += value
		if value > 0 {
			nonzero++
		}
	}
	if a == meanOfNonzero && nonzero > 0 {
		return sum / nonzero
	}
	return sum
}

// pageIndex holds a page's sample lines by metric name, so that each metric can be parsed alone.
type pageIndex struct {
	lines map[string][]byte
	err   error // the faults in the metrics that have been parsed
}

// enginePrefix begins the name of an engine's metric. MindIE's names have no prefix.
var enginePrefix = regexp.MustCompile(`^(vllm|sglang|llamacpp|kernelight)[:_]`)

// indexPage groups a page's lines by metric name, without comments and histogram buckets.
func indexPage(page []byte) *pageIndex {
	index := &pageIndex{lines: map[string][]byte{}}
	for line := range bytes.Lines(page) {
		nameEnd := bytes.IndexAny(line, "{ \t")
		if nameEnd <= 0 || line[0] == '#' || bytes.HasSuffix(line[:nameEnd], []byte("_bucket")) {
			continue
		}
		name := string(enginePrefix.ReplaceAll(line[:nameEnd], nil))
		index.lines[name] = append(index.lines[name], bytes.TrimSpace(line)...)
		index.lines[name] = append(index.lines[name], '\n')
	}
	return index
}

// replicaValues returns the named metric's value on each data-parallel replica, in no particular order.
func (p *pageIndex) replicaValues(name string, spec metricSpec) []float64 {
	return slices.Collect(maps.Values(p.valueByReplica(name, spec)))
}

// valueByReplica parses one metric, and returns its highest value among the ranks of each replica.
func (p *pageIndex) valueByReplica(name string, spec metricSpec) map[string]float64 {
	const maxPlausible = 1e18 // A larger value, like NaN or a negative one, would overflow or spoil a sum.
	if p.lines[name] == nil {
		return nil
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(p.lines[name]))
	if err != nil {
		p.err = errors.Join(p.err, fmt.Errorf("%s: %w", name, err))
		delete(p.lines, name) // Several metrics may need it, and it is reported once.
		return nil
	}
	values := map[string]float64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			value := series.GetUntyped().GetValue()
			if value >= 0 && value < maxPlausible && spec.matchesMode(series) {
				replica := spec.replicaKey(series)
				values[replica] = max(values[replica], value)
			}
		}
	}
	return values
}

// matchesMode reports whether a series has the "mode" label that the spec asks for, if it asks for one.
func (spec metricSpec) matchesMode(series *dto.Metric) bool {
	return spec.mode == "" || slices.ContainsFunc(series.GetLabel(), func(label *dto.LabelPair) bool {
		return label.GetName() == "mode" && label.GetValue() == spec.mode
	})
}

// replicaKey joins a series' labels, leaving out those under which the same value is repeated.
func (spec metricSpec) replicaKey(series *dto.Metric) string {
	var labels []string
	for _, label := range series.GetLabel() {
		name := label.GetName()
		isRankInReplica := strings.HasSuffix(name, "_rank") && name != "dp_rank"
		// SGLang gives a queue's whole length beside the length for each priority.
		isPartOfQueue := name == "priority" && spec.aggregation != sumOfTotals
		if !isRankInReplica && !isPartOfQueue {
			labels = append(labels, name+"="+label.GetValue())
		}
	}
	slices.Sort(labels)
	return strings.Join(labels, "\n")
}
