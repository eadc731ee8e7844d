// Package prompt puts the questions of many ssh and sudo processes to the user
// one at a time, and asks only once for a password that they share.
package prompt

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/term"
)

// Terminal is the user's terminal. The answers that it remembers exist only in memory.
type Terminal struct {
	in, out *os.File
	// turn is held from a conversation's first question until its answers prove right or wrong.
	turn chan struct{}
	// isReleased is set once something else uses the terminal, so that nothing may be asked or printed there.
	isReleased atomic.Bool

	// reading is held while one question waits for its answer.
	reading sync.Mutex
	mu      sync.Mutex
	// accepted holds the answers that worked, by their question.
	accepted map[string]string
	// restore is the terminal's earlier state, while echo is off.
	restore *term.State
}

// Open opens the user's terminal. It returns nil if there is none.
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

// Close forgets the answers. It also turns echo back on if a question was abandoned, as by Ctrl-C.
func (t *Terminal) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.restore != nil {
		_ = term.Restore(int(t.in.Fd()), t.restore) // If this fails, nothing more can be done.
		fmt.Fprintln(t.out)
	}
	clear(t.accepted)
	_ = t.in.Close()
	_ = t.out.Close()
}

// Release waits for the conversation that is asking, if any, or until ctx ends. From then on the terminal is left
// alone: a question gets the answer that has worked before, or else io.EOF, as if the user had given none.
func (t *Terminal) Release(ctx context.Context) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
	}
	t.isReleased.Store(true)
}

// read asks one question and returns the answer. It hides what is typed, unless the answer is yes or no.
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

// beginSecret saves the terminal's state, so that Close can restore it if the read never returns.
func (t *Terminal) beginSecret() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.restore, _ = term.GetState(int(t.in.Fd())) // If this fails, readSecret fails too.
}

// endSecret notes that the terminal's state needs no restoring.
func (t *Terminal) endSecret() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.restore = nil
}

// reusableQuestion matches the questions that name their account or key, so that one answer fits each time. Any other
// question may be for a one-time code.
var reusableQuestion = regexp.MustCompile(
	`^(?:\S+'s password|\(\S+\) Password|Enter passphrase for key '.*'|\[sudo\] password for .*): ?$`,
)

// Conversation is the questions of one ssh or sudo command.
type Conversation struct {
	terminal     *Terminal
	ctx          context.Context
	cancel       context.CancelFunc
	pauseTimeout func() (resume func())

	mu      sync.Mutex
	hasTurn bool
	// given holds the answers of this conversation, by their question.
	given map[string]string
}

// Begin starts a conversation, which calls pauseTimeout around each wait for the user.
func (t *Terminal) Begin(ctx context.Context, pauseTimeout func() (resume func())) *Conversation {
	ctx, cancel := context.WithCancel(ctx)
	return &Conversation{terminal: t, ctx: ctx, cancel: cancel, pauseTimeout: pauseTimeout, given: map[string]string{}}
}

// Ask returns the answer that has worked in another conversation, or else asks the user. It waits while another
// conversation has the turn, since that one's answer may fit this question too.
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
	if !known && err == nil && c.terminal.isReleased.Load() {
		err = io.EOF
	}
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

// recall returns the answer that worked elsewhere, unless this conversation has already been refused it.
func (c *Conversation) recall(question string) (answer string, known bool) {
	if _, refused := c.given[question]; refused {
		return "", false
	}
	c.terminal.mu.Lock()
	defer c.terminal.mu.Unlock()
	answer, known = c.terminal.accepted[question]
	return answer, known
}

// askUser reads an answer at the terminal, but returns at once if the conversation ends.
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

// End lets the next conversation ask. Only answers that worked are shared, so that one mistyped password is not tried
// on a whole cluster.
func (c *Conversation) End(worked bool) {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.terminal.mu.Lock()
	defer c.terminal.mu.Unlock()
	for question, answer := range c.given {
		if worked && reusableQuestion.MatchString(question) {
			c.terminal.accepted[question] = answer
		}
	}
	clear(c.given)
	if c.hasTurn {
		c.hasTurn = false
		<-c.terminal.turn
	}
}
