package intake

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/kernelight/kernelight/internal/scratch"
)

// Input is one file. Its text is what remains after gzip and a byte order mark.
type Input struct {
	// Path is the file as messages name it, and Name as the trace stores it.
	Path, Name string
	// Progress, if set, is told of more bytes of the file that have been read.
	Progress func(bytes int64)

	file    *os.File
	isPipe  bool
	rest    io.Reader // what follows head; nil if the file must be opened first
	head    []byte
	headErr error

	copyFolder *scratch.Folder
	copyPath   string // of the text, on disk
	copyErr    error  // why the copy ends

	readings int64
	ctx      context.Context // if set, its end stops every read of the file
}

func (in *Input) open() error {
	if in.rest != nil {
		return nil
	}
	in.Rest()
	path := in.Path
	if in.copyPath != "" {
		path = in.copyPath
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	in.file, in.isPipe = file, err != nil || !info.Mode().IsRegular()
	if in.copyPath != "" {
		in.rest = io.MultiReader(file, failing{in.copyErr})
		return nil
	}
	in.rest, err = Text(counting{file, in})
	return err
}

// Head returns the first size bytes of the text, or fewer and the reason, which is io.EOF at a clean end.
func (in *Input) Head(size int) ([]byte, error) {
	if err := in.open(); err != nil {
		return nil, err
	}
	if len(in.head) < size && in.headErr == nil {
		in.head, in.headErr = ReadMore(in.head, in.rest, size-len(in.head))
	}
	if len(in.head) >= size {
		return in.head[:size], nil
	}
	return in.head, in.headErr
}

// StartsWith reports whether the text begins so.
func (in *Input) StartsWith(prefix string) bool {
	head, _ := in.Head(len(prefix)) // a failure comes back when the text is read
	return string(head) == prefix
}

// Text returns the text from its start. To call it again, call WillRead first.
func (in *Input) Text() (io.Reader, error) {
	if err := in.open(); err != nil {
		return nil, err
	}
	rest := in.rest
	in.rest, in.readings = nil, max(in.readings, 1)
	if in.headErr != nil {
		rest = failing{in.headErr}
	}
	return io.MultiReader(bytes.NewReader(in.head), rest), nil
}

// WillRead prepares for reading the text several times, which costs a pipe a copy on disk.
func (in *Input) WillRead(ctx context.Context, times int) error {
	in.readings = int64(times)
	if !in.isPipe {
		return nil
	}
	return in.copyToDisk(ctx)
}

// File returns the path of a file that holds the text, for what cannot read a stream.
func (in *Input) File(ctx context.Context) (string, error) {
	if in.copyPath == "" && !in.isPipe && !in.isPacked() {
		return in.Path, nil
	}
	if err := in.copyToDisk(ctx); err != nil {
		return "", err
	}
	if !errors.Is(in.copyErr, io.EOF) {
		return "", fmt.Errorf("it is cut short or damaged: %w", in.copyErr)
	}
	return in.copyPath, nil
}

// IsPipe reports whether the input, once it has been opened, is one that can be read only once.
func (in *Input) IsPipe() bool { return in.isPipe }

// TextSize reads the whole file to measure its text. Of two copies of a file, one that is cut short has less.
func (in *Input) TextSize(ctx context.Context) (size int64) {
	if in.isPipe {
		return 0
	}
	again := &Input{Path: in.Path}
	defer again.Close()
	again.CancelWith(ctx)
	if text, err := again.Text(); err == nil {
		size, _ = io.Copy(io.Discard, text) // Importing the file reports any failure.
	}
	return size
}

func (in *Input) isPacked() bool {
	file, err := os.Open(in.Path)
	if err != nil {
		return false
	}
	defer file.Close()
	magic, _ := ReadMore(nil, file, len(gzipMagic))
	return string(magic) == gzipMagic
}

func (in *Input) copyToDisk(ctx context.Context) error {
	if in.copyPath != "" {
		return nil
	}
	text, err := in.Text()
	if err != nil {
		return err
	}
	in.copyFolder, err = scratch.Temp("input")
	if err != nil {
		return cannotCopy(err)
	}
	file, err := os.Create(filepath.Join(in.copyFolder.Path, "input"))
	if err != nil {
		return cannotCopy(err)
	}
	defer file.Close()
	in.copyPath = file.Name()
	for block := []byte(nil); in.copyErr == nil && ctx.Err() == nil; {
		block, in.copyErr = ReadMore(block[:0], text, 1<<20)
		if _, err := file.Write(block); err != nil {
			return cannotCopy(err)
		}
	}
	return ctx.Err()
}

func cannotCopy(err error) error {
	return fmt.Errorf("cannot unpack it into %s (set TMPDIR to a folder with room): %s", os.TempDir(), err.Error())
}

// Rest lets go of what can be had again, since a folder may hold thousands of files.
func (in *Input) Rest() {
	if in.isPipe && in.copyPath == "" {
		return
	}
	if in.file != nil {
		_ = in.file.Close() // it was only read
	}
	in.file, in.rest, in.head, in.headErr = nil, nil, nil, nil
}

// CancelWith has the context's end stop the reading, even that of a pipe that has stalled.
func (in *Input) CancelWith(ctx context.Context) {
	in.ctx = ctx
	if pipe := in.file; in.isPipe {
		context.AfterFunc(ctx, func() { _ = pipe.Close() })
	}
}

// Close removes any copy.
func (in *Input) Close() {
	in.isPipe = false
	in.Rest()
	if in.copyFolder != nil {
		_ = in.copyFolder.Remove() // A later run removes what stays.
		in.copyFolder, in.copyPath, in.copyErr = nil, "", nil
	}
}

type counting struct {
	io.Reader
	input *Input
}

// Read counts nothing while the format is still being recognised.
func (c counting) Read(into []byte) (int, error) {
	if ctx := c.input.ctx; ctx != nil && ctx.Err() != nil {
		return 0, ctx.Err()
	}
	n, err := c.Reader.Read(into)
	if in := c.input; in.readings > 0 && in.Progress != nil {
		in.Progress(int64(n) / in.readings)
	}
	return n, err
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

// ReadMore appends size bytes, or fewer and an error. Unlike io.ReadFull, it
// keeps a clean end apart from a gzip stream that was cut short.
func ReadMore(to []byte, from io.Reader, size int) ([]byte, error) {
	// Memory is asked for in two steps, since many files are far smaller than the most that is wanted of them.
	const firstStep = 16 << 10
	goal := len(to) + size
	for len(to) < goal {
		if len(to) == cap(to) && len(to) < firstStep {
			to = slices.Grow(to, min(firstStep, goal-len(to)))
		} else if len(to) == cap(to) {
			to = slices.Grow(to, goal-len(to)+size/16)
		}
		n, err := from.Read(to[len(to):min(goal, cap(to))])
		to = to[:len(to)+n]
		if err != nil {
			return to, err
		}
	}
	return to, nil
}

// IsDamage tells a failed read from a text that merely ends, early or not.
func IsDamage(err error) bool {
	return err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF)
}
