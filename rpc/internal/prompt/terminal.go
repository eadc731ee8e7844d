// Package prompt puts the questions of many ssh and sudo processes to the user
// one at a time, and asks only once for a password that they share.
package prompt

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/term"
)

// Terminal is the user's. Answers live only in its memory.
type Terminal struct {
	in, out *os.File
	turn    chan struct{} // held from a hop's first question until its answers prove right or wrong

	reading  sync.Mutex
	mu       sync.Mutex
	accepted map[string]string // by question
	restore  *term.State       // while echo is off
}

// Open returns nil if there is no terminal.
func Open() *Terminal {
	input, output := "/dev/tty", "/dev/tty"
	if runtime.GOOS == "windows" {
		input, output = "CONIN$", "CONOUT$"
	}
	in, err := os.OpenFile(input, os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	out, err := os.OpenFile(output, os.O_WRONLY, 0)
	if err != nil {
		_ = in.Close()
		return nil
	}
	return &Terminal{in: in, out: out, turn: make(chan struct{}, 1), accepted: map[string]string{}}
}

// Close turns echo back on if a question was abandoned, as by Ctrl-C.
func (t *Terminal) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.restore != nil {
		_ = term.Restore(int(t.in.Fd()), t.restore) // nothing more can be done for it
		fmt.Fprintln(t.out)
	}
	clear(t.accepted)
	_, _ = t.in.Close(), t.out.Close()
}

func (t *Terminal) read(question string) (string, error) {
	t.reading.Lock()
	defer t.reading.Unlock()
	if strings.Contains(question, "(yes/no") || strings.Contains(question, "type 'yes'") {
		fmt.Fprint(t.out, question)
		line, err := bufio.NewReader(t.in).ReadString('\n')
		return strings.TrimSpace(line), err
	}
	t.beginSecret()
	defer t.endSecret()
	fmt.Fprint(t.out, question)
	secret, err := readSecret(t.in)
	fmt.Fprintln(t.out)
	return secret, err
}

func (t *Terminal) beginSecret() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.restore, _ = term.GetState(int(t.in.Fd())) // readSecret fails too if this does
}

func (t *Terminal) endSecret() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.restore = nil
}

// Each of these names its account or key. Anything else may be a one-time code.
var reusable = regexp.MustCompile(
	`^(?:\S+'s password|\(\S+\) Password|Enter passphrase for key '.*'|\[sudo\] password for .*): ?$`,
)

// Conversation is the questions of one hop.
type Conversation struct {
	terminal     *Terminal
	ctx          context.Context
	cancel       context.CancelFunc
	pauseTimeout func() (release func())

	mu      sync.Mutex
	hasTurn bool
	given   map[string]string
}

// Begin starts a conversation, which calls hold around each wait for the user.
func (t *Terminal) Begin(ctx context.Context, hold func() (release func())) *Conversation {
	ctx, cancel := context.WithCancel(ctx)
	return &Conversation{terminal: t, ctx: ctx, cancel: cancel, pauseTimeout: hold, given: map[string]string{}}
}

// Ask returns the answer that has worked for another hop, or else the user's.
func (c *Conversation) Ask(question string) (string, error) {
	defer c.pauseTimeout()()
	c.mu.Lock()
	defer c.mu.Unlock()
	answer, known := c.recall(question)
	if !known && !c.hasTurn && c.ctx.Err() == nil {
		select {
		case c.terminal.turn <- struct{}{}:
			answer, known = c.recall(question)
			if known {
				<-c.terminal.turn
			}
			c.hasTurn = !known
		case <-c.ctx.Done():
		}
	}
	err := c.ctx.Err()
	if !known && err == nil {
		if _, again := c.given[question]; again {
			fmt.Fprintln(c.terminal.out, "That was refused; try again.")
		}
		answer, err = c.askUser(question)
	}
	if err == nil {
		c.given[question] = answer
	}
	return answer, err
}

func (c *Conversation) recall(question string) (answer string, known bool) {
	if _, refused := c.given[question]; refused {
		return "", false
	}
	c.terminal.mu.Lock()
	defer c.terminal.mu.Unlock()
	answer, known = c.terminal.accepted[question]
	return answer, known
}

func (c *Conversation) askUser(question string) (string, error) {
	type result struct {
		answer string
		err    error
	}
	done := make(chan result, 1)
	go func() {
		answer, err := c.terminal.read(question)
		done <- result{answer, err}
	}()
	select {
	case r := <-done:
		return r.answer, r.err
	case <-c.ctx.Done():
		return "", c.ctx.Err()
	}
}

// End lets the next hop ask. Only answers that worked are shared, so that one
// slip of the finger is not tried on a whole cluster.
func (c *Conversation) End(worked bool) {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.terminal.mu.Lock()
	defer c.terminal.mu.Unlock()
	for question, answer := range c.given {
		if worked && reusable.MatchString(question) {
			c.terminal.accepted[question] = answer
		}
	}
	clear(c.given)
	if c.hasTurn {
		c.hasTurn = false
		<-c.terminal.turn
	}
}
