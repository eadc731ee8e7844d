package scan

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
	"github.com/kernelight/kernelight/analyze/internal/logs/record"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
)

// errorWatch follows the errors that no rule knows.
type errorWatch struct {
	crash      *Line // the first exception that has not been survived
	sinceCrash int   // lines of progress
	// chained is set from the words that join two tracebacks, until the second's exception.
	chained bool
	// afterCause is set if the latest exception was a known cause, or wrapped one.
	afterCause bool
	// chain is the exceptions that led to the latest one, if they were new.
	chain []*Line
	// firstSinceProgress is an index into Errors.
	firstSinceProgress int
	diedSinceProgress  bool
}

// forgiveStartUp sets aside the errors of a later start in a log, unless they may be how the run before it ended.
func (d *digester) forgiveStartUp() {
	from := min(d.firstSinceProgress, len(d.Errors))
	if recent := d.Errors[from:]; len(d.EarlyErrors) < keptErrors &&
		!slices.ContainsFunc(recent, func(e *Error) bool { return e.Grave }) &&
		!d.diedSinceProgress {
		d.EarlyErrors, d.Errors = append(d.EarlyErrors, recent...), d.Errors[:from]
	}
}

func (d *digester) takeError(e *event) {
	if d.stopping {
		return
	}
	if e.grave {
		wrapsKnown := d.chained && d.afterCause
		d.confirm()
		if !d.chained {
			d.chain = d.chain[:0]
		}
		d.chained, d.afterCause = false, wrapsKnown
		if wrapsKnown {
			return
		}
	}
	d.copies++
	if d.copies > 4*copiesInAPage {
		return
	}
	shape := record.Shape(d.page.text.Row(e.hit.First))
	known := slices.IndexFunc(d.Errors, func(other *Error) bool { return other.shape == shape })
	if known >= 0 {
		d.Errors[known].Count++
	}
	isNew, isCrash := known < 0 && len(d.Errors) < keptErrors, e.grave && d.crash == nil
	if !isNew && !isCrash {
		return
	}
	var l *Line
	if isNew || d.copies < copiesInAPage/10 {
		l = d.copyInContext(e.hit)
		d.addRare(l, e.hit.First)
	} else {
		l = d.copyLine(e.hit)
	}
	if isNew {
		d.Errors = append(d.Errors, &Error{Line: l, Count: 1, Grave: e.grave, shape: shape})
	}
	if isCrash {
		d.crash, d.sinceCrash = l, 0
	}
	if e.grave && len(d.chain) < keptErrors {
		d.chain = append(d.chain, l)
	}
}

// takeTraceback also finds an exception that is not named as most are.
func (d *digester) takeTraceback(e *event) {
	d.copies++
	if d.stopping || d.copies > 4*copiesInAPage {
		return
	}
	p := d.page
	end, ended := p.tracebackEnd(e.hit.First)
	switch {
	case !ended && d.Traceback == nil:
		d.Traceback = d.copyInContext(e.hit)
	case ended && p.flags[end]&(silenced|recognised|alarmed|stopped) == 0:
		d.takeError(&event{hit: phrase.Hit{First: end, Last: end}, grave: true})
	}
}

// dropChain forgets what was raised on the way to a known error, or to Ctrl-C, since it is part of that.
func (d *digester) dropChain() {
	if !d.chained {
		return
	}
	d.Errors = slices.DeleteFunc(d.Errors, func(e *Error) bool { return slices.Contains(d.chain, e.Line) })
	if slices.Contains(d.chain, d.crash) {
		d.crash = nil
	}
	d.chain, d.chained = d.chain[:0], false
}

// takeFailure notes a line of a cause or a symptom.
func (d *digester) takeFailure(rule *rules.Rule) {
	d.confirm()
	if rule.Kind == rules.Cause {
		d.dropChain()
	}
	d.afterCause = d.afterCause || rule.Kind == rules.Cause
	if rule.Fatal || rule.Secondary {
		d.noteCrash()
	}
	d.diedSinceProgress = d.diedSinceProgress || rule.Fatal
	d.started = d.started || rule.Fatal // a later start is a restart, and does not make this harmless
}

func (d *digester) noteCrash() {
	if d.crash != nil && len(d.Crashes) < keptOfOthers && !slices.Contains(d.Crashes, d.crash) {
		d.Crashes = append(d.Crashes, d.crash)
	}
}
