package perfetto

import (
	"cmp"
	"fmt"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

type seriesKey struct {
	name, attributes string
	device           trace.Optional
}

type series struct {
	track string
	// A rail's bytes are a total, which shows little, so they get a second track with its rate.
	isTraffic bool
	lastTime  trace.Optional
	lastValue float64
}

func (p *process) writeSample(e *trace.Event) {
	key := seriesKey{e.Name, e.Attributes, e.Device}
	s := p.series[key]
	if s == nil {
		source, measure := counter.Parse(e.Name, e.Attributes)
		s = &series{
			track:     cmp.Or(e.Name, "counter"),
			isTraffic: source.Rail != "" && (measure == counter.Sent || measure == counter.Received),
		}
		if p.taken[s.track] {
			s.track = fmt.Sprintf("%s #%d", s.track, len(p.series))
		}
		p.series[key], p.taken[s.track] = s, true
		p.begin(
			'M',
			"",
			seriesEvent,
			p.pid,
		).args().text(
			"track",
			s.track,
		).text(
			"counter",
			e.Name,
		).integer(
			"device",
			e.Device,
		).attributes(
			e.Attributes,
		).end(
			"}}",
		)
	}
	p.begin('C', "counter", s.track, p.pid).time("ts", e.Start+p.shift).args().real("value", e.Value).end("}}")
	if since := s.lastTime.Or(e.Start); s.isTraffic && since < e.Start {
		p.begin(
			'C',
			derived,
			s.track+"_per_second",
			p.pid,
		).time(
			"ts",
			since+p.shift,
		).args().real(
			"value",
			1e9*(e.Value-s.lastValue)/float64(e.Start-since),
		).end(
			"}}",
		)
	}
	s.lastTime, s.lastValue = trace.Some(e.Start), e.Value
}
