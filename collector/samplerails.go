package collector

import (
	"strings"
	"time"

	"github.com/kernelight/kernelight/collector/internal/sysfs"
	"github.com/kernelight/kernelight/trace/counter"
)

const (
	railInterval = 100 * time.Millisecond
	// These count intervals.
	healthEvery = 10
	lookEvery   = 100
)

type railSampler struct {
	*Sampler
	ports   []*sysfs.Port
	samples []*samples
	misses  []int // of each port's traffic, in a row
}

// SampleRails begins to sample the RDMA ports, and any that appear later.
func (s *Sampler) SampleRails() {
	r := &railSampler{Sampler: s}
	r.look()
	if len(r.ports) == 0 && s.options.Sysfs != "" {
		s.noteMissing("there are no RDMA ports under %s/class/infiniband", s.root)
	}
	s.group.Go(func() {
		ticks := time.NewTicker(railInterval)
		defer ticks.Stop()
		r.read(true)
		for n := 1; s.wait(ticks.C); n++ {
			if n%lookEvery == 0 {
				r.look()
			}
			r.read(n%healthEvery == 0)
		}
		r.read(true)
	})
}

func (r *railSampler) look() {
	for _, port := range r.root.Ports(r.ports) {
		r.ports, r.samples, r.misses = append(
			r.ports,
			port,
		), append(
			r.samples,
			r.samplesOf(port.Source),
		), append(
			r.misses,
			0,
		)
		r.host()
	}
}

// read takes all traffic first, so that the rails' readings lie close together.
func (r *railSampler) read(withHealth bool) {
	var now time.Time
	var current *samples
	take := func(measure counter.Measure, value float64) { current.add(r.host(), now.UnixNano(), measure, value) }
	var unread []string
	for i, port := range r.ports {
		if r.misses[i] >= healthEvery && !withHealth {
			continue
		}
		now, current = time.Now(), r.samples[i]
		if port.ReadTraffic(now, take) {
			r.misses[i] = 0
		} else if r.misses[i]++; r.misses[i] == 2 { // one may be a file that was being rewritten
			unread = append(unread, port.Rail)
		}
	}
	if len(unread) > 0 {
		r.noteMissing(
			"the traffic of %s cannot be read: the counters are absent, as in some containers, or stuck at their limit",
			strings.Join(unread, ", "),
		)
	}
	for i, port := range r.ports {
		now, current = time.Now(), r.samples[i]
		if withHealth {
			for _, measure := range port.ReadHealth(now, take) {
				r.noteMissing(
					"%s has counted so many that its %s is stuck at the limit; `perfquery -R` resets it",
					port.Rail,
					measure,
				)
			}
		}
	}
}
