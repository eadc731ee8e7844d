package live

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// maxSeries bounds the memory of Counters, because a remote agent chooses the counters' names.
const maxSeries = 1 << 15

// Counters holds the latest sample of each counter. Its zero value is empty. It is safe for concurrent use.
type Counters struct {
	mu      sync.Mutex
	samples map[seriesKey]*Sample
}

// seriesKey identifies one counter of one worker.
type seriesKey struct {
	worker           int32
	name, attributes string
}

// Sample is the latest value of one counter of one worker.
type Sample struct {
	counter.Series
	Worker int32
	// Name is the name of the counter's events.
	Name    string
	Value   float64
	Arrived time.Time
}

// Add stores the counter samples of a batch that arrived at the given time, and ignores its other events.
func (c *Counters) Add(batch *trace.Batch, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.samples == nil {
		c.samples = map[seriesKey]*Sample{}
	}
	for row, kind := range batch.Kind {
		if kind != trace.Counter {
			continue
		}
		key := seriesKey{batch.Worker[row], batch.Name.At(row), batch.Attributes.At(row)}
		sample := c.samples[key]
		if sample == nil {
			if len(c.samples) == maxSeries {
				continue
			}
			key.name = strings.Clone(key.name) // The batch's strings would keep its whole dictionary in memory.
			key.attributes = strings.Clone(key.attributes)
			sample = &Sample{Series: counter.Describe(key.name, key.attributes), Worker: key.worker, Name: key.name}
			c.samples[key] = sample
		}
		sample.Value = batch.Value[row]
		sample.Arrived = now
	}
}

// RemoveWorker forgets all the counters of a worker.
func (c *Counters) RemoveWorker(worker int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.samples, func(key seriesKey, _ *Sample) bool { return key.worker == worker })
}

// Latest returns the latest sample of every counter, newest first.
func (c *Counters) Latest() (samples []Sample) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sample := range c.samples {
		samples = append(samples, *sample)
	}
	slices.SortFunc(samples, func(a, b Sample) int { return b.Arrived.Compare(a.Arrived) })
	return samples
}

// requestsByWorker returns how many running and queued requests each worker's engine last reported. Old samples count
// too, because an engine that hangs may report nothing more. The samples must be newest first.
func requestsByWorker(samples []Sample) map[int32]float64 {
	requests := map[int32]float64{}
	counted := map[seriesKey]bool{} // The recorder and the engine's /metrics may both report the same counter.
	for _, sample := range samples {
		key := seriesKey{worker: sample.Worker, name: string(sample.Measure)}
		countsRequests := sample.Measure == counter.Running || sample.Measure == counter.Queued
		if countsRequests && !counted[key] {
			counted[key] = true
			requests[sample.Worker] += sample.Value
		}
	}
	return requests
}
