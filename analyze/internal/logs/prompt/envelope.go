package prompt

import (
	"bytes"
	"strings"

	"github.com/tidwall/gjson"
)

// envelope is what the other members of a JSON object say of one that is called body, text, content or output.
type envelope int

const (
	// notAnEnvelope is a request, a reply, or a record whose message is in another member.
	notAnEnvelope envelope = iota
	// possibleEnvelope has a time, but nothing else that a log collector adds.
	possibleEnvelope
	// logEnvelope wraps a line of a log.
	logEnvelope
)

// maxRecord is how far from a member the rest of its record is looked for.
const maxRecord = 64 << 10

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

func plainKey(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "")) }

// envelopeOf tells whether a quoted field holds a log's own message. If so, that is read like any other line.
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
	if !mayBeMessage || v.opener < 0 || !bytes.HasSuffix(before, []byte(`"`)) || bytes.HasSuffix(before, []byte(`\"`)) {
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
	const maxObjects = 16 // The objects of earlier members lie between the field and the start of its record.
	from := max(v.start-maxRecord, 0)
	for range maxObjects {
		brace := bytes.LastIndexByte(before[from:], '{')
		if brace < 0 {
			break
		}
		before = before[:from+brace]
		if kind, isMember := f.judgeObject(len(before), v.opener); isMember {
			return kind
		}
	}
	return notAnEnvelope
}

// judgeObject reads the object that opens at one offset, and reports whether a member's value is at the other.
func (f *finder) judgeObject(brace, value int) (kind envelope, isMember bool) {
	const maxMembers = 64 // This bounds the work on an object with many fields of text.
	if f.asString == "" {
		f.asString = string(f.text)
	}
	object := f.asString[brace:min(value+maxRecord, len(f.text))]
	if !strings.HasPrefix(strings.TrimLeft(object[1:], " \t\r\n"), `"`) {
		return notAnEnvelope, false
	}
	var hasTime, hasLevel, isCollected, isOther bool
	members := 0
	for name, member := range gjson.Parse(object).ForEach {
		key := plainKey(name.Str)
		isLevel := key == "level" || key == "levelname"
		isMember = isMember || brace+member.Index == value
		hasTime, hasLevel = hasTime || timeKeys[key], hasLevel || isLevel
		isOther = isOther || messageKeys[key] || requestKeys[key]
		isCollected = isCollected || collectorKeys[key] || member.Str == "stderr" || member.Str == "stdout" ||
			isLevel && errorLevels[strings.ToLower(member.Str)]
		members++
		rest := object[min(member.Index+len(member.Raw), len(object)):]
		if members == maxMembers || !strings.HasPrefix(strings.TrimLeft(rest, " \t\r\n"), ",") {
			break
		}
	}
	switch {
	case isOther:
		return notAnEnvelope, isMember
	case isCollected:
		return logEnvelope, isMember
	case hasTime && !hasLevel:
		return possibleEnvelope, isMember
	}
	return notAnEnvelope, isMember
}

// stringEnd returns the offset of the quote that ends the JSON string which an offset is in, or -1.
// The line must be a record in JSON, or one member of an indented record.
func (f *finder) stringEnd(offset int) int {
	line := f.text[f.line.Start:f.line.End]
	if len(line) > maxRecord {
		return -1
	}
	line = bytes.TrimLeft(line, " \t")
	if !bytes.HasPrefix(line, []byte(`{"`)) && !bytes.HasPrefix(line, []byte(`"`)) {
		return -1
	}
	q := quote{mark: '"'}
	if q.count(f.text[:offset], f.line.Start)%2 == 0 {
		return -1
	}
	end := q.next(f.text[:f.line.End], offset)
	isWhole := gjson.ValidBytes(line) || gjson.Valid("{"+strings.TrimRight(string(line), ", \r")+"}")
	if !isWhole {
		return -1
	}
	return end
}
