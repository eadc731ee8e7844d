// Package enginemetrics is the counter source for an engine's load: its KV cache, queues and tokens.
// It reads them from the engine's Prometheus /metrics page.
package enginemetrics

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/kernelight/kernelight/collector/internal/enginehttp"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

var engineNotSampled = finding.Register("engine-not-sampled", "capture",
	"The /metrics page of an engine that was named with `--metrics-url` could not be read.")

const (
	// scrapeInterval is long, because a Python engine spends some milliseconds of its serving thread on each page.
	scrapeInterval = time.Second
	// After this many failures in a row, each scrape waits a further backoff.
	failuresBeforeBackoff = 10
	backoff               = 4 * scrapeInterval
)

// metricOf gives the engine's metric for each counter.
var metricOf = map[counter.Measure]engines.Metric{
	counter.KVUsage:      engines.KVCacheUsage,
	counter.Running:      engines.RequestsRunning,
	counter.Queued:       engines.RequestsQueued,
	counter.Preemptions:  engines.Preemptions,
	counter.PromptTokens: engines.PromptTokens,
	counter.CachedTokens: engines.CachedTokens,
	counter.OutputTokens: engines.OutputTokens,
}

// Source samples each engine of a capture.
type Source struct{}

// Counters returns the built-in counters of an engine.
func (Source) Counters() []counter.Definition { return counter.EngineDefinitions }

// Start scrapes each engine from when it is added, until it exits or sampling ends.
func (Source) Start(session sampling.Session) {
	session.ForEachEngine(func(engine *sampling.Engine) {
		s := scraper{session: session, engine: engine, totals: map[counter.Measure]*restartableTotal{}}
		s.run()
		if session.Context().Err() == nil { // Otherwise the engine has not gone, and its last spans may still come.
			session.RemoveEngine(engine)
		}
	})
}

// scraper samples one engine.
type scraper struct {
	session sampling.Session
	engine  *sampling.Engine
	page    *metricsPage     // nil until the engine's port has been found
	writer  *sampling.Writer // nil until the first scrape has succeeded
	totals  map[counter.Measure]*restartableTotal
}

// run scrapes at each interval, until the engine's process exits or sampling ends.
func (s *scraper) run() {
	ctx := s.session.Context()
	ticker := time.NewTicker(scrapeInterval)
	defer ticker.Stop()
	failures := 0
	for s.engineMayBeRunning() {
		values, err := s.scrape(ctx)
		if err == nil {
			failures = 0
			s.write(values)
		} else {
			failures++
		}
		if failures == 1 && s.writer == nil && ctx.Err() == nil {
			s.reportFailure(err)
		}
		if !s.session.Wait(ticker.C) {
			break
		}
		if failures >= failuresBeforeBackoff && !s.session.Wait(time.After(backoff)) {
			break
		}
	}
	if s.page != nil {
		s.page.client.CloseIdleConnections()
	}
}

// engineMayBeRunning is false once the engine's process has exited. It is always true of an engine with only a URL.
func (s *scraper) engineMayBeRunning() bool {
	return !s.engine.Launcher.Found() || launcher.ServerAt(s.engine.Launcher.PID).Found()
}

// scrape reads the page once, and returns the counters that it has.
func (s *scraper) scrape(ctx context.Context) (map[counter.Measure]float64, error) {
	if s.page == nil { // A server opens its port only once its model has loaded, so this is tried each time.
		page, err := findPage(s.engine)
		if err != nil {
			return nil, err
		}
		s.page = page
	}
	text, err := s.page.read(ctx)
	if err != nil {
		return nil, err
	}
	metrics, _ := engines.ParseMetrics(text) // A malformed line costs only its own metric.
	maps.Copy(metrics, metrics.LiveTokenTotals())
	values := map[counter.Measure]float64{}
	for measure, metric := range metricOf {
		if value, present := metrics[metric]; present {
			values[measure] = value
		}
	}
	if len(values) == 0 {
		return nil, errors.New("its page has no metric that vLLM, SGLang or llama.cpp has")
	}
	return values, nil
}

// write stores the values of one scrape.
func (s *scraper) write(values map[counter.Measure]float64) {
	now := time.Now()
	if s.writer == nil {
		l := s.engine.Launcher
		s.writer = s.session.NewWriter(counter.Source{Engine: s.page.name, Model: l.Engine, Role: l.Role()})
	}
	for _, definition := range counter.EngineDefinitions {
		measure := definition.Measure
		value, present := values[measure]
		if !present {
			continue
		}
		if definition.Kind == counter.Total {
			if s.totals[measure] == nil {
				s.totals[measure] = new(restartableTotal)
			}
			value = s.totals[measure].add(value)
		}
		s.writer.Add(s.session.EngineWorker(s.engine), now, measure, value)
	}
	if _, present := values[counter.KVUsage]; !present {
		s.session.NoteMissing("%s does not say how full its KV cache is", s.engineName())
	}
}

// engineName names the engine in a message, by its address once that is known.
func (s *scraper) engineName() string {
	if s.page != nil {
		return "the engine at " + s.page.name
	}
	return s.engine.String()
}

// reportFailure says why the engine gives no counters: in a warning if the user named it, and otherwise in a note.
func (s *scraper) reportFailure(err error) {
	message := fmt.Sprintf("%s gives no counters: %v", s.engineName(), err)
	flag := engines.MetricsFlag(s.engine.Launcher.Engine)
	if flag != "" && enginehttp.HasStatus(err, http.StatusNotFound, http.StatusNotImplemented) {
		message += "; launch it with " + flag
	}
	if !s.engine.NamedByUser {
		s.session.NoteMissing("%s", message)
		return
	}
	s.session.Warn(trace.Warning{
		ID:      engineNotSampled,
		Message: message,
		Advice:  "--metrics-url is fetched from the workers' host, or their container.",
	})
}

// restartableTotal keeps a total from falling when its engine restarts behind the same URL.
type restartableTotal struct{ lastReading, offset float64 }

// add takes a reading, and returns it plus everything that restarts have taken away.
func (t *restartableTotal) add(reading float64) float64 {
	if reading < t.lastReading {
		t.offset += t.lastReading - reading
	}
	t.lastReading = reading
	return t.offset + reading
}
