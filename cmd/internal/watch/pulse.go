package watch

import (
	"cmp"
	"context"
	"maps"
	"math"
	"regexp"
	"sync"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/trace"
)

const (
	// lookTime is enough to find steps and match collectives in, and overlaps the look before.
	lookTime    = 4 * time.Second
	longestStep = 30 * time.Second
	// arrivalTime is how long after the rest of a step its last kernels may come.
	arrivalTime = 1500 * time.Millisecond
	// lookEvents bounds a look's memory and time.
	lookEvents = 4_000_000
)

// pulse runs the analyzers on the latest seconds, again and again, and counts each step once.
type pulse struct {
	schedule collector.Schedule
	slowness float64
	options  analyze.Options

	mu     sync.Mutex
	ranks  map[int32]*rankPulse
	stages []analyze.Stage
	rails  []*analyze.Rail
}

type rankPulse struct {
	seenUntil    int64 // its device work, by the last look
	countedUntil int64 // its steps
	busyShare    *float64
	phases       map[string]*phaseTotals

	computeNS, waitNS, lateNS int64
}

type phaseTotals struct {
	steps, lengthNS int64
	usual           usualSteps
}

func newPulse(schedule collector.Schedule, slowness float64, collectives []*regexp.Regexp) *pulse {
	return &pulse{
		schedule: schedule,
		slowness: slowness,
		options:  analyze.Options{Collectives: collectives},
		ranks:    map[int32]*rankPulse{},
	}
}

// take takes one look. It fails only when ctx ends, and then changes nothing.
func (p *pulse) take(ctx context.Context, reader *trace.Reader, workers map[int32]member) []alarm {
	now := time.Now()
	rails, err := analyze.SummarizeRails(
		ctx,
		reader.Narrow(
			trace.Query{Kinds: []trace.Kind{trace.Counter}, From: trace.Some(now.Add(-10 * time.Second).UnixNano())},
		),
	)
	var inspection *analyze.Inspection
	if from, anyNew := p.startOfLook(reader, workers); anyNew && err == nil {
		inspection, err = analyze.Inspect(ctx, reader.Narrow(trace.Query{From: trace.Some(from)}), p.options)
	}
	if err != nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rails = rails.Rails
	maps.DeleteFunc(p.ranks, func(id int32, _ *rankPulse) bool { _, lives := workers[id]; return !lives })
	if inspection != nil {
		return p.count(inspection, workers)
	}
	// Between bursts the last one's shares stand.
	if on, since := p.schedule.At(now); on && now.Sub(since) > lookTime {
		for id, r := range p.ranks {
			if !p.schedule.IsOnDemand(workers[id].Worker) {
				r.busyShare = new(0.0)
				p.stages = nil
			}
		}
	}
	return nil
}

// startOfLook goes back to where the last look ended, so that it holds a long step whole.
func (p *pulse) startOfLook(reader *trace.Reader, workers map[int32]member) (from int64, anyNew bool) {
	from, latest := int64(math.MaxInt64), int64(0)
	for id, m := range workers {
		if r := p.ranks[id]; r == nil && m.workedUntil > 0 || r != nil && m.workedUntil > r.seenUntil {
			anyNew, latest = true, max(latest, m.workedUntil)
			if r != nil {
				from = min(
					from,
					r.seenUntil-int64(time.Second),
					max(cmp.Or(r.countedUntil, r.seenUntil), r.seenUntil-int64(longestStep)),
				)
			}
		}
	}
	from = max(min(from, latest-int64(lookTime)), startOfBurst(p.schedule, time.Unix(0, latest)))
	for anyNew && latest-from > int64(time.Millisecond) && eventsSince(reader, from) > lookEvents {
		from += (latest - from) / 4
	}
	return from, anyNew
}

// startOfBurst returns when the latest one began, or 0 if recording never pauses.
func startOfBurst(schedule collector.Schedule, moment time.Time) int64 {
	switch on, since := schedule.At(moment); {
	case since.IsZero():
		return 0
	case on:
		return since.UnixNano()
	default:
		return since.Add(-schedule.Burst).UnixNano()
	}
}

func eventsSince(reader *trace.Reader, from int64) (events float64) {
	for _, x := range reader.Extents() {
		events += float64(x.Events) * min(max(float64(x.End+1-from)/float64(x.End+1-x.Start), 0), 1)
	}
	return events
}

func (p *pulse) count(inspection *analyze.Inspection, workers map[int32]member) []alarm {
	var slowest *slowStep
	report := inspection.Report()
	for _, rank := range report.Ranks {
		m, lives := workers[rank.Worker]
		if !lives || m.workedUntil == 0 {
			continue
		}
		if p.ranks[m.ID] == nil {
			p.ranks[m.ID] = &rankPulse{phases: map[string]*phaseTotals{}}
		}
		r := p.ranks[m.ID]
		steps := inspection.Steps(m.ID)
		r.seenUntil = m.workedUntil
		if len(steps) > 0 && time.Since(m.worked) < arrivalTime {
			steps, r.seenUntil = steps[:len(steps)-1], m.workedUntil-1 // the next look takes it
		}
		r.busyShare = new(float64(rank.GPUBusyNS) / float64(max(rank.GPUSpanNS, p.leastSpan(m.Worker), 1)))
		for _, step := range steps {
			if step.Partial || step.StartNS < r.countedUntil {
				continue
			}
			if slow := r.add(step, m, p.slowness); slow != nil && (slowest == nil || slow.blame() > slowest.blame()) {
				slow.label, slowest = rank.Label, slow
			}
		}
	}
	p.stages = report.Stages
	if slowest == nil {
		return nil
	}
	return []alarm{slowest.alarm()}
}

// leastSpan keeps a moment's work from reading as a busy device. A look may meet a burst at its start, so there it is 0.
func (p *pulse) leastSpan(of trace.Worker) int64 {
	if _, since := p.schedule.At(time.Now()); !since.IsZero() || p.schedule.IsOnDemand(of) {
		return 0
	}
	return min(int64(lookTime), time.Now().UnixNano()-p.schedule.StartNS)
}

func (r *rankPulse) add(step analyze.StepTime, of member, slowness float64) *slowStep {
	if r.phases[step.Phase] == nil {
		r.phases[step.Phase] = &phaseTotals{}
	}
	phase := r.phases[step.Phase]
	phase.steps, phase.lengthNS = phase.steps+1, phase.lengthNS+step.EndNS-step.StartNS
	r.countedUntil, r.computeNS, r.waitNS, r.lateNS = step.StartNS+1, r.computeNS+step.ComputeNS, r.waitNS+step.WaitNS, r.lateNS+step.LateNS
	return phase.usual.judge(step, of.Worker, slowness)
}
