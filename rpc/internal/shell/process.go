package shell

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/kernelight/kernelight/rpc/internal/pipe"
)

const (
	// exitGrace is how long a command gets to exit once its pipes have closed.
	exitGrace = 2 * time.Second
	// shortGrace takes its place when the user is waiting for us to stop. A healthy command needs less.
	shortGrace = 200 * time.Millisecond
)

// Process is the command at our end of a link, with its streams.
type Process struct {
	Conn    *pipe.Conn
	command *exec.Cmd
	output  *bufio.Reader
	stderr  stderrLog
	exited  chan struct{}
	spare   func(*os.Process, bool) bool
}

// Hooks are all optional.
type Hooks struct {
	OnStderr LineHandler
	// KeepAlive is asked before the command, or a helper that it started, is killed.
	// If it returns true, it must see to that process's end itself.
	KeepAlive func(process *os.Process, isHelper bool) bool
}

// Start runs a command whose standard input and output become the link.
func Start(command *exec.Cmd, hooks Hooks) (*Process, error) {
	// Not command.StdoutPipe: Wait would close that with output still unread.
	theirIn, ourOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirIn.Close()
	ourIn, theirOut, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, ourOut.Close())
	}
	defer theirOut.Close()

	p := &Process{command: command, output: bufio.NewReader(ourIn), exited: make(chan struct{}), spare: hooks.KeepAlive}
	p.Conn = pipe.New(struct {
		io.Reader
		io.Closer
	}{p.output, ourIn}, ourOut)
	if hooks.OnStderr != nil {
		p.stderr.listen(hooks.OnStderr)
	}
	command.Stdin, command.Stdout = theirIn, theirOut
	if command.Stderr == nil {
		command.Stderr = &p.stderr
	}
	command.WaitDelay = cmp.Or(command.WaitDelay, exitGrace/2)
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, p.Conn.Close())
	}
	go func() {
		_ = command.Wait() // ProcessState tells the same
		close(p.exited)
	}()
	return p, nil
}

func (p *Process) waitForExit() bool { return p.exitsWithin(exitGrace) }

func (p *Process) exitsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// ExitError returns nil if the command is still running.
func (p *Process) ExitError() error {
	if !p.waitForExit() {
		return nil
	}
	if said := strings.Join(strings.Fields(p.stderr.text()), " "); said != "" {
		return fmt.Errorf("it ended (%v): %.500s", p.command.ProcessState, said)
	}
	return fmt.Errorf("it ended (%v)", p.command.ProcessState)
}

// Status returns the exit status, or -1 if there is none yet.
func (p *Process) Status() int {
	select {
	case <-p.exited:
		return p.command.ProcessState.ExitCode()
	default:
		return -1
	}
}

// Stop hangs up, and waits for the command to exit.
func (p *Process) Stop() { p.StopSoonAfter(context.Background()) }

// StopSoonAfter is Stop, but waits only a moment more once ctx has ended.
func (p *Process) StopSoonAfter(ctx context.Context) {
	_ = p.Conn.Close() // whatever happens, the command is ended next
	ctx, cancel := context.WithTimeout(ctx, exitGrace-shortGrace)
	defer cancel()
	select {
	case <-p.exited:
	case <-ctx.Done():
	}
	if !p.exitsWithin(shortGrace) {
		p.Kill()
	}
}

// Kill ends the command at once, and its helpers: ssh would leave its jump host's ssh behind.
func (p *Process) Kill() {
	spared := false
	select {
	case <-p.exited:
	default:
		for i, process := range append([]*os.Process{p.command.Process}, descendants(p.command.Process.Pid)...) {
			if p.spare != nil && p.spare(process, i > 0) {
				spared = spared || i == 0
			} else {
				_ = process.Kill() // it may have just exited
			}
		}
	}
	_ = p.Conn.Close()
	if !spared {
		p.exitsWithin(shortGrace) // bounded, since sudo is not ours to kill; it ends with its input
	}
}

// descendants finds none where there is no /proc.
func descendants(pid int) (found []*os.Process) {
	list, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for field := range strings.FieldsSeq(string(list)) {
		child, _ := strconv.Atoi(field)
		if process, err := os.FindProcess(child); err == nil && child > 0 {
			found = append(append(found, process), descendants(child)...)
		}
	}
	return found
}
