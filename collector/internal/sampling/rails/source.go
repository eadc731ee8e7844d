// Package rails is the counter source for RDMA traffic and link health. A rail is one port of an RDMA adapter.
package rails

import (
	"strings"
	"time"

	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/collector/internal/sysfs"
	"github.com/kernelight/kernelight/trace/counter"
)

const (
	// trafficInterval is short enough to tell a burst from a lasting skew in a window of a few seconds.
	trafficInterval = 100 * time.Millisecond
	// Health is read less often, because each of its counters may cost the adapter a command to its firmware.
	ticksPerHealthRead = 10
	// ticksPerPortScan sets how soon a port that appears during a capture is noticed.
	ticksPerPortScan = 100
	// failuresBeforeNote forgives one failed read, which may have met a file that was being rewritten.
	failuresBeforeNote = 2
	// After this many failed reads in a row, a port's traffic is tried only when its health is read.
	failuresBeforeBackoff = 10
)

// Source samples every RDMA port of the host.
type Source struct{}

// Counters returns the built-in counters of a rail.
func (Source) Counters() []counter.Definition { return counter.RailDefinitions }

// Start samples the ports that exist, and any that appear later. It takes a last sample when sampling ends.
func (Source) Start(session sampling.Session) {
	p := &poller{session: session}
	p.addNewPorts()
	if len(p.rails) == 0 && session.Options.Sysfs != "" {
		session.NoteMissing("there are no RDMA ports under %s/class/infiniband", session.Options.Sysfs)
	}
	session.Go(func() {
		ticker := time.NewTicker(trafficInterval)
		defer ticker.Stop()
		p.sample(true)
		for tick := 1; session.Wait(ticker.C); tick++ {
			if tick%ticksPerPortScan == 0 {
				p.addNewPorts()
			}
			p.sample(tick%ticksPerHealthRead == 0)
		}
		p.sample(true)
	})
}

// poller holds the rails of one capture.
type poller struct {
	session sampling.Session
	rails   []*rail
}

// rail is a port that is being sampled.
type rail struct {
	port     *sysfs.Port
	writer   *sampling.Writer
	failures int // reads of its traffic that have failed in a row
}

// addNewPorts begins to sample each port that is not sampled yet.
func (p *poller) addNewPorts() {
	var sampled []*sysfs.Port
	for _, r := range p.rails {
		sampled = append(sampled, r.port)
	}
	for _, port := range p.session.Options.SysfsRoot().NewPorts(sampled) {
		p.rails = append(p.rails, &rail{port: port, writer: p.session.NewWriter(port.Source)})
		p.session.HostWorker() // Adding that worker reads sysfs, which must not delay the first sample.
	}
}

// sample reads every rail's traffic, and then if asked every rail's health. That order keeps the rails'
// traffic readings close together in time.
func (p *poller) sample(withHealth bool) {
	var unreadable []string
	for _, r := range p.rails {
		if r.failures >= failuresBeforeBackoff && !withHealth {
			continue
		}
		now := time.Now()
		if r.port.ReadTraffic(now, p.writeTo(r, now)) {
			r.failures = 0
			continue
		}
		r.failures++
		if r.failures == failuresBeforeNote {
			unreadable = append(unreadable, r.port.Rail)
		}
	}
	if len(unreadable) > 0 {
		p.session.NoteMissing("the traffic of %s cannot be read: "+
			"the counters are absent, as in some containers, or stuck at their limit", strings.Join(unreadable, ", "))
	}
	if !withHealth {
		return
	}
	for _, r := range p.rails {
		now := time.Now()
		for _, measure := range r.port.ReadHealth(now, p.writeTo(r, now)) {
			p.session.NoteMissing("%s has counted so many that its %s is stuck at the limit; `perfquery -R` resets it",
				r.port.Rail, measure)
		}
	}
}

// writeTo returns a function that writes a rail's readings as samples of the given time.
func (p *poller) writeTo(r *rail, now time.Time) func(counter.Measure, float64) {
	return func(measure counter.Measure, value float64) {
		r.writer.Add(p.session.HostWorker(), now, measure, value)
	}
}
