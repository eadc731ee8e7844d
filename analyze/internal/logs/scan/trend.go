package scan

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/record"
)

// FullUsage is the share of the KV cache from which it counts as full.
const FullUsage = 0.97

// Trend is what an engine's stats lines show over time.
type Trend struct {
	// Roomy is the last line with room in the KV cache, before it first was full.
	Roomy *Line
	// Full has a full cache and a queue. Evicted shows running requests sent back to the queue.
	Full, Evicted Run
	// Orphaned is the longest stretch of output after every request had been aborted.
	Orphaned Run
	// Stalled has requests running, and no token in or out, until the stats end.
	Stalled Run
	// Decoding is the longest few stretches of output with no new request.
	Decoding []Run
}

// Run is some stats lines of a kind.
type Run struct {
	Count       int64
	first, last spot
}

// First returns the first of the lines.
func (r *Run) First() *Line { return r.first.line }

// Last returns the last of the lines.
func (r *Run) Last() *Line { return r.last.line }

func (r *Run) add(e *event) {
	r.Count++
	if r.Count == 1 {
		r.first = spotAt(e.hit)
	}
	r.last = spotAt(e.hit)
}

type trendWatch struct {
	previous           record.Stats
	roomy              spot
	arrivals, aborts   float32 // of the requests that may still be held
	decoding, orphaned Run
}

func (d *digester) takeStats(e *event) {
	now, before := e.stats, d.previous
	d.previous = now
	if now.Usage >= FullUsage && now.Waiting > 0 {
		d.Full.add(e)
	} else if d.Full.Count == 0 && now.Usage >= 0 && now.Usage < 0.8 {
		d.roomy = spotAt(e.hit)
	}
	sentBack := before.Running - now.Running
	if now.Preemptions > 0 ||
		before.Usage >= FullUsage && now.Usage > 0.5 && sentBack > 0 && now.Waiting-before.Waiting == sentBack &&
			before.Waiting >= 0 {
		d.Evicted.add(e)
	}
	if now.Running > 0 && now.Prompt == 0 && now.Output == 0 {
		d.Stalled.add(e)
	} else if now.Prompt > 0 || now.Output > 0 {
		d.Stalled = Run{}
	}
	d.watchOutput(e, before)
}

// watchOutput looks for output that no new request accounts for.
func (d *digester) watchOutput(e *event, before record.Stats) {
	now := e.stats
	held, heldBefore := now.Running+max(now.Waiting, 0), before.Running+max(before.Waiting, 0)
	tookEffect := held < heldBefore || now.Usage < before.Usage
	if held == 0 || d.aborts > 0 && tookEffect || d.arrivals == 0 && now.Prompt != 0 {
		d.arrivals, d.aborts = max(d.arrivals-d.aborts, 0)*min(held, 1), 0
	}
	if now.Running <= 0 || now.Prompt != 0 || now.Output <= 0 {
		d.endDecoding()
		return
	}
	d.decoding.add(e)
	if d.aborts >= max(held, d.arrivals) {
		d.orphaned.add(e)
	}
}

func (d *digester) endDecoding() {
	const leastLines = 3
	if d.orphaned.Count > d.Orphaned.Count {
		d.Orphaned = d.orphaned
	}
	if d.decoding.Count >= leastLines {
		d.Decoding = append(d.Decoding, d.decoding)
		if len(d.Decoding) > keptOfOthers {
			slices.SortStableFunc(d.Decoding, func(a, b Run) int { return int(b.Count - a.Count) })
			d.Decoding = d.Decoding[:keptOfOthers]
		}
	}
	d.decoding.Count, d.orphaned.Count = 0, 0
}

func (d *digester) resolveTrend() {
	runs := []*Run{&d.Full, &d.Evicted, &d.Orphaned, &d.Stalled, &d.decoding, &d.orphaned}
	for i := range d.Decoding {
		runs = append(runs, &d.Decoding[i])
	}
	for _, run := range runs {
		if run.Count > 0 {
			d.resolve(&run.first)
			d.resolve(&run.last)
		}
	}
	d.Roomy = d.resolve(&d.roomy)
}
