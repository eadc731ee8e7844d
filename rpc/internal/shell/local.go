package shell

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"slices"
)

// Local is this machine, which may have no sh.
type Local struct{}

// Run is Place's.
func (Local) Run(ctx context.Context, words ...string) (string, error) {
	process, err := Start(Detached(words...))
	if err != nil {
		return "", startError(err)
	}
	defer process.Stop()
	defer context.AfterFunc(ctx, process.Kill)()
	output, err := io.ReadAll(io.LimitReader(process.output, maxOutputSize))
	if err != nil || !process.waitForExit() || !process.command.ProcessState.Success() {
		return "", (&Shell{process}).broken(ctx, string(output))
	}
	return string(output), nil
}

// Enter is Place's.
func (Local) Enter(ctx context.Context, words ...string) (*Shell, error) {
	marker := NewMarker()
	return Open(ctx, Detached(slices.Concat(words, Greeter(marker))...), marker)
}

// Detached returns a command that Ctrl-C does not reach, since a capture that
// is interrupted still needs its link.
func Detached(words ...string) *exec.Cmd {
	command := exec.Command(words[0], words[1:]...)
	command.SysProcAttr = detached()
	return command
}

func startError(err error) error {
	if errors.Is(err, exec.ErrNotFound) {
		return &Error{Status: NotFound, Said: err.Error()}
	}
	return &Error{Status: -1, Said: err.Error()}
}
