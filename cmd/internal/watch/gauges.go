package watch

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

const (
	mostGauges = 1 << 15
	// staleTime is how long a reading stands. After that it is missing, and not its last value.
	staleTime = 15 * time.Second
)

// gauges is each counter's latest reading.
type gauges struct {
	mu  sync.Mutex
	all map[gaugeKey]*reading
}

type gaugeKey struct {
	worker           int32
	name, attributes string
}

type reading struct {
	worker  int32
	source  counter.Source
	measure counter.Measure
	value   float64
	arrived time.Time
}

func newGauges() *gauges { return &gauges{all: map[gaugeKey]*reading{}} }

func (g *gauges) take(batch *trace.Batch) {
	now := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	for row, kind := range batch.Kind {
		if kind != trace.Counter {
			continue
		}
		key := gaugeKey{batch.Worker[row], batch.Name.At(row), batch.Attributes.At(row)}
		r := g.all[key]
		if r == nil && len(g.all) < mostGauges {
			key.name, key.attributes = strings.Clone(key.name), strings.Clone(key.attributes)
			r = &reading{worker: key.worker}
			r.source, r.measure = counter.Parse(key.name, key.attributes)
			g.all[key] = r
		}
		if r != nil {
			r.value, r.arrived = batch.Value[row], now
		}
	}
}

func (g *gauges) forget(worker int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.all, func(key gaugeKey, _ *reading) bool { return key.worker == worker })
}

// latest returns every reading, the newest first.
func (g *gauges) latest() (readings []reading) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.all {
		readings = append(readings, *r)
	}
	slices.SortFunc(readings, func(a, b reading) int { return b.arrived.Compare(a.arrived) })
	return readings
}

// requests returns how many each worker's engine last said it had, running or queued. One that hangs may say no more.
func (g *gauges) requests() map[int32]float64 {
	requests, counted := map[int32]float64{}, map[gaugeKey]bool{}
	for _, r := range g.latest() { // a recorder and /metrics may both tell
		if key := (gaugeKey{worker: r.worker, name: string(r.measure)}); !counted[key] &&
			(r.measure == counter.Running || r.measure == counter.Queued) {
			counted[key], requests[r.worker] = true, requests[r.worker]+r.value
		}
	}
	return requests
}
