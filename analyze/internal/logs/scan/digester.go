package scan

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/kernelight/kernelight/analyze/internal/logs/record"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
)

// How many lines are kept.
const (
	keptOfEvidence = 24 // enough to see whether one rank or all report it
	keptOfOthers   = 4
	keptErrors     = 24
	keptMembers    = 4096
	// copiesInAPage bounds the work on a log that is nothing but errors.
	copiesInAPage = 200
)

// recoveryLines is how much progress shows that an exception was survived. A dying server still prints a little.
const recoveryLines = 4

// digester follows a log's events in order.
type digester struct {
	*Digest
	page   *page
	copies int

	progress    spot
	progressRow int // in this page, or -1
	started     bool
	stopping    bool
	// onlyWarned is set while all that has failed is in NCCL's warnings, before the server began.
	onlyWarned, failed bool
	pending            map[*rules.Sign]*Tally // neither survived nor confirmed as yet
	hasRare            bool
	rareTaken          int
	errorWatch
	trendWatch
}

func newDigester(name string) *digester {
	return &digester{
		Digest: &Digest{
			Name: name, Successful: -1, Failed: -1, members: map[string]member{},
			Seen: map[*rules.Sign]*Tally{}, Calm: map[*rules.Sign]*Tally{}, Survived: map[*rules.Sign]*Tally{},
		},
		pending: map[*rules.Sign]*Tally{},
	}
}

func (d *digester) digest(p *page) {
	d.page, d.copies, d.progressRow = p, 0, -1
	for i := range p.events {
		d.take(&p.events[i])
	}
	d.noteSpan()
	if d.MaskedError == 0 && p.maskedError > 0 {
		d.MaskedError = d.Lines + p.maskedError
	}
	for _, tallies := range []map[*rules.Sign]*Tally{d.Seen, d.Calm, d.Survived, d.pending} {
		for _, t := range tallies {
			d.resolve(&t.last)
		}
	}
	d.LastProgress = d.resolve(&d.progress)
	d.resolveTrend()
	d.Lines += int64(p.text.Line(p.limit) - p.text.Line(p.first))
}

func (d *digester) take(e *event) {
	switch e.sign.Role {
	case rules.Evidence:
		d.takeEvidence(e)
	case rules.Alarm:
		d.onlyWarned = d.onlyWarned && !e.grave
		d.takeError(e)
	case rules.Stats:
		d.takeStats(e)
		if e.stats.Prompt > 0 || e.stats.Output > 0 {
			d.takeProgress(e)
		}
	case rules.Progress:
		d.takeProgress(e)
	case rules.Ready:
		d.takeReady(e)
	case rules.Arrived:
		d.arrivals++
	case rules.Aborted:
		d.aborts++
		d.keep(tallyOf(d.Seen, e.sign), e, keptOfEvidence)
	case rules.Stopped:
		d.stopping = true
		d.dropChain()
		d.keep(tallyOf(d.Seen, e.sign), e, 1)
	case rules.Clearing:
		d.settle(func(r *rules.Rule) bool { return r == e.sign.Rule }, d.Survived)
	case rules.Chained:
		d.chained = true
	case rules.Traceback:
		d.takeTraceback(e)
	case rules.Totals:
		d.takeTotals(e)
	case rules.Communicator:
		d.takeCommunicator(e)
	default:
		d.keep(tallyOf(d.Seen, e.sign), e, keptOfOthers)
	}
}

// keep counts a line, and returns it if it was copied.
func (d *digester) keep(t *Tally, e *event, most int) *Line {
	t.Count, t.last = t.Count+1, spotAt(e.hit)
	if !t.wantNext && (len(t.Lines) >= most || d.copies >= copiesInAPage && t.Count > 1) {
		return nil
	}
	d.copies++
	if (e.sign.Role == rules.Evidence || e.sign.Role == rules.Aborted) && d.copies < copiesInAPage {
		t.last.line = d.copyInContext(e.hit)
	}
	t.Lines, t.wantNext = append(t.Lines, d.resolve(&t.last)), false
	return t.last.line
}

func (d *digester) takeEvidence(e *event) {
	rule := e.sign.Rule
	if d.stopping && (rule.Kind == rules.Symptom || rule.Fatal && rule.Secondary) {
		return
	}
	if len(rule.ClearedBy) > 0 || e.calm {
		d.keep(tallyOf(d.pending, e.sign), e, keptOfEvidence)
		return
	}
	t := tallyOf(d.Seen, e.sign)
	if l := d.keep(t, e, keptOfEvidence); t.Count == 1 {
		d.addRare(l, e.hit.First)
		d.pinFacts(rule)
	}
	if rule.Kind != rules.RedHerring && rule.Severity != "warning" {
		d.onlyWarned = (d.onlyWarned || !d.started && !d.failed) &&
			record.IsLibraryWarning(d.page.text.Row(e.hit.First))
		d.failed = true
		d.takeFailure(rule)
	}
}

