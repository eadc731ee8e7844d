package prompt

import "bytes"

// These markers come before a prompt or an answer that has no : or =, and that may span several lines.
// Each begins with a byte that is rare in logs, which keeps the search fast.
const (
	// parsedValue begins the warning of SGLang's tool-call parsers about an argument. They do not escape its value.
	parsedValue = "Parsed value '"
	promptTag   = "PROMPT] "
	arrowHead   = "> "
)

var (
	markers = [...]string{parsedValue, promptTag, arrowHead}
	// beforeArrow holds the words that are names of a prompt or an answer when "->" follows. It leaves out words such
	// as input and text, which also name the two sides of a conversion.
	beforeArrow = setOf(`prompt query question response reply answer completion`)
)

// nextMarker returns the offset of the next of the markers, or else the text's length.
func (f *finder) nextMarker(from int) int {
	first := len(f.text)
	for i, marker := range markers {
		if f.markerOffsets[i] < from || from == 0 {
			f.markerOffsets[i] = f.nextText(marker, from)
		}
		first = min(first, f.markerOffsets[i])
	}
	return first
}

// nextText returns the offset of the next copy of a string, or else the text's length.
func (f *finder) nextText(text string, from int) int {
	if at := bytes.Index(f.text[min(from, len(f.text)):], []byte(text)); at >= 0 {
		return from + at
	}
	return len(f.text)
}

// maskAfterMarker marks the value that follows the marker at an offset, if it is private. It returns the offset from
// which the search goes on.
func (f *finder) maskAfterMarker(at int) int {
	const arrowTail = " -"
	switch {
	case bytes.HasPrefix(f.text[at:], []byte(parsedValue)):
		return f.maskParsedValue(at + len(parsedValue))
	case bytes.HasPrefix(f.text[at:], []byte(promptTag)):
		bracket := at + len("PROMPT")
		return f.maskField(bracket, bracket)
	case bytes.HasSuffix(f.text[:at], []byte(arrowTail)):
		end := at - len(arrowTail)
		if beforeArrow[string(bytes.ToLower(nameBefore(f.text[:end]).word))] {
			return f.maskField(end, at)
		}
	}
	return at
}

// maskParsedValue marks the tool-call argument that follows parsedValue, and returns the offset after it.
func (f *finder) maskParsedValue(start int) int {
	size := bytes.Index(f.text[start:f.nextText(parsedValue, start)], []byte("' of parameter '"))
	if size >= 0 {
		f.markPrivate(start, start+size)
		return start + size
	}
	f.moveToLineAt(start - 1)
	return f.maskUnterminated(field{separator: start - 1, value: start, opener: -1}, start)
}
