package importkit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/internal/textio"
)

// Input is one file to import. Its text is its content after textio has decompressed and decoded it. The file is
// opened when it is first read, and the start of its text is buffered, so that every format can look at it even
// if it is a pipe.
type Input struct {
	// Path is where the file lies on disk. Name is the shorter form that the trace stores.
	Path, Name string
	// Encoding is the name of the text's encoding, or empty for UTF-8.
	Encoding string
	// Progress, if set, is called with each number of bytes that have been read from the file.
	Progress func(bytes int64)

	file      *os.File
	fileBytes *progressReader
	content   *textio.Content
	isPipe    bool
	// pipedArchive is the whole of a pipe that turned out to hold an archive.
	pipedArchive io.Reader

	head    []byte    // This is the start of the text.
	headErr error     // It says why head could not grow further.
	rest    io.Reader // It gives the text after head, and is nil if the file must be opened first.

	copyDir    *scratch.Dir
	copyPath   string // It is the path of a temporary copy of the text, or empty.
	copyErr    error  // It says why the copy ends: io.EOF if the copy is complete.
	copiedPipe bool   // It is set if the copy is of a pipe.

	passes    int64 // It is how often the text will be read, and 0 while the format is being recognized.
	validator *utf8Validator
	ctx       context.Context // If it is set, reading stops when it ends.
}

// binarySignatures start the binary files that profilers write: SQLite, and the reports of Nsight Systems and
// Nsight Compute. Those are never decoded, whatever encoding is named for the text files beside them.
var binarySignatures = []string{"SQLite format 3\x00", "NVIDIA Tegra Profiler Report", "NVR\x00"}

// open prepares in.rest, unless that has been done. It fails with textio.ErrArchive for an archive.
func (in *Input) open() error {
	if in.rest != nil {
		return nil
	}
	in.Release()
	if in.copyPath != "" {
		return in.openCopy()
	}
	file, err := os.Open(in.Path)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	in.file = file
	in.isPipe = err != nil || !info.Mode().IsRegular()
	in.fileBytes = &progressReader{input: in, file: file}

	var source io.Reader = in.fileBytes
	if in.isPipe {
		var isArchive bool
		source, isArchive = textio.PeekArchive(source)
		if isArchive {
			in.pipedArchive = source
			return textio.ErrArchive
		}
	}
	in.content, err = textio.Decompress(source)
	if err != nil {
		return err
	}
	in.rest = ignoreTrailingData{in.content}
	if !in.isBinary() {
		in.rest, err = textio.Decode(in.rest, in.Encoding)
	}
	return err
}

// openCopy makes in.rest read the temporary copy, and then fail as reading the original did.
func (in *Input) openCopy() error {
	file, err := os.Open(in.copyPath)
	if err != nil {
		return err
	}
	in.file = file
	in.isPipe = false
	in.rest = io.MultiReader(file, errorReader{in.copyErr})
	return nil
}

// isBinary reports whether the content starts with one of binarySignatures.
func (in *Input) isBinary() bool {
	for _, signature := range binarySignatures {
		if start, _ := in.content.Peek(len(signature)); string(start) == signature {
			return true
		}
	}
	return false
}

// Head returns the first size bytes of the text. If there are fewer, it also returns the reason, which is io.EOF
// at a clean end. A caller may ignore the error, because it comes back when the whole text is read.
func (in *Input) Head(size int) ([]byte, error) {
	if err := in.open(); err != nil {
		return nil, err
	}
	if len(in.head) < size && in.headErr == nil {
		in.head, in.headErr = AppendFrom(in.head, in.rest, size-len(in.head))
	}
	if len(in.head) >= size {
		return in.head[:size], nil
	}
	return in.head, in.headErr
}

// HasPrefix reports whether the text starts with the prefix.
func (in *Input) HasPrefix(prefix string) bool {
	head, _ := in.Head(len(prefix))
	return string(head) == prefix
}

// Text returns the whole text, from its start. A caller that needs it more than once calls PlanPasses first.
func (in *Input) Text() (io.Reader, error) {
	text, err := in.takeContent()
	if err != nil {
		return nil, err
	}
	in.validator = &utf8Validator{source: text}
	return in.validator, nil
}

