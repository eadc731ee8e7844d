package scan

import (
	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
)

// matchDoubtful finds the first line that was masked as a prompt's, but would be a failure if it were the program's.
func (p *page) matchDoubtful(book *rules.Book) {
	p.maskedError = 0
	if len(p.Doubtful) == 0 {
		return
	}
	if p.doubtful == nil {
		p.doubtful = new(page)
	}
	p.doubtful.Block = block.Block{Text: p.Doubtful, End: len(p.Doubtful)}
	p.doubtful.match(book)
	for _, e := range p.doubtful.events {
		isKnownFailure := e.sign.Role == rules.Evidence && e.sign.Rule.Kind != rules.RedHerring
		if isKnownFailure || e.sign.Role == rules.Alarm || e.sign.Role == rules.Traceback {
			p.maskedError = int64(p.doubtful.text.Line(e.hit.First)-p.doubtful.text.Line(0)) + 1
			return
		}
	}
}
