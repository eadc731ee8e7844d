package scan

import (
	"bytes"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
	"github.com/kernelight/kernelight/analyze/internal/logs/prompt"
	"github.com/kernelight/kernelight/analyze/internal/logs/record"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
)

// event is a sign that was found. For an alarm, it is an error that no rule knows.
type event struct {
	sign *rules.Sign
	hit  phrase.Hit
	// calm is set if progress after the line will show it to be harmless.
	calm bool
	// grave is set for an exception, or the like, as against a line that is only logged as an error.
	grave bool
	stats record.Stats
}

// What has been learned of a row.
const (
	silenced = 1 << iota
	recognised
	hedged
	alarmed
	excusing
	stopped
)

// page is a block with what was found in it. Pages are matched in parallel, and digested in order.
type page struct {
	block.Block
	text         phrase.Text
	first, limit int // the rows of the block's own
	hits         []phrase.Hit
	flags        []uint8
	events       []event
	lastRow      []int32 // for each sign, where it was last found, plus one
	mended       int     // stats lines
	matched      chan struct{}

	doubtful    *page // for matching the block's doubtful text
	maskedError int64 // a line of the block's own, counted from 1, or 0
}

func (p *page) match(book *rules.Book) {
	p.text.Reset(p.Text)
	p.first, p.limit = p.text.SplitUpTo(p.Start), p.text.SplitUpTo(p.End)
	p.flags = zeroed(p.flags, p.text.SplitUpTo(len(p.Text)))
	p.lastRow, p.events = zeroed(p.lastRow, len(book.Signs)), p.events[:0]
	p.mended = 0
	p.hits = book.Phrases.Find(&p.text, p.first, p.limit, p.hits[:0])
	for _, hit := range p.hits {
		uses := book.Uses[hit.Phrase]
		for i := range uses {
			if use := &uses[i]; p.isNew(use.Sign, hit) && p.holds(use, hit) {
				p.lastRow[use.Index] = int32(hit.First) + 1
				p.note(event{sign: use.Sign, hit: hit})
			}
		}
	}
	kept := p.events[:0]
	for i := range p.events {
		if p.weigh(&p.events[i]) {
			kept = append(kept, p.events[i])
		}
	}
	p.events = kept
}

func zeroed[T any](old []T, size int) []T {
	fresh := slices.Grow(old[:0], size)[:size]
	clear(fresh)
	return fresh
}

// isNew lets a sign count once in a row, and one that tells who wrote the log once in a page.
func (p *page) isNew(sign *rules.Sign, hit phrase.Hit) bool {
	last := int(p.lastRow[sign.Index])
	return last != hit.First+1 && (sign.Role != rules.Program && sign.Role != rules.Client || last == 0)
}

func (p *page) holds(use *rules.Use, hit phrase.Hit) bool {
	if use.Role != rules.Evidence { // these are most lines, and are not worth unwrapping
		return use.IsPlain() || use.Holds(&p.text, hit, hit.First, hit.Last)
	}
	if p.flags[hit.First]&silenced != 0 {
		return false
	}
	first, last := p.statement(hit)
	if !use.Holds(&p.text, hit, first, last) {
		return false
	}
	if prompt.IsInUnlabelled(p.text.Row(hit.First), p.text.Offset(hit)) {
		return false
	}
	if use.Regexp == nil {
		return true
	}
	text, _ := p.unwrapped(first, last, first)
	return use.Regexp.MatchString(text) || first < last && use.Regexp.Match(p.text.Row(hit.First)) ||
		use.Regexp.MatchString(record.Mend(text))
}

func (p *page) note(e event) {
	switch rule := e.sign.Rule; {
	case e.sign.Role == rules.Quoted || e.sign.Role == rules.Evidence && rule.Kind == rules.Harmless:
		p.flag(e.hit, silenced)
		if e.sign.Name == "with-traceback" {
			p.flags[e.hit.Last] |= excusing
		}
		return
	case e.sign.Role == rules.Hedge:
		p.flags[e.hit.First] |= hedged
		return
	case e.sign.Role == rules.Boilerplate:
		p.flags[e.hit.First] |= alarmed
		return
	case e.sign.Role == rules.Evidence:
		p.flag(e.hit, recognised)
	case e.sign.Role == rules.Stopped:
		p.flags[e.hit.First] |= stopped
	}
	p.events = append(p.events, e)
}

