// Package shell crosses hops one at a time. Each hop starts sh at its remote end,
// and that is then told on its standard input how to cross the next. So a word is
// quoted once, for a known shell, however long the chain, and a failure belongs
// to one hop.
//
// sh may read ahead of the command that it runs. Nothing is therefore sent until
// a marker shows that whatever came before has been read.
package shell

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// maxOutputSize limits a command's output. The largest that we need is a list of pods.
const maxOutputSize = 64 << 20

// NotFound is the status of a command that is not installed.
const NotFound = 127

// Error is the failure of a command, or of the hops before it.
type Error struct {
	// Status is the exit status, or -1 if the command did not exit by itself.
	Status int
	// Message is its standard error or, if that is empty, the last line of its output.
	Message string
	// Cause is set if we gave up on the command.
	Cause error
}

func (e *Error) Unwrap() error { return e.Cause }

// Error returns the end of the command's message on one line, or else its status.
func (e *Error) Error() string {
	if e.Cause != nil {
		return e.Cause.Error()
	}
	const linesShown = 3
	lines := strings.Split(e.Message, "\n")
	lines = lines[max(0, len(lines)-linesShown):]
	message := strings.Join(strings.Fields(strings.Join(lines, " ")), " ")
	message = cmp.Or(strings.TrimSuffix(message, "."), fmt.Sprint("it exited with status ", e.Status))
	return fmt.Sprintf("%.400s", message)
}

// Runner runs commands: on this machine, behind some hops, or through sudo.
type Runner interface {
	// Run returns a command's output.
	Run(ctx context.Context, words ...string) (string, error)
	// Enter runs a command that takes another after its words, as `docker exec -i
	// NAME` does, and returns the shell behind it. This runner must not be used after that.
	Enter(ctx context.Context, words ...string) (*Shell, error)
}

// Quote writes words so that sh reads them back unchanged.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// NewMarker returns a word that no output will hold by chance.
func NewMarker() string { return "kernelight-" + rand.Text() }

// StartCommand returns the command that prints the marker and starts a shell. Once quoted, it also suits a login shell
// of csh or fish. LC_ALL keeps error messages in the language that we recognise.
func StartCommand(marker string) []string {
	return []string{"sh", "-c", "echo " + marker + "; LC_ALL=C exec sh"}
}

// Shell is the Runner for an sh at the remote end of a process.
type Shell struct{ *Process }

// Open starts a command that ends in StartCommand(marker), and returns once its shell is ready.
func Open(ctx context.Context, command *exec.Cmd, marker string, hooks Hooks) (*Shell, error) {
	if ctx.Err() != nil {
		return nil, &Error{Status: -1, Cause: context.Cause(ctx)}
	}
	process, err := Start(command, hooks)
	if err != nil {
		return nil, startError(err)
	}
	s := &Shell{process}
	if _, _, err := s.readUntilMarker(ctx, marker); err != nil {
		return nil, err
	}
	return s, nil
}

// Run runs a command with no input, and returns its output.
func (s *Shell) Run(ctx context.Context, words ...string) (string, error) {
	return s.Script(ctx, Quote(words...)+" </dev/null")
}

// Enter replaces the shell with a command that leads to another machine or container. The same Shell is then the one
// there.
func (s *Shell) Enter(ctx context.Context, words ...string) (*Shell, error) {
	marker := NewMarker()
	return s, s.Exec(ctx, Quote(words...)+" "+Quote(StartCommand(marker)...), marker, nil)
}

// Script runs commands in the shell itself, so that the functions that they define and their working directory stay.
func (s *Shell) Script(ctx context.Context, script string) (string, error) {
	return s.ScriptWithInput(ctx, script, nil)
}

// ScriptWithInput is Script for commands that read the given input. They must read exactly all of it.
func (s *Shell) ScriptWithInput(ctx context.Context, script string, input io.Reader) (string, error) {
	marker := NewMarker()
	stderrDone := make(chan struct{}, 1)
	defer s.stderr.listen(func(line string) bool {
		if !strings.HasSuffix(line, marker) {
			return false
		}
		select {
		case stderrDone <- struct{}{}:
		default:
		}
		return true
	})()
	// The marker follows the output, with the status. After a failure it also follows standard error.
	trailer := fmt.Sprintf("\n}; status=$?; [ $status = 0 ] || { echo; echo %s; } >&2; echo %[1]s $status", marker)
	if err := s.send(ctx, "{ "+script+trailer, input); err != nil {
		return "", err
	}
	output, rest, err := s.readUntilMarker(ctx, marker)
	if status, _ := strconv.Atoi(rest); err == nil && rest != "0" {
		select { // Standard error arrives separately, so wait for the marker there too.
		case <-stderrDone:
		case <-time.After(time.Second):
		}
		err = &Error{Status: status, Message: cmp.Or(s.stderr.text(), lastLine(output))}
	}
	return output, err
}

// Exec replaces the shell with a command, and returns once that has printed the marker. The command must first read the
// input, if there is any.
func (s *Shell) Exec(ctx context.Context, command, marker string, input io.Reader) error {
	err := s.send(ctx, "exec "+command, input)
	if err == nil {
		_, _, err = s.readUntilMarker(ctx, marker)
	}
	return err
}

// send writes a command line to the shell. If there is input, it sends that once the shell has read the whole line.
func (s *Shell) send(ctx context.Context, line string, input io.Reader) error {
	defer context.AfterFunc(ctx, s.Kill)()
	s.stderr.clear()
	ready := NewMarker()
	if input != nil {
		line = "echo " + ready + "; " + line
	}
	if _, err := io.WriteString(s.Conn, line+"\n"); err != nil {
		return s.killAndExplain(ctx, "")
	}
	if input == nil {
		return nil
	}
	if _, _, err := s.readUntilMarker(ctx, ready); err != nil {
		return err
	}
	if _, err := io.Copy(s.Conn, input); err != nil {
		return s.killAndExplain(ctx, "")
	}
	return nil
}

// readUntilMarker returns the output that comes before the marker, and the rest of the marker's line.
func (s *Shell) readUntilMarker(ctx context.Context, marker string) (before, rest string, err error) {
	defer context.AfterFunc(ctx, s.Kill)()
	var output []byte
	for lineStart := 0; len(output) < maxOutputSize; {
		piece, err := s.output.ReadSlice('\n')
		output = append(output, piece...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return "", "", s.killAndExplain(ctx, string(output))
		}
		if at := bytes.Index(output[lineStart:], []byte(marker)); at >= 0 {
			at += lineStart
			return string(output[:at]), strings.TrimSpace(string(output[at+len(marker):])), nil
		}
		lineStart = len(output)
	}
	s.Kill()
	message := fmt.Sprintf("it printed more than the limit of %d MiB", maxOutputSize>>20)
	return "", "", &Error{Status: -1, Message: message}
}

// killAndExplain ends a shell whose connection has broken, and returns the Error that says why. output is what it had
// printed.
func (s *Shell) killAndExplain(ctx context.Context, output string) error {
	failure := &Error{Status: -1, Cause: context.Cause(ctx)}
	if failure.Cause == nil && s.waitForExit() {
		failure.Status = s.Status()
	}
	s.Kill()
	failure.Message = cmp.Or(s.stderr.text(), lastLine(output))
	return failure
}

// lastLine returns the last line of a text that is not blank.
func lastLine(output string) string {
	output = strings.TrimSpace(output)
	return output[strings.LastIndexByte(output, '\n')+1:]
}
