package shell

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os/exec"
	"strconv"
	"strings"
)

// complaintSize is the most output that a failed command's complaint can be. With more, it did some of its work.
const complaintSize = 4096

// Stream passes a command's output and errors to read as one stream, of any length.
// If the command fails at once, read is not called.
func (s *Shell) Stream(ctx context.Context, words []string, read func(io.Reader) error) error {
	return s.stream(
		ctx,
		Quote(words...)+" </dev/null 2>&1",
		func(output io.Reader) error { return readUnlessFailedEarly(output, read) },
	)
}

// Follow is Stream for a command that does not end by itself. It holds nothing back, and must be the shell's last.
// The command is killed when the shell's input closes, since a silent one would never notice.
func (s *Shell) Follow(ctx context.Context, words []string, read func(io.Reader) error) error {
	return s.stream(
		ctx,
		"exec 3<&0; "+Quote(words...)+" </dev/null 2>&1 & k=$!; { read -r _ <&3; kill $k; } >/dev/null 2>&1 & wait $k",
		read,
	)
}

func (s *Shell) stream(ctx context.Context, line string, read func(io.Reader) error) error {
	marker := NewMarker()
	if err := s.send(ctx, line+"; echo "+marker+" $?", nil); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, s.Kill)()
	output := &markerReader{ctx: ctx, shell: s, marker: []byte(marker)}
	err := read(output)
	if output.err == nil { // read gave up, and the rest would pass for the next command's
		s.Kill()
	}
	return err
}

// Stream is the same on this machine.
func (l Local) Stream(ctx context.Context, words []string, read func(io.Reader) error) error {
	return l.Follow(ctx, words, func(output io.Reader) error { return readUnlessFailedEarly(output, read) })
}

// Follow is the same on this machine.
func (Local) Follow(ctx context.Context, words []string, read func(io.Reader) error) error {
	output, pipe := io.Pipe()
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Stdout, command.Stderr, command.WaitDelay = pipe, pipe, exitGrace
	if err := command.Start(); err != nil {
		return startError(err)
	}
	go func() {
		if command.Wait() != nil {
			pipe.CloseWithError(&Error{Status: command.ProcessState.ExitCode(), Cause: context.Cause(ctx)})
		}
		pipe.Close()
	}()
	// A helper that the command started may keep its output open.
	defer context.AfterFunc(ctx, func() { pipe.CloseWithError(&Error{Status: -1, Cause: context.Cause(ctx)}) })()
	defer output.Close() // which ends a command that is still writing
	return read(output)
}

func readUnlessFailedEarly(output io.Reader, read func(io.Reader) error) error {
	var head bytes.Buffer
	_, err := io.CopyN(&head, output, complaintSize)
	if failure, ok := errors.AsType[*Error](err); ok {
		failure.Message = cmp.Or(strings.TrimSpace(head.String()), failure.Message)
		return failure
	}
	return read(io.MultiReader(&head, output))
}

// markerReader ends where a marker says that a command has, with an error unless its status is 0.
type markerReader struct {
	ctx    context.Context
	shell  *Shell
	marker []byte
	ready  []byte
	held   []byte // the end of a long line, which may be the marker's beginning
	err    error
}

func (u *markerReader) Read(into []byte) (n int, err error) {
	for n < len(into) && (len(u.ready) > 0 || u.err == nil && (n == 0 || u.shell.output.Buffered() > 0)) {
		if len(u.ready) == 0 {
			u.fill()
		}
		copied := copy(into[n:], u.ready)
		n, u.ready = n+copied, u.ready[copied:]
	}
	if n == 0 {
		return 0, u.err
	}
	return n, nil
}

func (u *markerReader) fill() {
	piece, err := u.shell.output.ReadSlice('\n')
	if len(u.held) > 0 {
		piece, u.held = append(u.held, piece...), nil
	}
	switch before, status, found := bytes.Cut(piece, u.marker); {
	case errors.Is(err, bufio.ErrBufferFull):
		cut := len(piece) - 2*len(u.marker)
		u.ready, u.held = piece[:cut], bytes.Clone(piece[cut:])
	case err != nil:
		u.ready, u.err = piece, u.shell.killAndExplain(u.ctx, "")
	case found:
		u.ready, u.err = before, io.EOF
		if code, _ := strconv.Atoi(string(bytes.TrimSpace(status))); code != 0 {
			u.err = &Error{Status: code}
		}
	default:
		u.ready = piece
	}
}
