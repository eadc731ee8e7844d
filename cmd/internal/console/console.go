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

const (
	// maxHeldBytes bounds the messages that are kept during Hold.
	maxHeldBytes = 1 << 20
	// Progress is redrawn often on a terminal, and seldom in a log, where every line stays.
	terminalProgressInterval = 100 * time.Millisecond
	logProgressInterval      = 2 * time.Second
)

// Console prints messages and a line of progress without mixing them up. It is safe for concurrent use.
type Console struct {
	out      io.Writer
	terminal bool

	mu            sync.Mutex
	shownAt       time.Time
	progressShown bool // A line of progress is on the terminal, and will be overwritten.
	// held collects messages during Hold, and is otherwise nil.
	held *bytes.Buffer
}

// New returns a console on the given stream.
func New(out io.Writer) *Console {
	return &Console{out: out, terminal: IsTerminal(out), shownAt: time.Now()}
}

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Printf prints one line. It escapes any control characters in the arguments.
func (c *Console) Printf(message string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseProgress()
	line := format.Printable(fmt.Sprintf(message, args...))
	if c.held == nil {
		fmt.Fprintln(c.out, line)
	} else if c.held.Len() < maxHeldBytes {
		fmt.Fprintln(c.held, line)
	}
}

// Hold delays messages and hides progress until release is called. It is for the time that the terminal browser has
// the screen.
func (c *Console) Hold() (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseProgress()
	c.held = new(bytes.Buffer)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		_, _ = c.held.WriteTo(c.out) // There is nowhere else to report a failure.
		c.held = nil
	}
}

// Warn prints each finding's summary, as a note if it is only info and otherwise as a warning.
func (c *Console) Warn(findings []finding.Finding) {
	for _, f := range findings {
		label := "warning"
		if f.Severity == finding.Info {
			label = "note"
		}
		c.Printf("%s: %s", label, f.Summary)
	}
}

// Progress shows how far some work has come: in place on a terminal, and
// elsewhere as a line now and then.
func (c *Console) Progress(message string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	interval := logProgressInterval
	if c.terminal {
		interval = terminalProgressInterval
	}
	if time.Since(c.shownAt) < interval || c.held != nil {
		return
	}
	c.eraseProgress()
	fmt.Fprintf(c.out, message, args...)
	c.shownAt = time.Now()
	c.progressShown = c.terminal
	if !c.terminal {
		fmt.Fprintln(c.out)
	}
}

// EndProgress takes the line of progress off a terminal.
func (c *Console) EndProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseProgress()
}

func (c *Console) eraseProgress() {
	if c.progressShown {
		fmt.Fprint(c.out, "\r\x1b[K")
	}
	c.progressShown = false
}
