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

// maxErrorOutput is the most output that is taken for a failed command's error message. A command that printed more did
// some of its work.
const maxErrorOutput = 4096

// Stream passes a command's output and errors to read as one stream, of any length.
// If the command fails at once, read is not called.
func (s *Shell) Stream(ctx context.Context, words []string, read func(io.Reader) error) error {
	line := Quote(words...) + " </dev/null 2>&1"
	return s.streamOutput(ctx, line, func(output io.Reader) error { return readUnlessFailedEarly(output, read) })
}

// Follow is Stream for a command that does not end by itself. It holds no output back, and must be the shell's last
// command. The command is killed when the shell's input closes, since a silent one would never notice that.
func (s *Shell) Follow(ctx context.Context, words []string, read func(io.Reader) error) error {
	const killAtEndOfInput = "k=$!; { read -r _ <&3; kill $k; } >/dev/null 2>&1 & wait $k"
	return s.streamOutput(ctx, "exec 3<&0; "+Quote(words...)+" </dev/null 2>&1 & "+killAtEndOfInput, read)
}

// streamOutput runs a command line, and passes its output to read as it comes.
func (s *Shell) streamOutput(ctx context.Context, line string, read func(io.Reader) error) error {
	marker := NewMarker()
	if err := s.send(ctx, line+"; echo "+marker+" $?", nil); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, s.Kill)()
	output := &markerReader{ctx: ctx, shell: s, marker: []byte(marker)}
	err := read(output)
	if output.err == nil { // read stopped early, and the rest would be taken for the next command's output.
		s.Kill()
	}
	return err
}

// Stream is Shell.Stream for a command on this machine.
func (l Local) Stream(ctx context.Context, words []string, read func(io.Reader) error) error {
	return l.Follow(ctx, words, func(output io.Reader) error { return readUnlessFailedEarly(output, read) })
}

// Follow is Shell.Follow for a command on this machine.
func (Local) Follow(ctx context.Context, words []string, read func(io.Reader) error) error {
	output, pipe := io.Pipe()
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Stdout = pipe
	command.Stderr = pipe
	command.WaitDelay = exitGrace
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
	defer output.Close() // This ends a command that is still writing.
	return read(output)
}

// readUnlessFailedEarly passes a command's output to read. But if the command fails within maxErrorOutput bytes, it
// returns that output as the error's message instead.
func readUnlessFailedEarly(output io.Reader, read func(io.Reader) error) error {
	var head bytes.Buffer
	_, err := io.CopyN(&head, output, maxErrorOutput)
	if failure, ok := errors.AsType[*Error](err); ok {
		failure.Message = cmp.Or(strings.TrimSpace(head.String()), failure.Message)
		return failure
	}
	return read(io.MultiReader(&head, output))
}

// markerReader reads a command's output from a shell, up to the marker that follows it. It then returns io.EOF if the
// command's status is 0, and otherwise an Error.
type markerReader struct {
	ctx    context.Context
	shell  *Shell
	marker []byte
	// ready is the output that Read has yet to return.
	ready []byte
	// held is the end of a long line, which may be the beginning of the marker.
	held []byte
	err  error
}

// Read returns the output that has arrived. It blocks only if there is none.
func (r *markerReader) Read(into []byte) (n int, err error) {
	for n < len(into) {
		if len(r.ready) == 0 {
			wouldBlock := r.shell.output.Buffered() == 0
			if r.err != nil || n > 0 && wouldBlock {
				break
			}
			r.readLine()
		}
		copied := copy(into[n:], r.ready)
		n += copied
		r.ready = r.ready[copied:]
	}
	if n == 0 {
		return 0, r.err
	}
	return n, nil
}

// readLine makes the next line ready, or the next piece of a long line. At the marker it sets err.
func (r *markerReader) readLine() {
	piece, err := r.shell.output.ReadSlice('\n')
	if len(r.held) > 0 {
		piece = append(r.held, piece...)
		r.held = nil
	}
	before, status, found := bytes.Cut(piece, r.marker)
	switch {
	case errors.Is(err, bufio.ErrBufferFull):
		cut := len(piece) - 2*len(r.marker)
		r.ready = piece[:cut]
		r.held = bytes.Clone(piece[cut:])
	case err != nil:
		r.ready = piece
		r.err = r.shell.killAndExplain(r.ctx, "")
	case found:
		r.ready = before
		r.err = io.EOF
		if code, _ := strconv.Atoi(string(bytes.TrimSpace(status))); code != 0 {
			r.err = &Error{Status: code}
		}
	default:
		r.ready = piece
	}
}
