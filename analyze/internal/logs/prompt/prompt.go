// Package prompt takes users' prompts and models' answers out of a log before anything else reads it, so that
// they are neither evidence nor quoted.
//
// It knows fields, not formats: a name such as prompt, messages or output_ids, then : or =, then a value. So it
// reads Python's reprs, JSON, JSON within a JSON string, logfmt and plain sentences alike, behind any prefix.
// Where the end of a value is in doubt, it takes more.
package prompt

import (
	"bytes"

	"github.com/kernelight/kernelight/internal/redact"
)

// Span is the part of a text from Start up to End.
type Span = redact.Span

// Found is where the prompts and answers in a text are. Each list is in order.
type Found struct {
	// Private is what must be masked. A span may cover several lines.
	Private []Span
	// Doubtful is the part of that which the program itself may have written. Each span is within one line.
	Doubtful []Span
}

// Find replaces what was found before with the prompts and answers in some lines.
//
// The text may begin with lines that were masked earlier. A value that was left open there is then followed
// into the new lines, which is how a log is read in parts.
func (found *Found) Find(text []byte) {
	f := finder{text: text, spans: found.Private[:0], doubtful: found.Doubtful[:0]}
	colon, equals, lead := f.nextSign(':', 1), f.nextSign('=', 1), f.nextLead(0)
	for min(colon, equals, lead) < len(text) {
		var from int
		if sign := min(colon, equals); sign < lead {
			from = max(f.takeField(nameEnd(text[:sign]), sign), sign+1)
		} else {
			from = max(f.takeLead(lead), lead+1)
		}
		if colon < from {
			colon = f.nextSign(':', from)
		}
		if equals < from {
			equals = f.nextSign('=', from)
		}
		if lead < from {
			lead = f.nextLead(from)
		}
	}
	found.Private, found.Doubtful = f.spans, f.doubtful
}

// nextSign returns the offset of the next : or = that may follow one of the names, or else the text's length.
// Every byte of a log comes through here.
func (f *finder) nextSign(sign byte, from int) int {
	text := f.text
	for from < len(text) {
		at := bytes.IndexByte(text[from:], sign)
		if at < 0 {
			break
		}
		at += from
		from = at + 1
		switch last := text[at-1]; {
		case isDigit(last):
			if at+3 < len(text) && text[at+3] == sign && isDigit(text[at+2]) { // It is a time.
				from += 3
			}
		case isLetter(last):
			if mayEndAName(text[:at]) {
				return at
			}
		case mayEndAName(text[:nameEnd(text[:at])]):
			return at
		}
	}
	return len(text)
}

// AppendMasked appends text[from:to] with *** for each line's part of a span. The lines stay as many as they were.
func AppendMasked(out, text []byte, spans []Span, from, to int) []byte {
	for _, span := range spans {
		start, end := max(span.Start, from), min(span.End, to)
		if start >= end {
			continue
		}
		out = append(out, text[from:start]...)
		for line := range bytes.Lines(text[start:end]) {
			if line[0] != '\n' {
				out = append(out, redact.Masked...)
			}
			if line[len(line)-1] == '\n' {
				out = append(out, '\n')
			}
		}
		from = end
	}
	return append(out, text[from:to]...)
}

type finder struct {
	text            []byte
	spans, doubtful []Span
	// asString is a copy of the text, made when JSON is first parsed.
	asString string
	object   jsonObject
	// quotes holds the offsets of the quotes in quotedLine, if that is JSON.
	quotes     []int
	quotedLine Span
	// leadsAt holds where each of the leads is next, once that is known.
	leadsAt [len(leads)]int
	// line is that of the latest field, without its line end.
	line Span
	// The search ahead has found a crash's output up to one offset, and no closing quote up to the other.
	// They keep it from reading those lines again for each field.
	crashEnd, unclosedEnd int
}

// next returns the offset of a byte, or else the text's length.
func (f *finder) next(c byte, from int) int {
	if at := bytes.IndexByte(f.text[from:], c); at >= 0 {
		return from + at
	}
	return len(f.text)
}

// moveTo finds the line that holds an offset. A long line with many fields is measured once.
func (f *finder) moveTo(offset int) {
	if offset >= f.line.End {
		f.line = Span{Start: bytes.LastIndexByte(f.text[:offset], '\n') + 1, End: f.next('\n', offset)}
	}
}

func (f *finder) hide(start, end int) {
	if start < end {
		f.spans = append(f.spans, Span{Start: start, End: end})
	}
}
