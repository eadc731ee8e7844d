package shell

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"slices"
	"syscall"
)

// Local is the Runner for this machine, which need not have sh.
type Local struct{ Hooks }

// Run runs a command and returns its output. The command may use the terminal, as kubectl's login plugins do.
func (l Local) Run(ctx context.Context, words ...string) (string, error) {
	if ctx.Err() != nil {
		return "", &Error{Status: -1, Cause: context.Cause(ctx)}
	}
	process, err := Start(AtTerminal(words...), l.Hooks)
	if err != nil {
		return "", startError(err)
	}
	defer process.Stop()
	defer context.AfterFunc(ctx, process.Kill)()
	output, err := io.ReadAll(io.LimitReader(process.output, maxOutputSize))
	if err != nil || !process.waitForExit() || !process.command.ProcessState.Success() {
		return "", (&Shell{process}).killAndExplain(ctx, string(output))
	}
	return string(output), nil
}

// Enter runs a command that leads to another machine or container, and returns the shell there.
func (l Local) Enter(ctx context.Context, words ...string) (*Shell, error) {
	marker := NewMarker()
	return Open(ctx, Detached(slices.Concat(words, StartCommand(marker))...), marker, l.Hooks)
}

// Detached returns a command that Ctrl-C does not reach, since a capture that is interrupted still needs its
// connection.
func Detached(words ...string) *exec.Cmd {
	command := exec.Command(words[0], words[1:]...)
	command.SysProcAttr = detachedAttributes(syscall.SIGTERM)
	return command
}

// startError turns a failure to start a command into an Error, with the status that a shell would give if it is not
// installed.
func startError(err error) error {
	if errors.Is(err, exec.ErrNotFound) {
		return &Error{Status: NotFound, Message: err.Error()}
	}
	return &Error{Status: -1, Message: err.Error()}
}
