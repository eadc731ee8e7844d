package shell

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

const (
	maxLineSize = 1000
	keptAtEnds  = 16 // lines: a crash has its cause at the start, a failed login at the end
)

// A LineHandler sees each line of standard error, and returns true to keep it out of messages.
type LineHandler func(line string) (consumed bool)

// stderrLog keeps a bounded part of what a command says on standard error.
type stderrLog struct {
	mu        sync.Mutex
	partial   []byte
	lines     []string
	listeners []*LineHandler
	secrets   []string
}

func (t *stderrLog) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for piece := range bytes.Lines(data) {
		t.partial = append(t.partial, piece...)
		if excess := len(t.partial) - 2*maxLineSize; excess > 0 { // a marker comes at the end
			t.partial = slices.Delete(t.partial, maxLineSize, maxLineSize+excess)
		}
		if bytes.HasSuffix(piece, []byte("\n")) {
			t.add(strings.TrimSpace(string(t.partial)))
			t.partial = t.partial[:0]
		}
	}
	return len(data), nil
}

func (t *stderrLog) add(line string) {
	if line == "" || slices.ContainsFunc(t.listeners, func(listen *LineHandler) bool { return (*listen)(line) }) {
		return
	}
	if len(t.lines) == 2*keptAtEnds {
		t.lines = slices.Delete(t.lines, keptAtEnds, keptAtEnds+1)
	}
	t.lines = append(t.lines, line)
}

func (t *stderrLog) listen(listener LineHandler) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listeners = slices.Insert(t.listeners, 0, &listener)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.listeners = slices.DeleteFunc(t.listeners, func(other *LineHandler) bool { return other == &listener })
	}
}

// hide keeps a password out of messages, should the far side ever repeat it.
func (t *stderrLog) hide(secret string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if secret != "" {
		t.secrets = append(t.secrets, secret)
	}
}

func (t *stderrLog) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = nil
}

func (t *stderrLog) text() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.TrimSpace(strings.Join(t.lines, "\n") + "\n" + string(t.partial))
	for _, secret := range t.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return text
}
