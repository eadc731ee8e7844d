// Package shell crosses hops one at a time. Each hop starts sh on its far side,
// which is then told on its standard input how to cross the next. So a word is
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

const maxOutputSize = 64 << 20 // of a list of pods, above all

// NotFound is the status of a command that is not installed.
const NotFound = 127

// Error is the failure of a command, or of the hops before it.
type Error struct {
	Status  int    // -1 if it did not exit by itself
	Message string // on standard error, or failing that at the end of its output
	Cause   error  // set if we gave up on it
}

func (e *Error) Unwrap() error { return e.Cause }

func (e *Error) Error() string {
	if e.Cause != nil {
		return e.Cause.Error()
	}
	const linesShown = 3
	lines := strings.Split(e.Message, "\n")
	said := strings.Join(strings.Fields(strings.Join(lines[max(0, len(lines)-linesShown):], " ")), " ")
	return fmt.Sprintf("%.400s", cmp.Or(strings.TrimSuffix(said, "."), fmt.Sprint("it exited with status ", e.Status)))
}

// Runner is where commands run: this machine, or the far end of some hops.
type Runner interface {
	// Run returns a command's output.
	Run(ctx context.Context, words ...string) (string, error)
	// Enter runs a command that takes another after its words, as `docker exec -i
	// NAME` does, and returns the shell behind it. This place is then no more.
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

// StartCommand is the command that starts a shell and announces it. Quoted, it also
// suits csh and fish. LC_ALL keeps errors in the language that we recognise.
func StartCommand(marker string) []string {
	return []string{"sh", "-c", "echo " + marker + "; LC_ALL=C exec sh"}
}

// Shell is sh at the far end of a process.
type Shell struct{ *Process }

// Open starts a command that ends in Greeter(marker).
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

// Run is Place's.
func (s *Shell) Run(ctx context.Context, words ...string) (string, error) {
	return s.Script(ctx, Quote(words...)+" </dev/null")
}

// Enter is Place's.
func (s *Shell) Enter(ctx context.Context, words ...string) (*Shell, error) {
	marker := NewMarker()
	return s, s.Exec(ctx, Quote(words...)+" "+Quote(StartCommand(marker)...), marker, nil)
}

// Script runs commands in the shell itself, so that their functions and working folder stay.
func (s *Shell) Script(ctx context.Context, script string) (string, error) {
	return s.ScriptWithInput(ctx, script, nil)
}

// ScriptWithInput is Script for commands that read exactly the given input.
func (s *Shell) ScriptWithInput(ctx context.Context, script string, input io.Reader) (string, error) {
	marker, stderrDone := NewMarker(), make(chan struct{}, 1)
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
	trailer := fmt.Sprintf("\n}; status=$?; [ $status = 0 ] || { echo; echo %s; } >&2; echo %[1]s $status", marker)
	if err := s.send(ctx, "{ "+script+trailer, input); err != nil {
		return "", err
	}
	output, rest, err := s.readUntilMarker(ctx, marker)
	if status, _ := strconv.Atoi(rest); err == nil && rest != "0" {
		select { // standard error travels apart from the output
		case <-stderrDone:
		case <-time.After(time.Second):
		}
		err = &Error{Status: status, Message: cmp.Or(s.stderr.text(), lastLine(output))}
	}
	return output, err
}

// Exec replaces the shell with a command, which reads the input if there is
// any, and then prints the marker.
func (s *Shell) Exec(ctx context.Context, command, marker string, input io.Reader) error {
	err := s.send(ctx, "exec "+command, input)
	if err == nil {
		_, _, err = s.readUntilMarker(ctx, marker)
	}
	return err
}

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

// readUntilMarker returns what comes before the marker, and the rest of its line.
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
	return "", "", &Error{Status: -1, Message: fmt.Sprintf("it printed more than the limit of %d MiB", maxOutputSize>>20)}
}

func (s *Shell) killAndExplain(ctx context.Context, output string) error {
	failure := &Error{Status: -1, Cause: context.Cause(ctx)}
	if failure.Cause == nil && s.waitForExit() {
		failure.Status = s.Status()
	}
	s.Kill()
	failure.Message = cmp.Or(s.stderr.text(), lastLine(output))
	return failure
}

func lastLine(output string) string {
	output = strings.TrimSpace(output)
	return output[strings.LastIndexByte(output, '\n')+1:]
}
