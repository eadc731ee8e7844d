package verdict

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

const (
	maxZoneOffset = 14 * time.Hour
	halfYear      = 183 * 24 * time.Hour
	// jitter is how far apart the lines of one moment can be: many have whole seconds only.
	jitter = 2 * time.Second
)

// clocks puts all the logs' times on one line.
type clocks struct {
	zone   *time.Location // of times that name none
	anchor time.Time      // a time with no year is the one nearest to this
	shifts map[*scan.Digest]time.Duration
}

func (c *clocks) timeOf(l *scan.Line) time.Time {
	if l == nil || !l.Stamp().Known() {
		return time.Time{}
	}
	stamp := l.Stamp()
	at := stamp.In(c.anchor.Year(), c.zone)
	if stamp.Year == 0 && at.Sub(c.anchor).Abs() > halfYear {
		at = stamp.In(c.anchor.Year()-at.Compare(c.anchor), c.zone)
	}
	if stamp.Zone == nil {
		at = at.Add(c.shifts[l.Log])
	}
	return at
}

// gap returns how long after a came b.
func (c *clocks) gap(a, b *scan.Line) (gap time.Duration, known bool) {
	from, to := c.timeOf(a), c.timeOf(b)
	return to.Sub(from), !from.IsZero() && !to.IsZero()
}

// order sorts lines in time. Within a log its own order is trusted, unless it is several logs joined.
func (c *clocks) order(a, b *scan.Line) int {
	gap, known := c.gap(a, b)
	switch {
	case a.Log == b.Log && (!known || !a.OwnTime || !b.OwnTime || gap.Abs() <= jitter):
		return cmp.Compare(a.Number, b.Number)
	case known && gap != 0:
		return cmp.Compare(0, gap)
	case !known && c.timeOf(a).IsZero() != c.timeOf(b).IsZero(): // a client's has no times, and follows its server's
		return c.timeOf(b).Compare(c.timeOf(a))
	}
	return cmp.Compare(a.Log.Name, b.Log.Name)
}

// precedes reports whether a is known to have come before b.
func (c *clocks) precedes(a, b *scan.Line) bool {
	if a.Log == b.Log {
		return c.order(a, b) < 0
	}
	gap, known := c.gap(a, b)
	return known && gap > 0
}

func (c *court) setClocks(during Span) (assumptions []string) {
	c.clocks = clocks{
		zone:   time.Local,
		anchor: time.Now().Add(maxZoneOffset - halfYear),
		shifts: map[*scan.Digest]time.Duration{},
	}
	dated := slices.DeleteFunc(slices.Clone(c.logs), func(log *scan.Digest) bool { return log.Begin == nil })
	for _, log := range slices.Backward(dated) {
		if stamp := log.Begin.Stamp(); stamp.Zone != nil && (c.zone == time.Local || c.zone == time.UTC) {
			c.zone = stamp.Zone
		}
		if log.Begin.Stamp().Year != 0 {
			c.anchor = c.timeOf(log.Begin)
		}
	}
	if l := c.lineWithAYear(); l != nil {
		c.anchor = c.timeOf(l)
	}
	// The logs are measured against a trace if there is one, else the first with a zone, else the first.
	reference := during
	if !during.Start.IsZero() {
		c.anchor = during.Start
	} else if len(dated) > 0 {
		zoned := slices.IndexFunc(dated, func(log *scan.Digest) bool { return log.Begin.Stamp().Zone != nil })
		reference = c.spanOf(dated[max(zoned, 0)])
	}
	for _, log := range dated {
		if shift := zoneShift(c.spanOf(log), reference); shift != 0 && log.Begin.Stamp().Zone == nil {
			c.shifts[log] = shift
			assumptions = append(
				assumptions,
				fmt.Sprintf(
					"%s names no time zone, and fits the rest only when moved by %+g h.",
					log.Name,
					shift.Hours(),
				),
			)
		}
	}
	return assumptions
}

// lineWithAYear is for logs that name it only in some lines, and not in their first.
func (c *court) lineWithAYear() *scan.Line {
	if slices.ContainsFunc(
		c.logs,
		func(log *scan.Digest) bool { return log.Begin != nil && log.Begin.Stamp().Year != 0 },
	) {
		return nil
	}
	for _, log := range c.logs {
		for _, sign := range c.book.Signs {
			if tally := log.Seen[sign]; tally != nil && tally.Lines[0].Stamp().Year != 0 {
				return tally.Lines[0]
			}
		}
	}
	return nil
}

// spanOf also covers a log's evidence, since logs that were joined are not in order.
func (c *clocks) spanOf(log *scan.Digest) Span {
	span := Span{c.timeOf(log.Begin), c.timeOf(log.Begin)}
	lines := []*scan.Line{log.End}
	for _, tally := range log.Seen {
		lines = append(lines, tally.Lines[0])
	}
	for _, l := range lines {
		if at := c.timeOf(l); !at.IsZero() && at.Before(span.Start) {
			span.Start = at
		} else if at.After(span.End) {
			span.End = at
		}
	}
	return span
}

// zoneShift returns the whole hours that make a log overlap the reference, if it is far from it as it is.
func zoneShift(log, reference Span) time.Duration {
	const near, far = 5 * time.Minute, 45 * time.Minute
	apart := func(shift time.Duration) time.Duration {
		return max(log.Start.Add(shift).Sub(reference.End), reference.Start.Sub(log.End.Add(shift)))
	}
	shift := reference.End.Sub(log.End).Round(time.Hour)
	if apart(0) < far || shift.Abs() > maxZoneOffset || apart(shift) > near {
		return 0
	}
	return shift
}

// looksLikeAZone reports whether a gap is about a whole number of hours, as between two zones.
func looksLikeAZone(gap time.Duration) bool {
	const drift = 12 * time.Minute
	hours := gap.Round(time.Hour)
	return hours != 0 && hours.Abs() <= maxZoneOffset && (gap-hours).Abs() < drift
}
