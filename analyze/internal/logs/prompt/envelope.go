package prompt

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// envelope says whether a JSON object is a log collector's wrapper around a line. If so, its member called body, text,
// content or output holds that line, and not a prompt.
type envelope int

const (
	// notAnEnvelope is a request, a reply, or a record whose message is in another member.
	notAnEnvelope envelope = iota
	// possibleEnvelope has a time, but nothing else that a log collector adds.
	possibleEnvelope
	// logEnvelope wraps a line of a log.
	logEnvelope
)

// maxRecordSize is how far from a member the rest of its record is looked for.
const maxRecordSize = 64 << 10

// maxMembers is more members than a log record has. It bounds the work on an object with many fields of text.
const maxMembers = 64

// These hold names in lower case, without underscores.
var (
	// collectorKeys are from Google Cloud's LogEntry and OpenTelemetry's LogRecord.
	collectorKeys = setOf(`severity severitytext severitynumber timeunixnano observedtimeunixnano observedtimestamp
		logname`)
	timeKeys    = setOf(`time timestamp @timestamp ts asctime`)
	messageKeys = setOf(`msg message event log textpayload`)
	requestKeys = setOf(`role model prompt messages samplingparams maxtokens temperature metainfo finishreason
		method url`)
	errorLevels = setOf(`error err fatal critical crit panic`)
)

// normalizeKey returns a JSON key in lower case, without underscores.
func normalizeKey(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "")) }

// envelopeOf says whether a field with a quoted name holds the log's own message. If so, that is read like any other
// line.
func (f *finder) envelopeOf(v field) envelope {
	before := f.text[:v.start]
	if v.is("payload") {
		for _, kind := range []string{`"text`, `"json`, `"proto`} { // These are Google Cloud's.
			if bytes.HasSuffix(before, []byte(kind)) {
				return logEnvelope
			}
		}
	}
	mayBeMessage := v.is("body") || v.is("text") || v.is("content") || v.is("output") || v.is("payload")
	isJSONKey := bytes.HasSuffix(before, []byte(`"`)) && !bytes.HasSuffix(before, []byte(`\"`))
	if !mayBeMessage || v.opener < 0 || !isJSONKey {
		return notAnEnvelope
	}
	if f.text[v.opener] == '{' && v.is("body") {
		inside := bytes.TrimLeft(f.text[v.opener+1:], " \t\r\n")
		if bytes.HasPrefix(inside, []byte(`"stringValue"`)) || bytes.HasPrefix(inside, []byte(`"string_value"`)) {
			return logEnvelope
		}
	}
	if f.text[v.opener] != '"' {
		return notAnEnvelope
	}
	return f.envelopeOfEnclosingObject(v)
}

// envelopeOfEnclosingObject finds the JSON object of which a field is a member, and returns its kind of envelope.
func (f *finder) envelopeOfEnclosingObject(v field) envelope {
	before := f.text[:v.start]
	if len(f.object.values) == maxMembers && f.object.start >= f.line.Start {
		return notAnEnvelope
	}
	const maxObjects = 16 // The objects of earlier members lie between the field and the start of its record.
	from := max(v.start-maxRecordSize, 0)
	for range maxObjects {
		brace := bytes.LastIndexByte(before[from:], '{')
		if brace < 0 {
			break
		}
		before = before[:from+brace]
		if f.object.start != len(before) || f.object.values == nil {
			f.readObject(len(before))
		}
		if slices.Contains(f.object.values, v.opener) {
			return f.object.kind
		}
		if len(f.object.values) == maxMembers {
			break
		}
	}
	return notAnEnvelope
}

// jsonObject is what is known of a JSON object in the text.
type jsonObject struct {
	start  int
	values []int // the offsets of its members' values
	kind   envelope
}

// readObject parses the members of the JSON object that opens at an offset into f.object.
func (f *finder) readObject(brace int) {
	f.object = jsonObject{start: brace, values: f.object.values[:0]}
	if f.asString == "" {
		f.asString = string(f.text)
	}
	object := f.asString[brace:min(brace+maxRecordSize, len(f.text))]
	if !strings.HasPrefix(strings.TrimLeft(object[1:], " \t\r\n"), `"`) {
		return
	}
	var hasTime, hasLevel, isCollected, isOther bool
	for name, member := range gjson.Parse(object).ForEach {
		key := normalizeKey(name.Str)
		isLevel := key == "level" || key == "levelname"
		f.object.values = append(f.object.values, brace+member.Index)
		hasTime = hasTime || timeKeys[key]
		hasLevel = hasLevel || isLevel
		isOther = isOther || messageKeys[key] || requestKeys[key]
		namesStream := member.Str == "stderr" || member.Str == "stdout"
		isErrorLevel := isLevel && errorLevels[strings.ToLower(member.Str)]
		isCollected = isCollected || collectorKeys[key] || namesStream || isErrorLevel
		rest := object[min(member.Index+len(member.Raw), len(object)):]
		if len(f.object.values) == maxMembers || !strings.HasPrefix(strings.TrimLeft(rest, " \t\r\n"), ",") {
			break
		}
	}
	switch {
	case isOther:
	case isCollected:
		f.object.kind = logEnvelope
	case hasTime && !hasLevel:
		f.object.kind = possibleEnvelope
	}
}

// jsonStringEnd returns the offset of the quote that ends the JSON string which an offset is in, or -1.
// The line must be a record in JSON, or one member of an indented record. Its quotes are found once.
func (f *finder) jsonStringEnd(offset int) int {
	if f.quotedLine != f.line {
		f.quotedLine = f.line
		f.quotes = f.quotes[:0]
		if isJSON(f.text[f.line.Start:f.line.End]) {
			q := quoteStyle{mark: '"'}
			text := f.text[:f.line.End]
			for at := q.next(text, f.line.Start); at >= 0; at = q.next(text, at+1) {
				f.quotes = append(f.quotes, at)
			}
		}
	}
	quotesBefore, _ := slices.BinarySearch(f.quotes, offset)
	if quotesBefore%2 == 0 || quotesBefore == len(f.quotes) {
		return -1
	}
	return f.quotes[quotesBefore]
}

// isJSON reports whether a line is a whole JSON object, or one whole member of an indented object.
func isJSON(line []byte) bool {
	line = bytes.TrimLeft(line, " \t")
	switch {
	case len(line) > maxRecordSize:
		return false
	case bytes.HasPrefix(line, []byte(`"`)):
		return gjson.Valid("{" + strings.TrimRight(string(line), ", \r") + "}")
	}
	return bytes.HasPrefix(line, []byte(`{"`)) && gjson.ValidBytes(line)
}
