package collector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/collector/internal/scrape"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// A Python engine spends some milliseconds of its serving thread on each page.
const scrapeInterval = time.Second

type sampledEngine struct {
	launcher // the zero value for one known only by its URL
	page     *metricsPage
	place    string         // what its holder is called, if it has no owner
	named    bool           // by the user, who must then hear of a failure
	owner    trace.Optional // its worker that holds the counters, under Sampler.mu
}

// SampleNamedEngines begins to sample those that the options name.
func (s *Sampler) SampleNamedEngines() error {
	var engines []*sampledEngine
	for _, text := range s.options.MetricsURLs {
		page, err := pageAt(text)
		if err != nil {
			return fmt.Errorf("--metrics-url: %w", err)
		}
		engines = append(engines, &sampledEngine{page: page, place: page.name, named: true})
	}
	if address := s.options.OTLP; address != "" && address != "off" {
		listener, err := new(net.ListenConfig).Listen(s.ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("--otlp: %w", err)
		}
		s.takeSpans(listener, nil)
	}
	for _, e := range engines {
		s.sampleEngine(e)
	}
	return nil
}

// SampleProfiledEngine begins to sample the engine of a profile, unless engines were named.
func (s *Sampler) SampleProfiledEngine(profile *Profile) {
	if page, err := pageAt(profile.client.URL); err == nil && !s.options.namesEngines() {
		s.sampleEngine(&sampledEngine{page: page, place: page.name, launcher: profile.launcher})
	}
}

// SampleEnginesOf begins to sample those workers' engines that are new, unless engines were named.
// The first worker of each then holds its counters.
func (s *Sampler) SampleEnginesOf(workers []Process) {
	seen := map[int]bool{}
	for _, p := range workers {
		if l := serverOf(p.pid()); l.engine != "" && !seen[l.pid] && !s.options.namesEngines() {
			seen[l.pid] = true
			s.sampleEngine(&sampledEngine{launcher: l, owner: trace.Some(int64(p.Worker.ID))})
		}
	}
}

func (s *Sampler) sampleEngine(e *sampledEngine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(
		s.engines,
		func(other *sampledEngine) bool { return other.pid == e.pid },
	); i >= 0 &&
		e.pid != 0 {
		s.engines[i].owner = cmp.Or(e.owner, s.engines[i].owner)
		return
	}
	s.engines = append(s.engines, e)
	s.group.Go(func() {
		s.offerSpansPort(e)
		s.scrapeUntilGone(e)
		if s.ctx.Err() != nil { // The engine has not gone, and its spans may still come.
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.engines = slices.DeleteFunc(s.engines, func(other *sampledEngine) bool { return other == e })
	})
}

func (s *Sampler) scrapeUntilGone(e *sampledEngine) {
	const patience = 10 // failures in a row, after which we ask less often
	var out *samples
	var totals restartable
	ticks := time.NewTicker(scrapeInterval)
	defer ticks.Stop()
	for failures := 0; e.pid == 0 || asServer(e.pid).engine != ""; {
		values, err := e.scrape(s.ctx)
		if now := time.Now().UnixNano(); err == nil {
			failures = 0
			if out == nil {
				out = s.samplesOf(counter.Source{Engine: e.page.name, Model: e.engine, Role: e.serverRole()})
			}
			for measure, value := range values {
				out.add(s.holderOf(e), now, measure, totals.follow(measure, value))
			}
			if _, known := values[counter.KVUsage]; !known {
				s.noteMissing("%s does not say how full its KV cache is", e)
			}
		} else if failures++; failures == 1 && out == nil && s.ctx.Err() == nil {
			s.reportUnread(e, err)
		}
		if !s.wait(ticks.C) || failures >= patience && !s.wait(time.After(4*scrapeInterval)) {
			break
		}
	}
	if e.page != nil {
		e.page.client.CloseIdleConnections()
	}
}

func (e *sampledEngine) String() string {
	if e.page != nil {
		return "the engine at " + e.page.name
	}
	return fmt.Sprintf("the engine with pid %d", e.pid)
}

func (s *Sampler) reportUnread(e *sampledEngine, err error) {
	if message := fmt.Sprintf("%s gives no counters: %v", e, e.whyNoMetrics(err)); e.named {
		s.Warn(
			trace.Warning{
				ID:      "engine-not-sampled",
				Message: message,
				Advice:  "--metrics-url is fetched from the workers' host, or their container.",
			},
		)
	} else {
		s.noteMissing("%s", message)
	}
}

func (e *sampledEngine) scrape(ctx context.Context) (values map[counter.Measure]float64, err error) {
	if e.page == nil { // a server opens its port only once its model has loaded
		e.page, err = e.metricsPage()
		if err != nil {
			return nil, err
		}
	}
	page, err := e.page.read(ctx)
	values = scrape.Parse(page)
	if err == nil && len(values) == 0 {
		err = errors.New("its page has no metric that vLLM, SGLang or llama.cpp has")
	}
	return values, err
}

// restartable keeps an engine's totals from falling when it restarts behind the same URL.
type restartable map[counter.Measure]struct{ last, earlier float64 }

func (r *restartable) follow(measure counter.Measure, value float64) float64 {
	if *r == nil {
		*r = restartable{}
	}
	total := (*r)[measure]
	if value < total.last && strings.HasSuffix(string(measure), "_total") {
		total.earlier += total.last - value
	}
	total.last = value
	(*r)[measure] = total
	return total.earlier + value
}
