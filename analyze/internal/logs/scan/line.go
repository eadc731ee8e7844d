package scan

import (
	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
	"github.com/kernelight/kernelight/analyze/internal/logs/quote"
	"github.com/kernelight/kernelight/analyze/internal/logs/record"
	"github.com/kernelight/kernelight/trace"
)

// Line is a line that was kept.
type Line struct {
	Log    *Digest
	Number int64
	// Statement is the line as it was before any wrapping. Its prompts are masked. It may hold
	// secrets; Quote does not.
	Statement string
	// OwnTime is false if its time is that of some line above it.
	OwnTime bool

	// These are kept for errors and evidence only.
	LastProgress *Line
	Related      []*Line // about the same request
	Rare         []*Line // since LastProgress

	clockRow          string
	start, end, focus int // within Statement
	rank              trace.Optional
	stamp             *record.Stamp
}

// Quote returns the line, fit to be shown.
func (l *Line) Quote() string { return quote.Line(l.Statement, l.start, l.end, l.focus) }

// Stamp returns the line's time.
func (l *Line) Stamp() record.Stamp {
	if l.stamp == nil {
		l.stamp = new(record.StampOf(l.clockRow))
	}
	return *l.stamp
}

// Rank returns the rank that wrote the line, if that is known.
func (l *Line) Rank() trace.Optional {
	if rank := record.RankOf(l.Statement); rank.Known() {
		return rank
	}
	if member, ok := l.Log.members[record.NCCLWriter(l.Statement)]; ok {
		return trace.Some(int64(member.rank))
	}
	return l.rank
}

// spot is a line that may yet be wanted. It is copied out of its page only if it still is when the page is done with.
type spot struct {
	hit  phrase.Hit
	set  bool
	line *Line
}

func spotAt(hit phrase.Hit) spot { return spot{hit: hit, set: true} }

// resolve returns nil for a spot that was never set.
func (d *digester) resolve(s *spot) *Line {
	if s.set && s.line == nil {
		s.line = d.copyLine(s.hit)
	}
	return s.line
}

func (d *digester) copyRow(row int) *Line { return d.copyLine(phrase.Hit{First: row, Last: row}) }

func (d *digester) copyLine(hit phrase.Hit) *Line {
	p := d.page
	first, last := p.statement(hit)
	if first > 0 && len(p.text.Row(first-1)) > phrase.MaxRowSize-8 { // a secret's name may be there
		first--
	}
	l := &Line{Log: d.Digest, Number: d.Lines + int64(p.text.Line(hit.First)-p.text.Line(p.first)) + 1}
	l.Statement, l.start = p.unwrapped(first, last, hit.First)
	head, _ := p.unwrapped(first, hit.Last, first)
	l.end, l.focus = len(head), l.start+p.text.Offset(hit)
	if row, ok := p.clockRow(hit.First); ok {
		text := p.text.Row(row)
		l.clockRow, l.OwnTime = string(text[:min(len(text), 256)]), row >= first
	}
	return l
}

// copyInContext is copyLine for a line that may be the cause.
func (d *digester) copyInContext(hit phrase.Hit) *Line {
	l := d.copyLine(hit)
	l.LastProgress = d.resolve(&d.progress)
	if first, _ := d.page.statement(
		hit,
	); record.LevelOf(d.page.text.Row(first)) == record.Unstated && record.NCCLWriter(l.Statement) == "" &&
		!l.Rank().Known() {
		l.rank = d.page.tracebackRank(first)
	}
	if request := record.RequestOf(l.Statement); request != "" {
		for _, row := range d.page.rowsWith(request, hit.First) {
			l.Related = append(l.Related, d.copyRow(row))
		}
	}
	return l
}

// addRare gives an error the rare lines before it, unless an earlier error has them.
func (d *digester) addRare(l *Line, row int) {
	const mostInALog = 12
	if d.hasRare || d.rareTaken == mostInALog {
		return
	}
	d.hasRare, d.rareTaken = true, d.rareTaken+1
	for _, rare := range d.page.rareRows(d.progressRow, row) {
		l.Rare = append(l.Rare, d.copyRow(rare))
	}
}
