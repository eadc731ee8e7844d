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
	// shortGrace replaces it when the user is waiting for us to stop. A healthy command needs less.
	shortGrace = 200 * time.Millisecond
)

// Process is the local command of a connection, such as ssh, with its streams.
type Process struct {
	Conn      *pipe.Conn
	command   *exec.Cmd
	output    *bufio.Reader
	stderr    stderrLog
	exited    chan struct{}
	keepAlive func(*os.Process, bool) bool
}

// Hooks lets a caller watch and protect a Process. Each is optional.
type Hooks struct {
	// OnStderr sees each line of the command's standard error.
	OnStderr LineHandler
	// KeepAlive is asked before the command, or a helper that it started, is killed.
	// If it returns true, the process is left running, and the hook's owner must end it.
	KeepAlive func(process *os.Process, isHelper bool) bool
}

// Start starts a command, whose standard input and output become the process's Conn.
func Start(command *exec.Cmd, hooks Hooks) (*Process, error) {
	// With command.StdoutPipe, Wait would close the pipe while output was still unread.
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

	p := &Process{
		command:   command,
		output:    bufio.NewReader(ourIn),
		exited:    make(chan struct{}),
		keepAlive: hooks.KeepAlive,
	}
	p.Conn = pipe.New(struct {
		io.Reader
		io.Closer
	}{p.output, ourIn}, ourOut)
	if hooks.OnStderr != nil {
		p.stderr.listen(hooks.OnStderr)
	}
	command.Stdin = theirIn
	command.Stdout = theirOut
	if command.Stderr == nil {
		command.Stderr = &p.stderr
	}
	command.WaitDelay = cmp.Or(command.WaitDelay, exitGrace/2)
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, p.Conn.Close())
	}
	go func() {
		_ = command.Wait() // ProcessState holds the outcome.
		close(p.exited)
	}()
	return p, nil
}

// waitForExit gives the command exitGrace to exit, and reports whether it has.
func (p *Process) waitForExit() bool { return p.exitsWithin(exitGrace) }

// exitsWithin waits up to the limit for the command to exit, and reports whether it has.
func (p *Process) exitsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// ExitError says how the command ended, with what it wrote to standard error. It returns nil if the command is still
// running after exitGrace.
func (p *Process) ExitError() error {
	if !p.waitForExit() {
		return nil
	}
	if message := strings.Join(strings.Fields(p.stderr.text()), " "); message != "" {
		return fmt.Errorf("it ended (%v): %.500s", p.command.ProcessState, message)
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

// Stop closes the command's streams and waits for it to exit. It kills a command that takes longer than exitGrace.
func (p *Process) Stop() { p.StopSoonAfter(context.Background()) }

// StopSoonAfter is Stop, but waits only a moment more once ctx has ended.
func (p *Process) StopSoonAfter(ctx context.Context) {
	_ = p.Conn.Close() // Even if this fails, the command is ended below.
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

// Kill ends the command at once, along with its descendants, because ssh would leave its jump host's ssh behind.
func (p *Process) Kill() {
	keptAlive := false
	select {
	case <-p.exited:
	default:
		family := append([]*os.Process{p.command.Process}, descendants(p.command.Process.Pid)...)
		for i, process := range family {
			isHelper := i > 0
			if p.keepAlive != nil && p.keepAlive(process, isHelper) {
				keptAlive = keptAlive || !isHelper
			} else {
				_ = process.Kill() // It may have just exited.
			}
		}
	}
	_ = p.Conn.Close()
	if !keptAlive {
		p.exitsWithin(shortGrace) // We may not kill sudo, so do not wait long. It ends with its input.
	}
}

// descendants returns a process's children, their children, and so on. It finds none on a system without /proc.
func descendants(pid int) (processes []*os.Process) {
	list, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for field := range strings.FieldsSeq(string(list)) {
		child, _ := strconv.Atoi(field)
		if process, err := os.FindProcess(child); err == nil && child > 0 {
			processes = append(processes, process)
			processes = append(processes, descendants(child)...)
		}
	}
	return processes
}