// takeContent returns the head followed by the rest, and leaves the input to be opened again for the next reader.
func (in *Input) takeContent() (io.Reader, error) {
	if err := in.open(); err != nil {
		return nil, err
	}
	rest := in.rest
	in.rest = nil
	in.passes = max(in.passes, 1)
	if in.headErr != nil {
		rest = errorReader{in.headErr}
	}
	return io.MultiReader(bytes.NewReader(in.head), rest), nil
}

// HasInvalidUTF8 reports whether the last reader that Text returned has met bytes that are not valid UTF-8.
func (in *Input) HasInvalidUTF8() bool {
	return in.validator != nil && in.validator.foundInvalid.Load()
}

// PlanPasses says how many times the text will be read, so that progress is counted correctly. It copies a pipe
// to disk, so that the pipe can be read again.
func (in *Input) PlanPasses(ctx context.Context, passes int) error {
	in.passes = int64(passes)
	if !in.isPipe {
		return nil
	}
	return in.copyToDisk(ctx)
}

// PlainFile returns the path of an uncompressed regular file with the input's content, for SQLite and other readers
// that cannot take a stream. That is a temporary copy if the input is compressed or is a pipe.
func (in *Input) PlainFile(ctx context.Context) (string, error) {
	if err := in.open(); err != nil {
		return "", err
	}
	if in.copyPath == "" && !in.isPipe && !in.content.Compressed {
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

// IsPipe reports whether the input can be read only once. It is known after the input has been opened.
func (in *Input) IsPipe() bool { return in.isPipe || in.copiedPipe }

// PipedArchive returns the whole stream of a pipe for which Head has failed with textio.ErrArchive.
// It returns nil for any other input.
func (in *Input) PipedArchive() io.Reader { return in.pipedArchive }

// measureText reads the whole file once more, and returns the size of its text. It returns 0 for a pipe.
func (in *Input) measureText(ctx context.Context) int64 {
	if in.isPipe {
		return 0
	}
	again := &Input{Path: in.Path, Encoding: in.Encoding}
	defer again.Close()
	again.CancelWith(ctx)
	text, err := again.takeContent()
	if err != nil {
		return 0
	}
	size, _ := io.Copy(io.Discard, text) // Importing the file reports any failure.
	return size
}

// copyToDisk writes the text to a temporary file, from which it is read afterwards. A failure to read the text is
// kept in copyErr, so that a reader of the copy meets it at the same place.
func (in *Input) copyToDisk(ctx context.Context) error {
	if in.copyPath != "" {
		return nil
	}
	text, err := in.takeContent()
	if err != nil {
		return err
	}
	in.copyDir, err = scratch.Temp("input")
	if err != nil {
		return textio.TempDirError(err)
	}
	file, err := os.Create(filepath.Join(in.copyDir.Path, "input"))
	if err != nil {
		return textio.TempDirError(err)
	}
	defer file.Close()
	in.copyPath = file.Name()
	in.copiedPipe = in.isPipe

	const blockBytes = 1 << 20
	var block []byte
	var copiedBytes int64
	for in.copyErr == nil && ctx.Err() == nil {
		block, in.copyErr = AppendFrom(block[:0], text, blockBytes)
		copiedBytes += int64(len(block))
		if err := textio.CheckDiskUse(in.fileBytes.total, copiedBytes); err != nil {
			return err
		}
		if _, err := file.Write(block); err != nil {
			return textio.TempDirError(err)
		}
	}
	return ctx.Err()
}

// Release closes the file and frees its buffers, since a directory may hold thousands of files. The next read opens
// it again. It does nothing for a pipe that has no copy on disk.
func (in *Input) Release() {
	if in.isPipe && in.copyPath == "" {
		return
	}
	if in.file != nil {
		_ = in.file.Close() // It was only read.
	}
	// The content is left to the garbage collector, because a parser that was cancelled may still be reading it.
	in.file, in.fileBytes, in.content = nil, nil, nil
	in.head, in.headErr, in.rest = nil, nil, nil
}

// CancelWith makes reading stop when the context ends, even if it is blocked on a pipe that has stalled.
func (in *Input) CancelWith(ctx context.Context) {
	in.ctx = ctx
	if pipe := in.file; in.isPipe {
		context.AfterFunc(ctx, func() { _ = pipe.Close() })
	}
}

// Close closes the file, and removes any temporary copy.
func (in *Input) Close() {
	in.isPipe = false
	in.Release()
	if in.copyDir != nil {
		_ = in.copyDir.Remove() // A later run removes whatever stays.
		in.copyDir, in.copyPath, in.copyErr = nil, "", nil
	}
}
