package watch

import (
	"bytes"
	"io"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/internal/textio"
)

var newline = []byte("\n")

// logTail holds the latest lines of one log.
type logTail struct {
	// decoder writes the log's bytes to decoded as UTF-8. It holds back a character that is not complete yet.
	decoder io.Writer
	decoded *bytes.Buffer
	// text is only ever appended to or replaced, so a copy of the slice stays valid.
	text []byte
	// reportedLines is how many lines at the start of text were there when an alarm was last raised.
	// The rules are not run on them again.
	reportedLines int
	// droppedLines is how many lines came before text.
	droppedLines int
	// isSkippingLine is set until the end of a line that was too long to keep whole.
	isSkippingLine bool
	grewAt         time.Time
}

// newLogTail returns an empty tail of a log in the named encoding, which is UTF-8 if the name is empty.
func newLogTail(encoding string) (*logTail, error) {
	decoded := new(bytes.Buffer)
	decoder, err := textio.NewDecodingWriter(decoded, encoding)
	return &logTail{decoder: decoder, decoded: decoded}, err
}

// append decodes and adds the next bytes of the log. It drops the oldest lines if the tail then exceeds maxBytes.
func (t *logTail) append(raw []byte, maxBytes int) {
	_, _ = t.decoder.Write(raw) // A decoder replaces invalid bytes, and writing to a buffer cannot fail.
	text := t.decoded.Bytes()
	defer func() { *t.decoded = bytes.Buffer{} }() // Reusing the buffer would keep its largest size in memory.
	if t.isSkippingLine {
		lineEnd := bytes.IndexByte(text, '\n')
		if lineEnd < 0 {
			return
		}
		text = text[lineEnd:]
		t.isSkippingLine = false
	}
	t.text = append(t.text, text...)
	if len(t.text) > maxBytes {
		t.shrinkTo(maxBytes * 3 / 4) // The spare quarter saves shrinking at every append.
	}
}

// shrinkTo drops the oldest lines until at most size bytes remain. It masks prompts first, because the rest of a
// prompt cannot be told from other text once its first line has gone.
func (t *logTail) shrinkTo(size int) {
	maxLineBytes := size / 2
	wholeLinesEnd := bytes.LastIndexByte(t.text, '\n') + 1
	var masked []byte
	if len(t.text)-wholeLinesEnd > maxLineBytes {
		// The unfinished last line is too long. Keep its beginning, and skip the rest as it arrives.
		t.isSkippingLine = true
		masked = analyze.MaskPrompts(t.text)
		lastLineStart := bytes.LastIndexByte(masked, '\n') + 1
		masked = masked[:min(len(masked), lastLineStart+maxLineBytes)]
	} else {
		masked = append(analyze.MaskPrompts(t.text[:wholeLinesEnd]), t.text[wholeLinesEnd:]...)
	}
	for len(masked) > size {
		_, masked, _ = bytes.Cut(masked, newline)
		t.droppedLines++
		t.reportedLines = max(t.reportedLines-1, 0)
	}
	t.text = bytes.Clone(masked)
}

// unreportedText returns the lines that have come since an alarm was last raised.
func (t *logTail) unreportedText() []byte {
	if t.reportedLines == 0 {
		return t.text
	}
	text := analyze.MaskPrompts(t.text) // A prompt may have begun in the lines that are left out.
	for range t.reportedLines {
		_, text, _ = bytes.Cut(text, newline)
	}
	return text
}

// markReported records that an alarm covers all the lines of earlier, which is a copy of this tail from before.
func (t *logTail) markReported(earlier logTail) {
	linesThen := earlier.droppedLines + bytes.Count(earlier.text, newline)
	t.reportedLines = max(linesThen-t.droppedLines, 0)
}
