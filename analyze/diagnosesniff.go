package analyze

import (
	"bytes"
	"encoding/json"
	"io"
	"regexp"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/record"
)

var (
	jsonStart   = regexp.MustCompile(`^(?:\{\s*(?:["}/]|$)|\[\s*(?:[\[{"\]]|[\d.-]+\s*[,\]]\s*(?:[\d-]|$)|$)|//)`)
	jsonMessage = regexp.MustCompile(`(?i)"(?:msg|message|log|line|event|text_?payload|body)"\s*:\s*"`)
	jsonStamp   = regexp.MustCompile(`(?i)"(?:level|levelname|severity\w*|@?timestamp|time|ts|asctime)"\s*:`)
	messageName = regexp.MustCompile(`^(?i:msg|message|log|textPayload|jsonPayload)$`)
	// jsonCollected is what a log collector adds to a line, whatever it calls the line itself.
	jsonCollected = regexp.MustCompile(`"(?:stream"\s*:\s*"std(?:out|err)|severity"\s*:\s*"[A-Z]+|logRecords)"`)
	jsonError     = regexp.MustCompile(`^\{\s*"(?:error"\s*:\s*[{"]|object"\s*:\s*"error")`)
)

// LooksLikeALog judges by its beginning a file whose name says that it is something else: JSON, or another kind of
// settings, source code or data. It returns ErrNotALog for a binary file.
func LooksLikeALog(file io.Reader, namedJSON bool) (bool, error) {
	const sampleSize = 32 << 10
	text, err := block.Open(file)
	if err != nil {
		return false, err
	}
	defer text.Close()
	sample, err := io.ReadAll(io.LimitReader(text, sampleSize))
	if err != nil {
		return false, err
	}
	sample = bytes.TrimSpace(sample)
	if !jsonStart.Match(sample) {
		return namedJSON || hasLogLines(sample), nil
	}
	first, rest, _ := bytes.Cut(sample, []byte("\n"))
	isLineByLine := len(rest) > 0 && json.Valid(first)
	return isLineByLine || jsonError.Match(sample) || beginsWithAMessage(sample) ||
		jsonCollected.Match(sample) || jsonMessage.Match(sample) && jsonStamp.Match(sample), nil
}

// beginsWithAMessage reports whether JSON is a record with a message, or a list that begins with one.
// Settings and data have such members too, but deeper down.
func beginsWithAMessage(sample []byte) bool {
	first := gjson.ParseBytes(sample)
	if first.IsArray() {
		first = first.Get("0")
	}
	for name, value := range first.ForEach {
		if messageName.MatchString(name.Str) && (value.Type == gjson.String || name.Str == "jsonPayload") {
			return true
		}
	}
	return false
}

// hasLogLines reports whether a text begins with a record of a log, or is largely made of them.
// A document that quotes a few is not a log.
func hasLogLines(sample []byte) bool {
	const minShare = 0.5
	lines, records := 0, 0
	for line := range bytes.Lines(sample) {
		isComment := line[0] == '#' || line[0] == '/' || line[0] == '<' || line[0] == '"'
		isRecord := record.HasClock(line) || bytes.HasPrefix(line, []byte(record.TracebackHead)) ||
			record.BeginsWithLevel(line) && !bytes.Contains(line, []byte(" = "))
		if isRecord && !isComment {
			records++
		}
		lines++
		if lines == 1 && records == 1 {
			return true
		}
	}
	return records > 0 && float64(records) >= minShare*float64(lines)
}
