package rpc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/kernelight/kernelight/rpc/internal/pipe"
)

// exitGrace is how long a command gets to exit once its pipes have closed.
const exitGrace = 2 * time.Second

// agentProcess is the command that leads to an agent.
type agentProcess struct {
	command *exec.Cmd
	conn    *pipe.Conn
	exited  chan struct{}
	stderr  firstBytes // read only once it has exited
}

func startAgent(command *exec.Cmd) (*agentProcess, error) {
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

	p := &agentProcess{command: command, conn: pipe.New(ourIn, ourOut), exited: make(chan struct{})}
	command.Stdin, command.Stdout = theirIn, theirOut
	if command.Stderr == nil {
		command.Stderr = &p.stderr
	}
	command.WaitDelay = cmp.Or(command.WaitDelay, exitGrace/2)
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, p.conn.Close())
	}
	go func() {
		_ = command.Wait() // ProcessState tells the same
		close(p.exited)
	}()
	return p, nil
}

func (p *agentProcess) waitForExit() bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(exitGrace):
		return false
	}
}

// whyGone returns nil if the command is still running.
func (p *agentProcess) whyGone() error {
	if !p.waitForExit() {
		return nil
	}
	if said := strings.Join(strings.Fields(string(p.stderr)), " "); said != "" {
		return fmt.Errorf("it ended (%v): %s", p.command.ProcessState, said)
	}
	return fmt.Errorf("it ended (%v)", p.command.ProcessState)
}

func (p *agentProcess) stop() {
	_ = p.conn.Close() // whatever happens, the command is ended next
	if !p.waitForExit() {
		_ = p.command.Process.Kill()
		<-p.exited
	}
}

// firstBytes keeps the start of what is written to it, where the cause tends to be.
type firstBytes []byte

func (f *firstBytes) Write(data []byte) (int, error) {
	const limit = 500
	*f = append(*f, data[:min(len(data), limit-len(*f))]...)
	return len(data), nil
}
