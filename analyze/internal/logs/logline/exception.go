package logline

import (
	"bytes"
	"regexp"
)

// TracebackHeader is the first line of a Python traceback.
const TracebackHeader = "Traceback (most recent call last)"

// HasTracebackHeader reports whether a line begins a Python traceback, behind any prefix.
func HasTracebackHeader(line []byte) bool { return bytes.Contains(line, []byte(TracebackHeader)) }

// FrameColumn returns the offset at which a Python frame, such as `File "a.py", line 1`, begins in a line, or -1.
func FrameColumn(line []byte) int {
	at := bytes.Index(line, []byte(`File "`))
	if at < 0 || !bytes.Contains(line[at:], []byte(`", line `)) {
		return -1
	}
	return at
}

// IsException reports whether a line gives an exception's class and message, as the last line of a traceback does.
// The name of the class must end in Error or Exception.
func IsException(line []byte) bool { return exceptionStart(line) >= 0 }

// jsonMessageKey matches up to where the message of a JSON log record begins.
var jsonMessageKey = regexp.MustCompile(
	`"(?:msg|message|log|textPayload|stringValue|[bB]ody|text|content|output)": ?"`)

// IsExceptionInJSON reports whether a line is a JSON log record whose message begins with an exception.
func IsExceptionInJSON(line []byte) bool {
	trimmed := bytes.TrimLeft(line, " \t")
	if len(trimmed) == 0 || trimmed[0] != '{' && trimmed[0] != '"' {
		return false
	}
	at := jsonMessageKey.FindIndex(line)
	return at != nil && exceptionStart(line[at[1]:]) == 0
}

// exceptionStart returns the offset of the exception's class name in a line such as "[rank0]: KeyError: 'a'", or -1.
func exceptionStart(line []byte) int {
	head := line[:min(len(line), 2*maxPrefixSize)]
	for _, suffix := range []string{"Error", "Exception"} {
		for from := 0; ; {
			at := bytes.Index(head[from:], []byte(suffix))
			if at < 0 {
				break
			}
			start, end := from+at, from+at+len(suffix)
			for start > 0 && (isWordByte(head[start-1]) || head[start-1] == '.') {
				start--
			}
			from = end
			isClassName := end-start > len("Error")
			if isClassName && isLogPrefix(head[:start]) && isExceptionMessage(line[end:]) {
				return start
			}
		}
	}
	return -1
}

// isLogPrefix reports whether the text before an exception's name is a logger's prefix, and not a sentence or
// an expression that only mentions the exception.
func isLogPrefix(before []byte) bool {
	before = bytes.TrimRight(before, " \t")
	if len(before) == 0 {
		return true
	}
	last := before[len(before)-1:]
	return !isLower(last[0]) && !bytes.ContainsAny(last, "\"'`(=,")
}

// isExceptionMessage reports whether the text after an exception's name is empty or begins with a colon.
func isExceptionMessage(after []byte) bool {
	return len(bytes.TrimSpace(after)) == 0 || after[0] == ':' || bytes.HasPrefix(after, []byte("："))
}

var classNamePattern = regexp.MustCompile(`^(\w+\.)*[A-Z]\w*[a-z]\w*(: |\s*$)`)

// BeginsWithClassName reports whether a text begins as an exception's line does, whatever the class is called.
func BeginsWithClassName(text []byte) bool { return classNamePattern.Match(text) }

var failureWord = regexp.MustCompile(`(?i)fail|error|exception|could not|unable`)

// MentionsFailure reports whether a line says that something went wrong, whatever its level.
func MentionsFailure(line []byte) bool { return failureWord.Match(line) }
