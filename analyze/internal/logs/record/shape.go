package record

import (
	"bytes"
	"hash/maphash"
	"regexp"
)

// TracebackHead begins a Python traceback.
const TracebackHead = "Traceback (most recent call last)"

// FrameColumn returns where a traceback's frame begins in a line, or -1.
func FrameColumn(line []byte) int {
	at := bytes.Index(line, []byte(`File "`))
	if at < 0 || !bytes.Contains(line[at:], []byte(`", line `)) {
		return -1
	}
	return at
}

// IsException reports whether a line gives an exception's name and message, as a traceback's last does.
func IsException(line []byte) bool { return exceptionStart(line) >= 0 }

// messageKey ends where the message of a record in JSON begins.
var messageKey = regexp.MustCompile(`"(?:msg|message|log|textPayload|stringValue|[bB]ody|text|content|output)": ?"`)

// WrapsException reports whether a line is JSON, with a message that begins as an exception's line does.
func WrapsException(line []byte) bool {
	trimmed := bytes.TrimLeft(line, " \t")
	if len(trimmed) == 0 || trimmed[0] != '{' && trimmed[0] != '"' {
		return false
	}
	at := messageKey.FindIndex(line)
	return at != nil && exceptionStart(line[at[1]:]) == 0
}

func exceptionStart(line []byte) int {
	head := line[:min(len(line), 2*headSize)]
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
			named := end-start > len("Error")
			from = end
			if named && endsPrefix(head[:start]) &&
				(len(bytes.TrimSpace(line[end:])) == 0 || line[end] == ':' || bytes.HasPrefix(line[end:], []byte("："))) {
				return start
			}
		}
	}
	return -1
}

var className = regexp.MustCompile(`^(\w+\.)*[A-Z]\w*[a-z]\w*(: |\s*$)`)

// NamesAClass reports whether a text begins as an exception's line does.
func NamesAClass(text []byte) bool { return className.Match(text) }

var failureWord = regexp.MustCompile(`(?i)fail|error|exception|could not|unable`)

// TellsOfFailure reports whether a line says that something went wrong, whatever its level.
func TellsOfFailure(line []byte) bool { return failureWord.Match(line) }

// endsPrefix tells a log's prefix from a sentence that mentions an exception.
func endsPrefix(before []byte) bool {
	before = bytes.TrimRight(before, " \t")
	return len(before) == 0 ||
		!isLower(before[len(before)-1]) && !bytes.ContainsAny(before[len(before)-1:], `"'`+"`(=,")
}

// Continues reports whether a line looks like the rest of the one before, wrapped by a terminal.
func Continues(previous, line []byte) bool {
	const narrowest, widest, slack = 30, 260, 12
	if len(previous) < narrowest || len(previous) > widest || len(line) == 0 || len(line) > len(previous)+slack {
		return false
	}
	if line[0] == '[' || line[0] == '(' || line[0] == '{' ||
		len(line) > 2 && (line[0] == ' ' && line[1] == ' ' || isUpper(line[0]) && isLower(line[1])) {
		return false
	}
	return !HasClock(line) && LevelOf(line) == Unstated && exceptionStart(line) != 0 &&
		!bytes.Contains(line, []byte("CCL WARN")) &&
		!complaint.Match(line[:min(len(line), 80)])
}

// complaint is how a tool begins a line of its own: with its name or its source file.
var complaint = regexp.MustCompile(`^([\w-]{6,}:|\w+ +([Ee]rror|fatal) *:|/[\w/.-]+\.\w+:\d+:) `)

var shapeSeed = maphash.MakeSeed()

// Shape is the same for lines that differ only in their numbers and ids.
func Shape(line []byte) uint64 {
	var hash maphash.Hash
	hash.SetSeed(shapeSeed)
	for word := range bytes.FieldsFuncSeq(line, func(r rune) bool { return r < 0x80 && !isWordByte(byte(r)) }) {
		if !bytes.ContainsAny(word, "0123456789") {
			_, _ = hash.Write(word) // it never fails
		}
	}
	return hash.Sum64()
}
