package rootcause

import (
	"fmt"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/internal/format"
)

// timingDetectors find causes that no line states, from times and statistics. Each adds matches to a candidate.
var timingDetectors = map[string]func(*diagnoser, *candidate){
	rules.FullCache:        (*diagnoser).detectFullCache,
	rules.WorkAfterLeaving: (*diagnoser).detectAbandonedWork,
	rules.SameLifetime:     (*diagnoser).detectClientDeadline,
	rules.Stall:            (*diagnoser).detectStall,
}

const (
	// minStallTime is longer than any prefill, during which an engine also reports no tokens.
	minStallTime = 2 * time.Minute
	// minAbandonedWorkTime is two of vLLM's statistics intervals. An abort takes effect well within one.
	minAbandonedWorkTime = 20 * time.Second
	// minLateOutputTime is far longer than the tokens that are on their way at an abort take to arrive.
	minLateOutputTime = 10 * time.Second
	// maxExitDelay is how soon after giving up a client's log must end, for the client to count as gone.
	maxExitDelay = 5 * time.Second
	// minDeadline is the shortest lifetime that is taken for a deadline. Shorter ones agree by chance.
	minDeadline = 5 * time.Second
)

// addRun adds a run of statistics lines to a candidate, as inferred evidence.
func (c *candidate) addRun(run *scan.Run, note string) {
	m := match{lines: []*scan.Line{run.First()}, last: run.Last(), count: run.Count, note: note, strength: inferred}
	c.matches = append(c.matches, m)
}

// durationOf returns the time from the first line of a run to its last.
func (d *diagnoser) durationOf(run *scan.Run) time.Duration {
	duration, _ := d.timeBetween(run.First(), run.Last())
	return duration
}

// detectFullCache looks for evictions, and for a KV cache that stayed full while requests waited.
func (d *diagnoser) detectFullCache(c *candidate) {
	for _, log := range d.logs {
		if log.Evictions.Count > 0 {
			c.addRun(&log.Evictions, "running requests went back to the queue")
		}
		fullLines := log.CacheFull.Count
		if fullLines >= scan.MinRunLines || fullLines > 0 && len(c.matches) > 0 {
			note := "the cache was at least " + format.Percent(scan.FullCacheUsage) + " full while requests waited"
			c.addRun(&log.CacheFull, note)
		}
		if fullLines > 0 && len(c.facts) == 0 {
			c.addFact(log.LastCacheWithRoom, "here the cache still had room")
		}
	}
}

// detectStall looks for a log that ends with running requests and no tokens.
func (d *diagnoser) detectStall(c *candidate) {
	for _, log := range d.logs {
		if duration := d.durationOf(&log.Stall); log.Stall.Count >= scan.MinRunLines && duration >= minStallTime {
			c.addRun(&log.Stall, "requests ran, and no token came, for the last "+formatSeconds(duration))
		}
	}
}

// detectAbandonedWork looks for a server that went on generating after its requests were aborted,
// or after its client gave up.
func (d *diagnoser) detectAbandonedWork(c *candidate) {
	for _, server := range d.logs {
		d.detectLateOutput(c, server)
		run := &server.OutputAfterAborts
		if duration := d.durationOf(run); run.Count >= scan.MinRunLines && duration >= minAbandonedWorkTime {
			c.addRun(run, "output went on for "+formatSeconds(duration)+" after every request had been aborted")
			continue
		}
		gaveUp := d.lastClientExit(server)
		if gaveUp == nil {
			continue
		}
		for i := range server.DecodeOnly {
			run := &server.DecodeOnly[i]
			before, isTimed := d.timeBetween(run.First(), gaveUp)
			after, _ := d.timeBetween(gaveUp, run.Last())
			if isTimed && before > -minAbandonedWorkTime && after >= minAbandonedWorkTime {
				c.addRun(run, "output went on, with no new request, for "+formatSeconds(after)+
					" after the client's last line")
				c.addFact(gaveUp, "here the client gave up")
			}
		}
	}
}

// detectLateOutput accepts fewer lines of a sign than its MinLines, if they are about one request and far apart.
func (d *diagnoser) detectLateOutput(c *candidate, log *scan.Summary) {
	for _, sign := range c.Signs {
		o := log.Matches[sign]
		if o == nil || o.Count >= sign.MinLines {
			continue
		}
		request := logline.ParseRequestID(o.Lines[0].Text)
		isOneRequest := request != "" && request == logline.ParseRequestID(o.Last().Text)
		if duration, _ := d.timeBetween(o.Lines[0], o.Last()); isOneRequest && duration >= minLateOutputTime {
			c.matches = append(c.matches, newMatch(sign, o, inferred))
		}
	}
}

// lastClientExit finds the clients whose logs end with a timeout, a disconnect or a stop. It returns the latest such
// line, or nil.
func (d *diagnoser) lastClientExit(server *scan.Summary) *scan.Line {
	var lines []*scan.Line
	for _, client := range d.logs {
		if client == server {
			continue
		}
		for sign, o := range client.Matches {
			untilEnd, isTimed := d.timeBetween(o.Last(), client.LastTimed)
			if showsClientGivingUp(sign) && isTimed && untilEnd < maxExitDelay {
				lines = append(lines, o.Last())
			}
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return slices.MaxFunc(lines, d.compareLines)
}

// showsClientGivingUp reports whether a sign is a client being stopped, disconnecting or timing out.
func showsClientGivingUp(sign *rules.Sign) bool {
	switch sign.Role {
	case rules.RoleShutdown:
		return true
	case rules.RoleRequestAborted:
		return sign.Name == "left"
	case rules.RoleEvidence:
		return sign.Name == "client"
	}
	return false
}

// detectClientDeadline looks in a server's log for requests that were all aborted at the same age.
func (d *diagnoser) detectClientDeadline(c *candidate) {
	for _, log := range d.logs {
		for sign, o := range log.Matches {
			if sign.Role != rules.RoleRequestAborted {
				continue
			}
			var aborts []*scan.Line
			var ages []time.Duration
			for _, abort := range o.Lines {
				if len(abort.SameRequest) > 0 {
					age, _ := d.timeBetween(abort.SameRequest[0], abort)
					aborts = append(aborts, abort)
					ages = append(ages, age)
				}
			}
			areEnough := len(aborts) >= scan.MinRunLines || len(aborts) > 1 && len(c.matches) > 0
			if !areEnough || slices.Min(ages) < minDeadline || slices.Max(ages)-slices.Min(ages) > clockJitter {
				continue
			}
			note := "each request was aborted " + formatSeconds(ages[0]) + " after it came, as by a client's deadline"
			c.matches = append(c.matches, match{
				lines:    aborts,
				last:     aborts[len(aborts)-1],
				count:    int64(len(aborts)),
				note:     note,
				strength: inferred,
			})
		}
	}
}

// formatSeconds writes a duration in seconds or milliseconds, with round numbers as timeouts are set: "600 s", "2 s".
func formatSeconds(d time.Duration) string {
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
