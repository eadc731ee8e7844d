package rootcause

import (
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

const (
	// maxInstantFailure is a few network round trips: too short for the server to have begun on a request.
	maxInstantFailure = 100 * time.Millisecond
	// maxRaceFailure is the time from which a failed request cannot have met a connection that was just closing.
	maxRaceFailure = time.Second
	// A pause between requests within these bounds can be a server's timeout for idle connections.
	minIdleTimeout, maxIdleTimeout = time.Second, 10 * time.Minute
	// minSuccessesPerFailure reflects that the race is rare. If more requests fail, something else is wrong.
	minSuccessesPerFailure = 4
)

// checkServerStayedUp tells a connection that closed while the server was healthy from one that closed because the
// server died or gave up. It adds the supporting facts to the candidate, and weakens its evidence unless both the
// instant failure and the server's health are shown.
func (d *diagnoser) checkServerStayedUp(c *candidate) bool {
	if slices.ContainsFunc(d.symptoms, func(s *candidate) bool { return s.Fatal && s.strength() == proven }) {
		return false
	}
	fastest, elapsed := fastestFailure(c)
	isTimed := fastest != nil
	if isTimed && elapsed >= maxRaceFailure {
		return false
	}
	isInstant := isTimed && elapsed <= maxInstantFailure
	if isInstant {
		c.addFact(fastest, "it failed in "+formatSeconds(elapsed)+", too soon for the server to have done anything")
	}
	failure := c.first()
	idle, isIdleKnown := d.timeBetween(failure.LastProgress, failure)
	if isIdleKnown && failure.HasOwnTimestamp && idle >= minIdleTimeout && idle < maxIdleTimeout {
		c.addFact(failure.LastProgress, "the reply before it was "+formatSeconds(idle)+" earlier")
	}
	healthyLine, note := d.lineShowingServerHealthy(failure)
	c.addFact(healthyLine, note)
	if !isInstant || healthyLine == nil {
		for i := range c.matches {
			c.matches[i].strength = min(c.matches[i].strength, inferred)
		}
	}
	if healthyLine != nil {
		return true
	}
	mentionsReuse := func(m match) bool { return logline.MentionsReusedConnection(m.first().Text) }
	return (isInstant || !isTimed) && slices.ContainsFunc(c.matches, mentionsReuse)
}

// fastestFailure returns the line that gives the elapsed time of the first of a candidate's requests to fail
// instantly, or else of the fastest. That may be the failure's own line, or another with its request id.
// The line is nil if no time is given.
func fastestFailure(c *candidate) (fastest *scan.Line, shortest time.Duration) {
	for _, m := range c.matches {
		for _, failure := range m.lines {
			for _, line := range append([]*scan.Line{failure}, failure.SameRequest...) {
				elapsed, ok := logline.ParseElapsed(line.Text)
				if ok && (fastest == nil || elapsed < shortest && shortest > maxInstantFailure) {
					fastest, shortest = line, elapsed
				}
			}
		}
	}
	return fastest, shortest
}

// lineShowingServerHealthy returns a line that shows the server working after a client's failure, and a note for it.
// The line is nil if there is none.
func (d *diagnoser) lineShowingServerHealthy(failure *scan.Line) (line *scan.Line, note string) {
	client := failure.Log
	hasManyFailures := client.Successful >= 0 && client.Failed > client.Successful/minSuccessesPerFailure
	if hasManyFailures || client.Successful == 0 {
		return nil, ""
	}
	const servingNote = "the server went on serving"
	if client.LastProgress != nil && client.LastProgress.Number > failure.Number {
		return client.LastProgress, servingNote
	}
	for _, log := range d.logs {
		if log == client || log.LastProgress == nil {
			continue
		}
		delay, isTimed := d.timeBetween(failure, log.LastProgress)
		// Progress more than a day earlier means that several logs were joined, so that their times say nothing.
		isTimed = isTimed && delay > -2*maxZoneOffset
		if isTimed && delay > 0 || !isTimed && len(log.Errors) == 0 {
			return log.LastProgress, servingNote
		}
	}
	if client.Successful > 0 && client.SuccessfulLine.Number > failure.Number {
		return client.SuccessfulLine, "the other requests succeeded"
	}
	return nil, ""
}
