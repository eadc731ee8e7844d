// Package console writes progress and notices to standard error.
package console

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
)

// Console keeps a line of progress from tangling with other messages. It is
// safe for concurrent use.
type Console struct {
	out      io.Writer
	terminal bool

	mu      sync.Mutex
	shownAt time.Time
	onLine  bool // a line of progress is waiting to be overwritten
	held    *bytes.Buffer
}

// New returns a console on the given stream.
func New(out io.Writer) *Console {
	return &Console{out: out, terminal: IsTerminal(out), shownAt: time.Now()}
}

// IsTerminal reports whether a stream leads to a person.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Say prints one line, whatever its arguments hold.
func (c *Console) Say(message string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clear()
	if line := format.Printable(fmt.Sprintf(message, args...)); c.held == nil {
		fmt.Fprintln(c.out, line)
	} else if c.held.Len() < 1<<20 {
		fmt.Fprintln(c.held, line)
	}
}

// Hold keeps lines back and shows no progress until release, while something else has the terminal.
func (c *Console) Hold() (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clear()
	c.held = new(bytes.Buffer)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		_, _ = c.held.WriteTo(c.out) // there is nowhere else to say that it failed
		c.held = nil
	}
}

// Warn prints each finding as a warning.
func (c *Console) Warn(findings []finding.Finding) {
	for _, found := range findings {
		label := "warning"
		if found.Severity == finding.Info {
			label = "note"
		}
		c.Say("%s: %s", label, found.Summary)
	}
}

// Progress shows how far some work has come: in place on a terminal, and
// elsewhere as a line now and then.
func (c *Console) Progress(message string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	interval := 2 * time.Second
	if c.terminal {
		interval = 100 * time.Millisecond
	}
	if time.Since(c.shownAt) < interval || c.held != nil {
		return
	}
	c.clear()
	fmt.Fprintf(c.out, message, args...)
	c.shownAt, c.onLine = time.Now(), c.terminal
	if !c.terminal {
		fmt.Fprintln(c.out)
	}
}

// EndProgress takes the line of progress off a terminal.
func (c *Console) EndProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clear()
}

func (c *Console) clear() {
	if c.onLine {
		fmt.Fprint(c.out, "\r\x1b[K")
	}
	c.onLine = false
}
