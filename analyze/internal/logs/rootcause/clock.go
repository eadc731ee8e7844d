package rootcause

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

const (
	// maxZoneOffset is the largest offset of any time zone from UTC.
	maxZoneOffset = 14 * time.Hour
	halfYear      = 183 * 24 * time.Hour
	// clockJitter is how far apart the timestamps of one moment can be, since many have only whole seconds.
	clockJitter = 2 * time.Second
)

// clock puts the timestamps of all logs on one timeline, although many lack a year or a zone.
type clock struct {
	// zone is assumed for a timestamp that names none.
	zone *time.Location
	// reference dates a timestamp with no year: it gets the year that puts it nearest to this time.
	reference time.Time
	// shifts holds what to add to the timestamps of a log that seems to be in another zone.
	shifts map[*scan.Summary]time.Duration
}

// timeOf returns when a line was written, or the zero time if the line is nil or has no timestamp.
func (c *clock) timeOf(line *scan.Line) time.Time {
	if line == nil || !line.Timestamp().Known() {
		return time.Time{}
	}
	timestamp := line.Timestamp()
	at := timestamp.Resolve(c.reference.Year(), c.zone)
	if timestamp.Year == 0 && at.Sub(c.reference).Abs() > halfYear {
		at = timestamp.Resolve(c.reference.Year()-at.Compare(c.reference), c.zone)
	}
	if timestamp.Zone == nil {
		at = at.Add(c.shifts[line.Log])
	}
	return at
}

// timeBetween returns how long after line a line b was written, and whether both have a time.
func (c *clock) timeBetween(a, b *scan.Line) (delay time.Duration, isTimed bool) {
	from, to := c.timeOf(a), c.timeOf(b)
	return to.Sub(from), !from.IsZero() && !to.IsZero()
}

// compareLines orders lines by time. Within one log it trusts their positions, unless their own timestamps clearly
// disagree, as in several logs that were joined.
func (c *clock) compareLines(a, b *scan.Line) int {
	delay, isTimed := c.timeBetween(a, b)
	areClearlyApart := isTimed && a.HasOwnTimestamp && b.HasOwnTimestamp && delay.Abs() > clockJitter
	switch {
	case a.Log == b.Log && !areClearlyApart:
		return cmp.Compare(a.Number, b.Number)
	case isTimed && delay != 0:
		return cmp.Compare(0, delay)
	case !isTimed && c.timeOf(a).IsZero() != c.timeOf(b).IsZero():
		// A log with no times is usually a client's, whose errors follow the server's.
		return c.timeOf(b).Compare(c.timeOf(a))
	}
	return cmp.Compare(a.Log.Name, b.Log.Name)
}

// precedes reports whether line a is known to have been written before line b.
func (c *clock) precedes(a, b *scan.Line) bool {
	if a.Log == b.Log {
		return c.compareLines(a, b) < 0
	}
	delay, isTimed := c.timeBetween(a, b)
	return isTimed && delay > 0
}

// timeRangeOf returns the time that a log covers. It looks at the log's evidence too, since the first and last lines
// of several joined logs are not its earliest and latest.
func (c *clock) timeRangeOf(log *scan.Summary) TimeRange {
	r := TimeRange{c.timeOf(log.FirstTimed), c.timeOf(log.FirstTimed)}
	lines := []*scan.Line{log.LastTimed}
	for _, occurrences := range log.Matches {
		lines = append(lines, occurrences.Lines[0])
	}
	for _, line := range lines {
		if at := c.timeOf(line); !at.IsZero() && at.Before(r.Start) {
			r.Start = at
		} else if at.After(r.End) {
			r.End = at
		}
	}
	return r
}

// alignClocks sets up d.clock from the logs, and from the time of a trace if there is one.
// It returns a sentence for each log that it had to move to another zone.
func (d *diagnoser) alignClocks(during TimeRange) (assumptions []string) {
	timedLogs := slices.DeleteFunc(slices.Clone(d.logs), func(log *scan.Summary) bool { return log.FirstTimed == nil })
	d.chooseZoneAndYear(timedLogs)
	hasZone := func(log *scan.Summary) bool { return log.FirstTimed.Timestamp().Zone != nil }
	// The logs are aligned with the trace, or else with the first log that names a zone, or else with the first log.
	target := during
	if !during.Start.IsZero() {
		d.reference = during.Start
	} else if len(timedLogs) > 0 {
		target = d.timeRangeOf(timedLogs[max(slices.IndexFunc(timedLogs, hasZone), 0)])
	}
	for _, log := range timedLogs {
		if shift := zoneShift(d.timeRangeOf(log), target); shift != 0 && !hasZone(log) {
			d.shifts[log] = shift
			assumptions = append(assumptions, fmt.Sprintf(
				"%s names no time zone, and fits the rest only when moved by %+g h.", log.Name, shift.Hours()))
		}
	}
	return assumptions
}

// chooseZoneAndYear takes the zone and the year to assume from the logs that name them.
// Failing that, it assumes the local zone and a time within the past year.
func (d *diagnoser) chooseZoneAndYear(timedLogs []*scan.Summary) {
	d.clock = clock{
		zone:      time.Local,
		reference: time.Now().Add(maxZoneOffset - halfYear),
		shifts:    map[*scan.Summary]time.Duration{},
	}
	hasYear := false
	for _, log := range slices.Backward(timedLogs) {
		timestamp := log.FirstTimed.Timestamp()
		// A container runtime writes UTC whatever the program's zone is, so any other zone is preferred.
		if timestamp.Zone != nil && (d.zone == time.Local || d.zone == time.UTC) {
			d.zone = timestamp.Zone
		}
		if timestamp.Year != 0 {
			d.reference = d.timeOf(log.FirstTimed)
			hasYear = true
		}
	}
	if hasYear {
		return
	}
	if line := d.firstMatchWithYear(); line != nil {
		d.reference = d.timeOf(line)
	}
}

// firstMatchWithYear returns a matched line that names its year, or nil. Some logs name it only in a few lines.
func (d *diagnoser) firstMatchWithYear() *scan.Line {
	for _, log := range d.logs {
		for _, sign := range d.rules.Signs {
			if o := log.Matches[sign]; o != nil && o.Lines[0].Timestamp().Year != 0 {
				return o.Lines[0]
			}
		}
	}
	return nil
}

const (
	// A log is moved only if it lies at least minUnshiftedGap from the target, which is most of an hour,
	// and comes within maxShiftedGap of it when moved.
	minUnshiftedGap = 45 * time.Minute
	maxShiftedGap   = 5 * time.Minute
	// maxZoneError is how far from whole hours the time between two related lines in different zones can be.
	maxZoneError = 12 * time.Minute
)

// zoneShift returns the whole hours by which to move a log so that it overlaps the target.
// It returns 0 if the log is near the target already, or if no zone would explain the gap.
func zoneShift(log, target TimeRange) time.Duration {
	gapAfter := func(shift time.Duration) time.Duration {
		return max(log.Start.Add(shift).Sub(target.End), target.Start.Sub(log.End.Add(shift)))
	}
	shift := target.End.Sub(log.End).Round(time.Hour)
	if gapAfter(0) < minUnshiftedGap || shift.Abs() > maxZoneOffset || gapAfter(shift) > maxShiftedGap {
		return 0
	}
	return shift
}

// looksLikeZoneOffset reports whether a duration is about a whole number of hours, as between two time zones.
func looksLikeZoneOffset(d time.Duration) bool {
	hours := d.Round(time.Hour)
	return hours != 0 && hours.Abs() <= maxZoneOffset && (d-hours).Abs() < maxZoneError
}
