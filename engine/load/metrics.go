package load

import (
	"bytes"
	"context"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// meaning is what a metric measures, whatever its engine calls it.
type meaning int

const (
	running meaning = iota
	waiting
	cacheHits
	cacheQueries
	drafts
	acceptedDraftTokens
	acceptanceLength
	preemptions
)

var meanings = map[string]meaning{
	"num_requests_running": running, "num_running_reqs": running, "requests_processing": running,
	"num_requests_waiting": waiting, "num_queue_reqs": waiting, "requests_deferred": waiting,
	"prefix_cache_hits_total": cacheHits, "prefix_cache_queries_total": cacheQueries,
	"spec_decode_num_drafts_total": drafts, "spec_decode_num_accepted_tokens_total": acceptedDraftTokens, "spec_accept_length": acceptanceLength,
	"num_preemptions_total": preemptions, "num_retracted_requests_total": preemptions,
}

var engineMetric = regexp.MustCompile(`^(?:vllm|sglang|llamacpp|kernelight)[:_](\w+)`)

// metrics lacks what the server does not give.
type metrics map[meaning]float64

func (c *client) scrape(ctx context.Context) (metrics, error) {
	target := c.base.JoinPath("metrics")
	if c.MetricsURL != "" {
		var err error
		if target, err = url.Parse(c.MetricsURL); err != nil {
			return nil, errors.New("the metrics' URL is malformed")
		}
	}
	page, failure := c.get(ctx, target)
	if failure != nil {
		return nil, failure
	}
	return parseMetrics(page)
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
	found := metrics{}
	for name, family := range families {
		if what := meanings[engineMetric.FindStringSubmatch(name)[1]]; err == nil {
			found[what] = total(family.GetMetric(), what == acceptanceLength)
		}
	}
	return found, err
}

// total adds up a metric's engines, but not the ranks of one, which repeat each other.
func total(series []*dto.Metric, mean bool) (sum float64) {
	byEngine := map[string]float64{}
	for _, one := range series {
		var engine strings.Builder
		for _, label := range one.GetLabel() {
			if name := label.GetName(); !strings.HasSuffix(name, "_rank") || name == "dp_rank" {
				engine.WriteString(name + "=" + label.GetValue() + "\n")
			}
		}
		if value := one.GetUntyped().GetValue(); value > byEngine[engine.String()] && value < 1e18 {
			byEngine[engine.String()] = value
		}
	}
	for _, value := range byEngine {
		if mean {
			value /= float64(len(byEngine))
		}
		sum += value
	}
	return sum
}

// growth returns how much a total has risen, and false if it is missing or was reset.
func (after metrics) growth(before metrics, what meaning) (float64, bool) {
	first, wasKnown := before[what]
	last, isKnown := after[what]
	return last - first, wasKnown && isKnown && last >= first
}

// drain is the server's state before a level.
type drain struct {
	metrics metrics
	unknown error // why we cannot tell
	waited  time.Duration
}

func (d drain) left() int64 { return int64(d.metrics[running] + d.metrics[waiting]) }

func (c *client) waitUntilDrained(ctx context.Context, tick func(time.Duration)) (d drain) {
	for began := time.Now(); ; {
		d.metrics, d.unknown = c.scrape(ctx)
		if _, known := d.metrics[running]; !known && d.unknown == nil {
			d.unknown = errors.New("it has no count of running requests")
		}
		if d.waited = time.Since(began); d.unknown != nil || d.left() == 0 || d.waited >= c.DrainTimeout {
			return d
		}
		if tick(d.waited); !sleep(ctx, 100*time.Millisecond) {
			return d
		}
	}
}
