package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"
)

// meaning is what a metric measures, whatever its engine calls it.
type meaning int

const (
	running meaning = iota
	waiting
	cacheHits
	cacheQueries
	cachedTokens
	promptTokens
	hitRateGauge // SGLang's is of its last prefill batch, and decoding resets it
	drafts
	acceptedDraftTokens
	acceptanceLength
	preemptions
)

// Metrics of one meaning add up.
var meanings = map[string]meaning{
	"num_requests_running":   running,
	"num_running_reqs":       running,
	"requests_processing":    running,
	"num_requests_waiting":   waiting,
	"num_requests_swapped":   waiting,
	"num_queue_reqs":         waiting,
	"num_grammar_queue_reqs": waiting,
	"requests_deferred":      waiting,
	// With prefill and decode apart, SGLang holds requests in queues of their own.
	"num_prefill_bootstrap_queue_reqs": waiting,
	"num_prefill_prealloc_queue_reqs":  waiting,
	"num_prefill_inflight_queue_reqs":  waiting,
	"num_decode_prealloc_queue_reqs":   waiting,
	"num_decode_transfer_queue_reqs":   waiting,

	"prefix_cache_hits_total":    cacheHits,
	"prefix_cache_queries_total": cacheQueries,
	"cached_tokens_total":        cachedTokens,
	"prompt_tokens_total":        promptTokens,
	"cache_hit_rate":             hitRateGauge,
	"npu_prefix_cache_hit_rate":  hitRateGauge,

	"spec_decode_num_drafts_total":          drafts,
	"spec_decode_num_accepted_tokens_total": acceptedDraftTokens,
	"spec_accept_length":                    acceptanceLength,
	"num_preemptions_total":                 preemptions,
	"num_retracted_requests_total":          preemptions,
}

// MindIE's have no prefix.
var engineMetric = regexp.MustCompile(`^(?:(?:vllm|sglang|llamacpp|kernelight)[:_])?([\w:]+)`)

// metrics lacks what the server does not give.
type metrics map[meaning]float64

// scrape adds up the servers' pages. It fails if any does, since a partial sum would pass for an idle or reset server.
func (c *client) scrape(ctx context.Context) (metrics, error) {
	const pagesAtOnce = 32
	perServer := make([]metrics, len(c.metricsPages))
	var group errgroup.Group
	group.SetLimit(pagesAtOnce)
	for i, address := range c.metricsPages {
		group.Go(func() (err error) {
			perServer[i], err = c.scrapePage(ctx, address)
			if err != nil && len(c.metricsPages) > 1 {
				return fmt.Errorf("%s: %w", address.Host, err)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return combineServers(perServer), nil
}

func (c *client) scrapePage(ctx context.Context, address *url.URL) (metrics, error) {
	page, failure := c.get(ctx, address)
	if failure != nil {
		return nil, failure
	}
	return parseMetrics(page)
}

// isRatio reports whether several engines' values are averaged, and not added.
func (what meaning) isRatio() bool { return what == acceptanceLength || what == hitRateGauge }

func combineServers(perServer []metrics) metrics {
	combined := metrics{}
	withRatio := map[meaning]float64{}
	for _, server := range perServer {
		for what, value := range server {
			combined[what] += value
			if what.isRatio() && value > 0 { // A prefill server's acceptance length stays 0.
				withRatio[what]++
			}
		}
	}
	for what, servers := range withRatio {
		combined[what] /= servers
	}
	return combined
}

// scrapeAfterLevel follows a level, even an interrupted one. What it lacks stays unknown.
func (c *client) scrapeAfterLevel(ctx context.Context) metrics {
	if ctx.Err() != nil {
		var cancel func()
		const timeAfterSignal = 500 * time.Millisecond // The server may hang, and the user is waiting.
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), timeAfterSignal)
		defer cancel()
	}
	found, _ := c.scrape(ctx)
	return found
}

func parseMetrics(page []byte) (metrics, error) {
	var wanted bytes.Buffer // so that a fault in some other line costs nothing
	for line := range bytes.Lines(page) {
		if match := engineMetric.FindSubmatch(line); match != nil {
			if _, known := meanings[string(match[1])]; known {
				wanted.Write(append(bytes.TrimSpace(slices.Clone(line)), '\n'))
			}
		}
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return nil, err
	}
	found := metrics{}
	for name, family := range families {
		what := meanings[engineMetric.FindStringSubmatch(name)[1]]
		found[what] += total(family.GetMetric(), what)
	}
	return found, nil
}

// total adds up a metric's engines, but not the ranks of one, which repeat each other.
func total(series []*dto.Metric, what meaning) (sum float64) {
	repeats := func(label string) bool {
		// SGLang gives a queue's whole length beside each priority's.
		return strings.HasSuffix(label, "_rank") && label != "dp_rank" ||
			label == "priority" && (what == running || what == waiting)
	}
	byEngine := map[string]float64{}
	for _, one := range series {
		var engine strings.Builder
		for _, label := range one.GetLabel() {
			if name := label.GetName(); !repeats(name) {
				engine.WriteString(name + "=" + label.GetValue() + "\n")
			}
		}
		if value := one.GetUntyped().GetValue(); value > byEngine[engine.String()] && value < 1e18 {
			byEngine[engine.String()] = value
		}
	}
	for _, value := range byEngine {
		if what.isRatio() {
			value /= float64(len(byEngine))
		}
		sum += value
	}
	return sum
}

// growth returns how much a total has risen, and false if it is missing or was reset.
// One that was missing before rose from 0: SGLang shows a counter only once it has counted.
func (after metrics) growth(before metrics, what meaning) (float64, bool) {
	last, known := after[what]
	return last - before[what], known && last >= before[what]
}

// ratio is of two totals' growth, or nil.
func (after metrics) growthRatio(before metrics, part, whole meaning) *float64 {
	top, topKnown := after.growth(before, part)
	if bottom, known := after.growth(before, whole); known && topKnown && bottom > 0 {
		return new(top / bottom)
	}
	return nil
}

// drainStatus is the server's state before a level.
type drainStatus struct {
	metrics metrics
	err     error // why we cannot tell
	waited  time.Duration
}

func (d drainStatus) activeRequests() int64 { return int64(d.metrics[running] + d.metrics[waiting]) }

func (c *client) waitUntilDrained(ctx context.Context, level Level, patience time.Duration) (d drainStatus) {
	c.withProgress(func() Progress { return Progress{Level: level, Draining: true} }, func() {
		for began := time.Now(); ; {
			d.metrics, d.err = c.scrape(ctx)
			if _, known := d.metrics[running]; !known && d.err == nil && d.activeRequests() == 0 {
				d.err = errors.New("it has no count of running requests")
			}
			d.waited = time.Since(began)
			if d.activeRequests() == 0 || d.waited >= patience || !sleep(ctx, 100*time.Millisecond) {
				return
			}
		}
	})
	return d
}