// flag marks all of a hit's statement, and the rest of its line however long that is.
func (p *page) flag(hit phrase.Hit, flag uint8) {
	if p.flags[hit.First]&flag != 0 {
		return
	}
	first, last := p.statement(hit)
	for last+1 < p.text.Len() && len(p.text.Row(last)) > phrase.MaxRowSize-8 && p.text.Line(last+1) == p.text.Line(last) {
		last++
	}
	for row := first; row <= last; row++ {
		p.flags[row] |= flag
	}
}

// weigh completes an event, now that all is known of its row, and reports whether it counts.
func (p *page) weigh(e *event) (counts bool) {
	flags, row := p.flags[e.hit.First], p.text.Row(e.hit.First)
	switch e.sign.Role {
	case rules.Stats:
		return p.readStats(e, row)
	case rules.Evidence:
		if flags&silenced != 0 || p.isSourceCode(e.hit.First) {
			return false
		}
		e.calm = e.sign.Passing || !e.sign.Firm && p.isCalm(e)
		return true
	case rules.Alarm:
		if flags&(silenced|recognised|hedged|alarmed) != 0 {
			return false
		}
		counts = p.isError(e, row)
		if counts {
			p.flags[e.hit.First] |= alarmed
		}
		return counts
	case rules.Traceback:
		return flags&silenced == 0 && record.LevelOf(row) != record.Calm && !p.isExcused(e.hit.First)
	}
	return flags&silenced == 0 || e.sign.Role == rules.Program || e.sign.Role == rules.Fact
}

// readStats takes more trouble over a line that lacks a figure, as a damaged one does.
func (p *page) readStats(e *event, row []byte) (ok bool) {
	const mostInAPage = 300
	e.stats, ok = record.StatsOf(row)
	if ok && e.stats.IsWhole() || p.mended == mostInAPage {
		return ok
	}
	p.mended++
	first, last := p.statement(e.hit)
	text, _ := p.unwrapped(first, last, first)
	if stats, mended := record.DamagedStatsOf(text); mended && (!ok || stats.IsWhole()) {
		e.stats, ok = stats, true
	}
	return ok
}

func (p *page) isCalm(e *event) bool {
	rule := e.sign.Rule
	if !rule.Fatal && !rule.Transient && rule.Kind != rules.Symptom {
		return false
	}
	first, last := p.statement(e.hit)
	if slices.ContainsFunc(p.flags[first:last+1], func(flags uint8) bool { return flags&hedged != 0 }) {
		return true
	}
	if head, ok := p.tracebackHead(first); ok && p.isExcused(head) {
		return true
	}
	return (rule.Fatal || rule.Transient) && record.LevelOf(p.text.Row(first)) == record.Calm
}

func (p *page) isError(e *event, row []byte) bool {
	level := record.LevelOf(row)
	if level == record.Calm {
		return false
	}
	e.grave = level == record.Fatal || e.sign.Name == "sure" || record.IsException(row) ||
		record.NamesAClass(row) && bytes.ContainsRune(bytes.Fields(row)[0], '.')
	e.grave = e.grave || record.WrapsException(row)
	if !e.grave && level != record.Error && !startsWithError(row) {
		return false
	}
	if first, _ := p.statement(e.hit); first < e.hit.First && record.LevelOf(p.text.Row(first)) == record.Calm {
		return false
	}
	if p.isSourceCode(e.hit.First) || bytes.Contains(row, []byte(record.TracebackHead)) {
		return false
	}
	if head, ok := p.tracebackHead(e.hit.First); e.grave && ok {
		return !p.isExcused(head)
	}
	return true
}

// isExcused reports whether a traceback is the detail of a line that is harmless, or says that the program goes on.
func (p *page) isExcused(head int) bool {
	if head == 0 || p.flags[head-1]&recognised != 0 {
		return false
	}
	above := p.text.Row(head - 1)
	return p.flags[head-1]&excusing != 0 ||
		p.flags[head-1]&hedged != 0 && record.LevelOf(above) == record.Calm && record.TellsOfFailure(above)
}

// startsWithError knows the way in which command-line tools complain.
func startsWithError(row []byte) bool {
	head := row[:min(len(row), 60)]
	return bytes.HasPrefix(head, []byte("Error")) || bytes.HasPrefix(head, []byte("error:")) ||
		bytes.Contains(head, []byte(": error: ")) ||
		bytes.HasPrefix(head, []byte("fatal:")) ||
		isErrorReply(head)
}

// isErrorReply knows a server's refusal, as curl prints it.
func isErrorReply(head []byte) bool {
	rest, found := bytes.CutPrefix(head, []byte(`{"error":`))
	return found && !bytes.HasPrefix(bytes.TrimSpace(rest), []byte("null")) ||
		bytes.HasPrefix(head, []byte(`{"object":"error"`))
}
