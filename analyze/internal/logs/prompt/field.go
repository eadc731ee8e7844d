package prompt

import (
	"bytes"
	"regexp"

	"github.com/kernelight/kernelight/internal/redact"
)

// field is a name that may be followed by a prompt or an answer.
type field struct {
	name
	// separator is the offset of the : or =, and value is the offset of the value.
	separator, value int
	// opener is the offset of the quote or bracket that the value opens with, or -1.
	opener int
}

// maxLookSize is how much of the start of a line or of a value is read to classify it.
const maxLookSize = 256

// maskField marks the value after the : or = at an offset, if it is a prompt or an answer. It returns the offset from
// which the search goes on.
func (f *finder) maskField(nameEnd, separator int) int {
	v := field{name: nameBefore(f.text[:nameEnd]), separator: separator}
	if v.kind == ordinary || isModulePath(f.text[:nameEnd]) {
		return separator
	}
	v.isQuoted = isQuote(f.text[nameEnd]) || f.text[nameEnd] == '\\'
	f.moveToLineAt(separator)
	v.value = separator + 1
	if v.value < f.line.End && (f.text[v.value] == ':' || f.text[v.value] == '=') { // It is :: or ==.
		return separator
	}
	for v.value < f.line.End && (f.text[v.value] == ' ' || f.text[v.value] == '\t') {
		v.value++
	}
	v.opener = f.openerAt(v.value)
	if !f.isPrivate(v) || f.isSourceCode(separator) {
		return separator
	}
	wrapper := notAnEnvelope
	if v.isQuoted {
		wrapper = f.envelopeOf(v)
	}
	switch {
	case wrapper == logEnvelope:
		return separator
	case wrapper == possibleEnvelope:
		end := f.maskQuoted(v)
		f.markAmbiguous(Span{Start: v.opener + 1, End: min(end, f.line.End)})
		return end
	case v.is("value"):
		return f.maskPydanticInput(v)
	case v.opener < 0:
		return f.maskUnquoted(v)
	case isQuote(f.text[v.opener]):
		return f.maskQuoted(v)
	}
	return f.maskBracketed(v)
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

// openerAt returns the offset of the quote or bracket with which the value at an offset opens, or -1. Backslashes, the
// b of b'…' or the name of a class may come first.
func (f *finder) openerAt(value int) int {
	const maxClassNameSize = 64
	at := value
	for at < f.line.End && at-value < maxClassNameSize && isWordByte(f.text[at]) {
		at++
	}
	if at > value && at < f.line.End && f.text[at] == '(' {
		return at
	}
	if at > value && string(f.text[value:at]) != "b" {
		return -1
	}
	for at < f.line.End && f.text[at] == '\\' {
		at++
	}
	if at < f.line.End && (isQuote(f.text[at]) || f.text[at] == '[' || f.text[at] == '{' || f.text[at] == '(') {
		return at
	}
	return -1
}

// maskPydanticInput marks the invalid input that Pydantic repeats after input_value=, and returns the offset after it.
// Pydantic cuts out the middle, so the quotes in it do not pair up.
func (f *finder) maskPydanticInput(v field) int {
	end := bytes.Index(f.text[v.value:f.line.End], []byte(", input_type="))
	if end < 0 {
		return f.maskUnterminated(v, v.value)
	}
	f.markPrivate(v.value, v.value+end)
	return v.value + end
}

var (
	// logfmtValue matches a value of one word, with the next field after it.
	logfmtValue = regexp.MustCompile(`^(\S*) [\w.]+=`)
	// logfmtField matches the start of a line that already has a field in logfmt.
	logfmtField = regexp.MustCompile(`(?:^| )\w+=\S+ .*=$`)
	jsonScalar  = regexp.MustCompile(`^([\w.+-]+)(?:[,}]|\r?$)`)
)

// maskUnquoted marks a value without quotes or brackets, and returns the offset after it. It marks one word if the line
// is JSON or logfmt, and otherwise all the rest.
func (f *finder) maskUnquoted(v field) int {
	value := f.text[v.value:min(v.value+maxLookSize, f.line.End)]
	var groups [][]byte
	if v.isQuoted {
		groups = jsonScalar.FindSubmatch(value)
	} else if f.text[v.separator] == '=' && logfmtValue.Match(value) &&
		logfmtField.Match(f.text[max(f.line.Start, v.separator-maxLookSize):v.value]) {
		groups = logfmtValue.FindSubmatch(value)
	}
	if groups == nil {
		return f.maskUnterminated(v, v.value)
	}
	f.markPrivate(v.value, v.value+len(groups[1]))
	return v.value + len(groups[1])
}

// maskUnterminated marks a value that has no closing quote or bracket: the rest of its line, and the lines that
// continue it. It returns the offset after the value.
func (f *finder) maskUnterminated(v field, start int) int {
	end := f.jsonStringEnd(v.separator)
	if end < start {
		end = f.continuationEnd(v)
		f.markLinesAmbiguous(v, end)
	} else if lineBreak := bytes.Index(f.text[start:end], []byte(`\n`)); lineBreak >= 0 {
		f.markAmbiguous(Span{Start: start + lineBreak + len(`\n`), End: end})
	}
	f.markPrivate(start, end)
	return end
}

// maskQuoted marks the inside of a quoted value, which may span several lines, and returns the offset after it.
func (f *finder) maskQuoted(v field) int {
	q := quoteStyle{mark: f.text[v.opener], escapes: bytes.Count(f.text[v.value:v.opener], []byte(`\`))}
	start := v.opener + 1
	opening := f.text[v.value:start]
	closer := q.closingQuoteIn(f.text[:f.line.End], start)
	for closer >= 0 {
		afterElision, isElided := bytes.CutPrefix(f.text[closer+1:f.line.End], []byte(elision))
		if !isElided || !bytes.HasPrefix(afterElision, opening) {
			break
		}
		closer = q.closingQuoteIn(f.text[:f.line.End], closer+1+len(elision)+len(opening))
	}
	if closer < 0 && f.jsonStringEnd(v.separator) < 0 {
		closer = f.closingQuoteBelow(v, q)
		if closer >= 0 && !endsValue(f.text[closer+1:f.nextByte('\n', closer)]) {
			f.markLinesAmbiguous(v, closer)
		}
	}
	if closer < 0 {
		return f.maskUnterminated(v, start)
	}
	f.markPrivate(start, closer-q.escapes)
	return closer + 1
}

// elision is what SGLang puts between the two ends of a long text or list.
const elision = " ... "

// maskBracketed marks the inside of a list, an object or a call, and returns the offset after it. A request id at its
// start stays readable.
func (f *finder) maskBracketed(v field) int {
	start := v.opener + 1
	closer := -1
	if !wasLeftOpen(f.text[start:f.line.End]) {
		closer = bracketEnd(f.text[:f.line.End], v.opener)
	}
	for closer >= 0 && bytes.HasPrefix(f.text[closer+1:f.line.End], []byte(elision+"[")) {
		closer = bracketEnd(f.text[:f.line.End], closer+1+len(elision))
	}
	// Text without quotes may begin with a bracket too, as in "prompt: [urgent] call me".
	isText := v.kind == userText || v.kind == reply
	mayBeProse := isText && !v.isQuoted && start < f.line.End && isWordByte(f.text[start])
	if closer < 0 || mayBeProse && !endsValue(f.text[closer+1:f.line.End]) {
		return f.maskUnterminated(v, start)
	}
	mayHaveID := v.kind != userText && v.kind != enclosedText
	if mayHaveID && bytes.Contains(f.text[start:min(start+maxIDNameSize, closer)], []byte("id")) {
		start += len(leadingID.Find(f.text[start:min(start+maxLookSize, closer)]))
	}
	f.markPrivate(start, closer)
	return closer + 1
}

// maxIDNameSize is how far into an object the name of a leading id can reach.
const maxIDNameSize = len(`\"request_id`)

// leadingID is a request's id at the start of an object. It is kept, so that the request can be followed.
var leadingID = regexp.MustCompile(`^\\*["']?(?:rid|id|request_id)\\*["']?[=:] ?\\*["'][\w.-]{1,80}\\*["'], ?`)

// wasLeftOpen reports whether a value in brackets was masked up to the end of an earlier block of the log. How deep its
// brackets were at that point is no longer known.
func wasLeftOpen(inside []byte) bool {
	rest, isMasked := bytes.CutPrefix(inside, []byte(redact.Masked))
	return isMasked && (len(rest) == 0 || !isCloser(rest[0]))
}