// pinFacts keeps the facts on both sides of a cause's first line.
func (d *digester) pinFacts(rule *rules.Rule) {
	for _, fact := range rule.Facts {
		t := tallyOf(d.Seen, fact)
		t.wantNext = true
		if t.last.set && !slices.Contains(t.Lines, d.resolve(&t.last)) {
			t.Lines = append(t.Lines, t.last.line)
		}
	}
}

// settle moves some of what is pending.
func (d *digester) settle(chosen func(*rules.Rule) bool, to map[*rules.Sign]*Tally) {
	for sign, t := range d.pending {
		if chosen(sign.Rule) {
			t.moveTo(tallyOf(to, sign))
			delete(d.pending, sign)
		}
	}
}

func awaitsClearing(r *rules.Rule) bool { return len(r.ClearedBy) > 0 }
func awaitsProgress(r *rules.Rule) bool { return len(r.ClearedBy) == 0 }

// confirm settles what is pending, when a failure or the end has come first.
func (d *digester) confirm() {
	if len(d.pending) > 0 {
		d.settle(awaitsClearing, d.Seen)
		d.settle(awaitsProgress, d.Calm)
	}
}

func (d *digester) takeProgress(e *event) {
	d.progress, d.progressRow = spotAt(e.hit), e.hit.Last
	d.started, d.hasRare, d.afterCause, d.firstSinceProgress, d.diedSinceProgress = true, false, false, len(
		d.Errors,
	), false
	d.sinceCrash++
	if d.sinceCrash >= recoveryLines {
		d.crash = nil
	}
	if len(d.pending) > 0 {
		d.settle(awaitsProgress, d.Survived)
	}
}

func (d *digester) takeReady(e *event) {
	if d.onlyWarned && len(d.Crashes) == 0 { // NCCL found another way, such as sockets
		d.forgive(func(r *rules.Rule) bool { return r.Fatal })
		d.started = false
	}
	d.onlyWarned = false
	if !d.started && e.sign.Name == "answered" {
		d.forgive(func(r *rules.Rule) bool { return r.Transient })
	}
	if !d.started && len(d.Crashes) == 0 {
		d.EarlyErrors, d.Errors, d.Traceback = d.Errors, nil, nil
	} else {
		d.forgiveStartUp()
	}
	d.crash, d.stopping = nil, false
	d.takeProgress(e)
}

// forgive takes the lines of some rules as survived.
func (d *digester) forgive(chosen func(*rules.Rule) bool) {
	for _, tallies := range []map[*rules.Sign]*Tally{d.Calm, d.Seen} {
		for sign, t := range tallies {
			if sign.Role == rules.Evidence && chosen(sign.Rule) {
				t.moveTo(tallyOf(d.Survived, sign))
				delete(tallies, sign)
			}
		}
	}
}

var total = regexp.MustCompile(`requests\W+(\d{1,9})\b`)

func (d *digester) takeTotals(e *event) {
	found := total.FindSubmatch(d.page.text.Row(e.hit.First))
	if found == nil {
		return
	}
	if n, _ := strconv.Atoi(string(found[1])); e.sign.Name == "failed" {
		d.Failed = max(d.Failed, 0) + n
	} else {
		d.Successful = max(d.Successful, 0) + n
		if d.Totals == nil {
			d.Totals = d.copyLine(e.hit)
		}
		if n > 0 {
			d.settle(awaitsProgress, d.Survived)
		}
	}
}

// takeCommunicator learns a process's rank from the largest group that it joins.
func (d *digester) takeCommunicator(e *event) {
	d.copies++
	if d.copies > 8*copiesInAPage {
		return
	}
	row := string(d.page.text.Row(e.hit.First))
	writer := record.NCCLWriter(row)
	if rank, size := record.NCCLRank(
		row,
	); writer != "" && size > d.members[writer].size &&
		len(d.members) < keptMembers {
		d.members[writer] = member{rank, size}
	}
}

func (d *digester) noteSpan() {
	p := d.page
	for row := p.first; d.Begin == nil && row < min(p.limit, p.first+maxTraceback); row++ {
		if record.HasClock(p.text.Row(row)) {
			if l := d.copyRow(row); l.Stamp().Known() {
				d.Begin = l
			}
		}
	}
	if row, ok := p.clockRow(p.limit - 1); ok {
		d.End = d.copyRow(row)
	}
}

func (d *digester) finish() *Digest {
	d.confirm()
	d.noteCrash()
	d.endDecoding()
	for _, tallies := range []map[*rules.Sign]*Tally{d.Seen, d.Calm, d.Survived} {
		for sign, t := range tallies {
			if t.Count == 0 {
				delete(tallies, sign)
			} else if len(t.Lines) == 0 {
				t.Lines = []*Line{t.Last()}
			}
		}
	}
	return d.Digest
}
