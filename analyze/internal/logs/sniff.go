package logs

import (
	"bytes"
	"encoding/json"
	"io"
	"regexp"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
)

const (
	// sniffSize is how much of a file's start is examined. It holds several of the longest JSON records.
	sniffSize = 32 << 10
	// minRecordShare is how many of a text's lines must be log records. A document that quotes a few has fewer.
	minRecordShare = 0.5
)

var (
	// jsonStart matches the start of a JSON document, and not that of a log line such as "[2026-03-02 ...".
	jsonStart       = regexp.MustCompile(`^(?:\{\s*(?:["}/]|$)|\[\s*(?:[\[{"\]]|[\d.-]+\s*[,\]]\s*(?:[\d-]|$)|$)|//)`)
	jsonMessage     = regexp.MustCompile(`(?i)"(?:msg|message|log|line|event|text_?payload|body)"\s*:\s*"`)
	jsonLevelOrTime = regexp.MustCompile(`(?i)"(?:level|levelname|severity\w*|@?timestamp|time|ts|asctime)"\s*:`)
	messageKey      = regexp.MustCompile(`^(?i:msg|message|log|textPayload|jsonPayload)$`)
	// jsonCollectorField matches what a log collector adds to a line, whatever it calls the line itself.
	jsonCollectorField = regexp.MustCompile(`"(?:stream"\s*:\s*"std(?:out|err)|severity"\s*:\s*"[A-Z]+|logRecords)"`)
	jsonErrorReply     = regexp.MustCompile(`^\{\s*"(?:error"\s*:\s*[{"]|object"\s*:\s*"error")`)
)

// LooksLikeLog reports whether a file begins as a log does, although its name says that it is settings, source code or
// data. A file that is named as JSON but holds something else counts as a log. It returns ErrNotText for a binary file.
func LooksLikeLog(file io.Reader, encoding string, isNamedJSON bool) (bool, error) {
	text, err := block.Open(file, encoding)
	if err != nil {
		return false, err
	}
	defer text.Close()
	sample, err := io.ReadAll(io.LimitReader(text, sniffSize))
	if err != nil {
		return false, err
	}
	sample = bytes.TrimSpace(sample)
	if jsonStart.Match(sample) {
		return isJSONLog(sample), nil
	}
	return isNamedJSON || isTextLog(sample), nil
}

// isJSONLog reports whether the start of a JSON file holds log records or a server's error reply.
func isJSONLog(sample []byte) bool {
	firstLine, rest, _ := bytes.Cut(sample, []byte("\n"))
	isJSONLines := len(rest) > 0 && json.Valid(firstLine)
	if isJSONLines || jsonErrorReply.Match(sample) || beginsWithMessage(sample) {
		return true
	}
	return jsonCollectorField.Match(sample) || jsonMessage.Match(sample) && jsonLevelOrTime.Match(sample)
}

// beginsWithMessage reports whether JSON is a record with a message, or a list that begins with one.
// Settings and data have such members too, but deeper down.
func beginsWithMessage(sample []byte) bool {
	first := gjson.ParseBytes(sample)
	if first.IsArray() {
		first = first.Get("0")
	}
	for name, value := range first.ForEach {
		if messageKey.MatchString(name.Str) && (value.Type == gjson.String || name.Str == "jsonPayload") {
			return true
		}
	}
	return false
}

// isTextLog reports whether a text begins with a log record, or is largely made of them.
func isTextLog(sample []byte) bool {
	lines, records := 0, 0
	for line := range bytes.Lines(sample) {
		lines++
		if isLogRecord(line) {
			if lines == 1 {
				return true
			}
			records++
		}
	}
	return records > 0 && float64(records) >= minRecordShare*float64(lines)
}

// isLogRecord reports whether a line has a time or a level, or begins a traceback, and is not a comment, markup or an
// assignment such as DEBUG = True.
func isLogRecord(line []byte) bool {
	if bytes.ContainsAny(line[:1], `#/<"`) {
		return false
	}
	if logline.HasTimeOfDay(line) || bytes.HasPrefix(line, []byte(logline.TracebackHeader)) {
		return true
	}
	return logline.BeginsWithLevel(line) && !bytes.Contains(line, []byte(" = "))
}
