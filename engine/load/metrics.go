package load

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/internal/engines"
)

// scrape reads every metrics page and combines the servers' values. It fails if any page does,
// since a partial sum would look like an idle or a restarted server.
func (c *client) scrape(ctx context.Context) (engines.Metrics, error) {
	const maxConcurrentPages = 32
	perServer := make([]engines.Metrics, len(c.metricsPages))
	var group errgroup.Group
	group.SetLimit(maxConcurrentPages)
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
	return engines.CombineServers(perServer), nil
}

// scrapePage fetches and parses one server's metrics page.
func (c *client) scrapePage(ctx context.Context, address *url.URL) (engines.Metrics, error) {
	page, failure := c.get(ctx, address)
	if failure != nil {
		return nil, failure
	}
	return engines.ParseMetrics(page)
}

// scrapeAfterLevel reads the metrics at the end of a level, even an interrupted one. It returns nil if that fails.
func (c *client) scrapeAfterLevel(ctx context.Context) engines.Metrics {
	if ctx.Err() != nil {
		const timeoutAfterInterrupt = 500 * time.Millisecond // The server may hang, and the user is waiting.
		var cancel func()
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), timeoutAfterInterrupt)
		defer cancel()
	}
	metrics, _ := c.scrape(ctx)
	return metrics
}

// growth returns how much a metric rose during the level. It reports false if the metric is missing or was reset.
// A metric that was missing only before the level rose from 0, since SGLang shows a counter only once it has counted.
func (r *levelRun) growth(metric engines.Metric) (float64, bool) {
	before := r.drain.metrics[metric]
	after, known := r.metricsAfter[metric]
	return after - before, known && after >= before
}

// growthRatio divides the growth of one metric during the level by that of another. It returns nil if that is unknown.
func (r *levelRun) growthRatio(numerator, denominator engines.Metric) *float64 {
	top, topKnown := r.growth(numerator)
	bottom, bottomKnown := r.growth(denominator)
	if topKnown && bottomKnown && bottom > 0 {
		return new(top / bottom)
	}
	return nil
}

// drainStatus is the server's state at the end of the wait before a level.
type drainStatus struct {
	metrics engines.Metrics
	// err says why the metrics do not show whether the server is idle. It is nil if they do.
	err    error
	waited time.Duration
}

// activeRequests returns how many requests the server was still running or queueing.
func (d drainStatus) activeRequests() int64 {
	return int64(d.metrics[engines.RequestsRunning] + d.metrics[engines.RequestsWaiting])
}

// waitUntilDrained polls the metrics until the server has no requests, the timeout has passed, or ctx ends.
func (c *client) waitUntilDrained(ctx context.Context, level Level, timeout time.Duration) drainStatus {
	const pollInterval = 100 * time.Millisecond
	var status drainStatus
	c.withProgress(func() Progress { return Progress{Level: level, Draining: true} }, func() {
		began := time.Now()
		for {
			status.metrics, status.err = c.scrape(ctx)
			_, hasRunningCount := status.metrics[engines.RequestsRunning]
			if !hasRunningCount && status.err == nil && status.activeRequests() == 0 {
				status.err = errors.New("it has no count of running requests")
			}
			status.waited = time.Since(began)
			if status.activeRequests() == 0 || status.waited >= timeout || !sleep(ctx, pollInterval) {
				return
			}
		}
	})
	return status
}
