package shell

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

const (
	// maxLineSize is how many bytes are kept at each end of a long line.
	maxLineSize = 1000
	// linesKeptAtEnds is how many lines are kept at each end of the log.
	// A crash has its cause at the start, and a failed login at the end.
	linesKeptAtEnds = 16
)

// LineHandler sees each line of standard error. It returns true to keep that line out of error messages.
type LineHandler func(line string) (consumed bool)

// stderrLog keeps a bounded part of what a command writes to standard error, for error messages.
type stderrLog struct {
	mu       sync.Mutex
	partial  []byte
	lines    []string
	handlers []*LineHandler
	secrets  []string
}

// Write splits the data into lines, and passes each whole line to addLine.
func (l *stderrLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(data) {
		l.partial = append(l.partial, piece...)
		if excess := len(l.partial) - 2*maxLineSize; excess > 0 { // Cut the middle, since a marker comes at the end.
			l.partial = slices.Delete(l.partial, maxLineSize, maxLineSize+excess)
		}
		if bytes.HasSuffix(piece, []byte("\n")) {
			l.addLine(strings.TrimSpace(string(l.partial)))
			l.partial = l.partial[:0]
		}
	}
	return len(data), nil
}

// addLine offers a line to the handlers, and keeps it unless one of them consumes it.
func (l *stderrLog) addLine(line string) {
	if line == "" || slices.ContainsFunc(l.handlers, func(handle *LineHandler) bool { return (*handle)(line) }) {
		return
	}
	if len(l.lines) == 2*linesKeptAtEnds {
		l.lines = slices.Delete(l.lines, linesKeptAtEnds, linesKeptAtEnds+1)
	}
	l.lines = append(l.lines, line)
}

// listen adds a handler, ahead of the earlier ones, until stop is called.
func (l *stderrLog) listen(handler LineHandler) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handlers = slices.Insert(l.handlers, 0, &handler)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.handlers = slices.DeleteFunc(l.handlers, func(other *LineHandler) bool { return other == &handler })
	}
}

// hide masks a password in the text from now on, in case the remote side ever repeats it.
func (l *stderrLog) hide(secret string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if secret != "" {
		l.secrets = append(l.secrets, secret)
	}
}

// clear forgets the lines so far, so that the next error holds only its own command's.
func (l *stderrLog) clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = nil
}

// text returns the lines that were kept, with passwords masked.
func (l *stderrLog) text() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := strings.TrimSpace(strings.Join(l.lines, "\n") + "\n" + string(l.partial))
	for _, secret := range l.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return text
}
