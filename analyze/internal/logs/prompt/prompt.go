// Package prompt takes users' prompts and models' answers out of a log before anything else reads it, so that
// they are neither evidence nor quoted.
//
// It recognizes fields, not whole formats: a name such as prompt, messages or output_ids, then : or =, then a value.
// So it reads Python's reprs, JSON, JSON within a JSON string, logfmt and plain sentences alike, behind any prefix.
// Where it is unclear where a value ends, it masks more rather than less.
package prompt

import (
	"bytes"

	"github.com/kernelight/kernelight/internal/redact"
)

// Span is the part of a text from Start up to End.
type Span = redact.Span

// Spans says where the prompts and answers in a text are. Each list is in order.
type Spans struct {
	// Private is what must be masked. A span may cover several lines.
	Private []Span
	// Ambiguous is the part of Private that the program itself may have written. Each span is within one line.
	Ambiguous []Span
}

// Find replaces the spans with those of the prompts and answers in some lines. The text may begin with lines that were
// masked earlier. A value that was left open there is then followed into the new lines, which is how a log is read in
// blocks.
func (s *Spans) Find(text []byte) {
	f := finder{text: text, private: s.Private[:0], ambiguous: s.Ambiguous[:0]}
	colon, equals, marker := f.nextSeparator(':', 1), f.nextSeparator('=', 1), f.nextMarker(0)
	for min(colon, equals, marker) < len(text) {
		var from int
		if separator := min(colon, equals); separator < marker {
			from = max(f.maskField(nameEnd(text[:separator]), separator), separator+1)
		} else {
			from = max(f.maskAfterMarker(marker), marker+1)
		}
		if colon < from {
			colon = f.nextSeparator(':', from)
		}
		if equals < from {
			equals = f.nextSeparator('=', from)
		}
		if marker < from {
			marker = f.nextMarker(from)
		}
	}
	s.Private = f.private
	s.Ambiguous = f.ambiguous
}

// nextSeparator returns the offset of the next : or = that may follow the name of a private field, or else the text's
// length. Every byte of a log passes through here, so it must be fast.
func (f *finder) nextSeparator(separator byte, from int) int {
	text := f.text
	for from < len(text) {
		at := bytes.IndexByte(text[from:], separator)
		if at < 0 {
			break
		}
		at += from
		from = at + 1
		switch last := text[at-1]; {
		case isDigit(last):
			if at+3 < len(text) && text[at+3] == separator && isDigit(text[at+2]) { // Skip a time of day.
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

// AppendMasked appends text[from:to], with *** in place of each line's part of a span. The number of lines does not
// change.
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

// finder holds the state of one search for prompts and answers.
type finder struct {
	text               []byte
	private, ambiguous []Span
	// asString is a copy of the text, made when JSON is first parsed.
	asString string
	// object is the JSON object that was parsed last.
	object jsonObject
	// quotes holds the offsets of the quotes in quotedLine, if that is JSON.
	quotes     []int
	quotedLine Span
	// markerOffsets holds where each of the markers occurs next, once that is known.
	markerOffsets [len(markers)]int
	// line is the line of the latest field, without its line end.
	line Span
	// An earlier search ahead found the output of a crash up to crashEnd, and no closing quote up to unclosedEnd.
	// Remembering that keeps those lines from being read again for each field.
	crashEnd, unclosedEnd int
}

// nextByte returns the offset of the first byte c from an offset on, or else the text's length.
func (f *finder) nextByte(c byte, from int) int {
	if at := bytes.IndexByte(f.text[from:], c); at >= 0 {
		return from + at
	}
	return len(f.text)
}

// moveToLineAt makes f.line the line that holds an offset. Offsets only grow, so a long line with many fields is
// measured once.
func (f *finder) moveToLineAt(offset int) {
	if offset >= f.line.End {
		f.line = Span{Start: bytes.LastIndexByte(f.text[:offset], '\n') + 1, End: f.nextByte('\n', offset)}
	}
}

// markPrivate records that text[start:end] must be masked.
func (f *finder) markPrivate(start, end int) {
	if start < end {
		f.private = append(f.private, Span{Start: start, End: end})
	}
}
