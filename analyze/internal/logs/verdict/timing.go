package verdict

import (
	"fmt"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/record"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

// timings find causes that show in no line's words. Each adds to a candidate.
var timings = map[string]func(*court, *candidate){
	rules.FullCache: (*court).findFullCache, rules.WorkAfterLeaving: (*court).findWorkAfterLeaving,
	rules.SameLifetime: (*court).findSameLifetime, rules.Stall: (*court).findStall,
}

// leastLines is how many stats lines or requests make a pattern.
const leastLines = 3

// instant is a few round trips at most.
const instant = 100 * time.Millisecond

func (k *candidate) addRun(run *scan.Run, note string) {
	k.sightings = append(
		k.sightings,
		sighting{lines: []*scan.Line{run.First()}, last: run.Last(), count: run.Count, note: note, strength: inferred},
	)
}

func (k *candidate) addFact(l *scan.Line, note string) {
	if l != nil {
		k.facts = append(k.facts, Link{Line: l, Role: Fact, Note: note, Count: 1})
	}
}

func (c *court) findFullCache(k *candidate) {
	for _, log := range c.logs {
		if log.Evicted.Count > 0 {
			k.addRun(&log.Evicted, "running requests went back to the queue")
		}
		if log.Full.Count >= leastLines || log.Full.Count > 0 && len(k.sightings) > 0 {
			k.addRun(
				&log.Full,
				fmt.Sprintf("the cache was at least %.0f%% full while requests waited", 100*scan.FullUsage),
			)
		}
		if log.Full.Count > 0 && len(k.facts) == 0 {
			k.addFact(log.Roomy, "here the cache still had room")
		}
	}
}

func (c *court) findStall(k *candidate) {
	const leastTime = 2 * time.Minute // longer than any prefill
	for _, log := range c.logs {
		if lasted, _ := c.gap(
			log.Stalled.First(),
			log.Stalled.Last(),
		); log.Stalled.Count >= leastLines &&
			lasted >= leastTime {
			k.addRun(&log.Stalled, "requests ran, and no token came, for the last "+duration(lasted))
		}
	}
}

func (c *court) findWorkAfterLeaving(k *candidate) {
	const leastTime = 20 * time.Second
	for _, server := range c.logs {
		c.findLateOutput(k, server)
		if lasted, _ := c.gap(
			server.Orphaned.First(),
			server.Orphaned.Last(),
		); server.Orphaned.Count >= leastLines &&
			lasted >= leastTime {
			k.addRun(&server.Orphaned, "output went on for "+duration(lasted)+" after every request had been aborted")
			continue
		}
		for _, left := range c.departures(server) {
			for i := range server.Decoding {
				run := &server.Decoding[i]
				before, known := c.gap(run.First(), left)
				if after, _ := c.gap(left, run.Last()); known && before > -leastTime && after >= leastTime {
					k.addRun(
						run,
						"output went on, with no new request, for "+duration(after)+" after the client's last line",
					)
					k.addFact(left, "here the client gave up")
				}
			}
		}
	}
}

// findLateOutput takes too few of a sign's lines for proof, if they are about one request and far apart.
func (c *court) findLateOutput(k *candidate, log *scan.Digest) {
	const leastTime = 10 * time.Second
	for _, sign := range k.Signs {
		tally := log.Seen[sign]
		if tally == nil || tally.Count >= sign.Least {
			continue
		}
		request := record.RequestOf(tally.Lines[0].Statement)
		if lasted, _ := c.gap(
			tally.Lines[0],
			tally.Last(),
		); lasted >= leastTime && request != "" &&
			request == record.RequestOf(tally.Last().Statement) {
			k.sightings = append(
				k.sightings,
				sighting{
					sign:     sign,
					lines:    tally.Lines,
					last:     tally.Last(),
					count:    tally.Count,
					note:     sign.Says,
					strength: inferred,
				},
			)
		}
	}
}

// departures returns the line at which each client's log ends in giving up.
func (c *court) departures(server *scan.Digest) (lines []*scan.Line) {
	for _, client := range c.logs {
		for sign, tally := range client.Seen {
			gaveUp := sign.Role == rules.Stopped || sign.Role == rules.Aborted && sign.Name == "left" ||
				sign.Role == rules.Evidence && sign.Name == "client"
			if sinceThen, known := c.gap(
				tally.Last(),
				client.End,
			); client != server && gaveUp && known &&
				sinceThen < 5*time.Second {
				lines = append(lines, tally.Last())
			}
		}
	}
	slices.SortFunc(lines, c.order)
	return lines[max(len(lines)-1, 0):]
}

// findSameLifetime sees a client's deadline from the server's side.
func (c *court) findSameLifetime(k *candidate) {
	const leastTime = 5 * time.Second
	for _, log := range c.logs {
		for sign, tally := range log.Seen {
			if sign.Role != rules.Aborted {
				continue
			}
			var lines []*scan.Line
			var lifetimes []time.Duration
			for _, l := range tally.Lines {
				if len(l.Related) > 0 {
					lifetime, _ := c.gap(l.Related[0], l)
					lines, lifetimes = append(lines, l), append(lifetimes, lifetime)
				}
			}
			enough := len(lines) >= leastLines || len(lines) > 1 && len(k.sightings) > 0
			if enough && slices.Min(lifetimes) >= leastTime && slices.Max(lifetimes)-slices.Min(lifetimes) <= jitter {
				note := "each request was aborted " + duration(
					lifetimes[0],
				) + " after it came, as by a client's deadline"
				k.sightings = append(
					k.sightings,
					sighting{
						lines:    lines,
						last:     lines[len(lines)-1],
						count:    int64(len(lines)),
						note:     note,
						strength: inferred,
					},
				)
			}
		}
	}
}

// serverStayedUp tells a connection that closed under a healthy server from one that closed as it died or gave up.
func (c *court) serverStayedUp(k *candidate) bool {
	const tooSlow = time.Second
	if slices.ContainsFunc(c.symptoms, func(s *candidate) bool { return s.Fatal && s.strength() == proven }) {
		return false
	}
	first := k.first()
	quickest, took := c.quickest(k)
	timed := quickest != nil
	if timed && took >= tooSlow {
		return false
	}
	isInstant := timed && took <= instant
	if isInstant {
		k.addFact(quickest, "it failed in "+duration(took)+", too soon for the server to have done anything")
	}
	if idle, known := c.gap(
		first.LastProgress,
		first,
	); known && first.OwnTime && idle >= time.Second &&
		idle < 10*time.Minute {
		k.addFact(first.LastProgress, "the reply before it was "+duration(idle)+" earlier")
	}
	alive, note := c.signOfLife(first)
	k.addFact(alive, note)
	if !isInstant || alive == nil {
		for i := range k.sightings {
			k.sightings[i].strength = min(k.sightings[i].strength, inferred)
		}
	}
	return alive != nil ||
		(isInstant || !timed) &&
			slices.ContainsFunc(k.sightings, func(s sighting) bool { return record.SaysReused(s.first().Statement) })
}

// quickest returns the first of a candidate's requests to fail at once, or else the quickest.
// Its time is in its own line, or in another with its id.
func (c *court) quickest(k *candidate) (line *scan.Line, least time.Duration) {
	for _, s := range k.sightings {
		for _, l := range s.lines {
			for _, about := range append([]*scan.Line{l}, l.Related...) {
				if took, ok := record.ElapsedOf(
					about.Statement,
				); ok &&
					(line == nil || took < least && least > instant) {
					line, least = about, took
				}
			}
		}
	}
	return line, least
}

func (c *court) signOfLife(failure *scan.Line) (*scan.Line, string) {
	client := failure.Log
	if client.Successful >= 0 && client.Failed > client.Successful/4 || client.Successful == 0 {
		return nil, "" // a race is rare
	}
	for _, log := range append([]*scan.Digest{client}, c.logs...) {
		if log.LastProgress == nil {
			continue
		}
		gap, timed := c.gap(failure, log.LastProgress)
		timed = timed && gap > -2*maxZoneOffset // or else the log is several joined
		if log == client && log.LastProgress.Number > failure.Number ||
			log != client && (timed && gap > 0 || !timed && len(log.Errors) == 0) {
			return log.LastProgress, "the server went on serving"
		}
	}
	if client.Successful > 0 && client.Totals.Number > failure.Number {
		return client.Totals, "the other requests succeeded"
	}
	return nil, ""
}

// duration writes a time in seconds at most, as timeouts are set.
func duration(d time.Duration) string {
	switch {
	case d >= 10*time.Second || d >= time.Second && d%time.Second == 0:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d >= time.Second:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d >= 10*time.Millisecond || d%time.Millisecond == 0:
		return fmt.Sprintf("%d ms", d.Round(time.Millisecond).Milliseconds())
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}
