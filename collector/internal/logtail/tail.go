// Package logtail follows log files as they grow, through rotation and truncation, in bounded memory.
package logtail

import (
	"bytes"
	"fmt"
	"os"
	"slices"
)

const (
	// maxFiles bounds the file descriptors that a Tail holds open.
	maxFiles = 256
	// maxBytesPerPoll is the most that one Poll reads from a file. If more has been added, it reads only the end.
	maxBytesPerPoll = 1 << 20
)

// Tail follows a set of files. The zero value follows none.
type Tail struct{ files []*followedFile }

// followedFile is an open log, with the position up to which it has been read.
type followedFile struct {
	name   string
	file   *os.File
	info   os.FileInfo
	offset int64
	// inPartialLine is set from a skip until the next line end. That text is dropped, because a line that holds
	// a prompt cannot be masked without its beginning.
	inPartialLine bool
	// replaced is set once another file has taken its name. It is read once more, for its last lines.
	replaced bool
}

// Follow adds the file at path under the given name, unless it is not a regular file or is followed already.
// A file that takes the name of another replaces it. At maxFiles, it fails if fromStart is set, and otherwise
// drops the file that was added first.
func (t *Tail) Follow(name, path string, fromStart bool) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	for _, f := range t.files {
		if !os.SameFile(f.info, info) {
			continue
		}
		if f.replaced { // It was only renamed, so its text must not be read again.
			f.name = name
			f.replaced = false
		}
		return nil
	}
	if len(t.files) == maxFiles && fromStart { // A file that was dropped for it would be found and read again.
		return fmt.Errorf("%s: at most %d logs can be followed", name, maxFiles)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	added := &followedFile{name: name, file: file, info: info}
	if !fromStart {
		added.offset = info.Size()
	}
	for _, f := range t.files {
		f.replaced = f.replaced || f.name == name
	}
	if len(t.files) == maxFiles {
		_ = t.files[0].file.Close() // It was only read.
		t.files = t.files[1:]
	}
	t.files = append(t.files, added)
	return nil
}

// Poll calls onText with what has been added to each file since the last call, and closes the replaced files.
func (t *Tail) Poll(onText func(name string, text []byte)) {
	for _, f := range t.files {
		if text := f.readNewText(); len(text) > 0 {
			onText(f.name, text)
		}
		if f.replaced {
			_ = f.file.Close()
		}
	}
	t.files = slices.DeleteFunc(t.files, func(f *followedFile) bool { return f.replaced })
}

// readNewText returns what has been added since the last call, up to maxBytesPerPoll.
func (f *followedFile) readNewText() []byte {
	info, err := f.file.Stat()
	if err != nil {
		return nil
	}
	if info.Size() < f.offset { // The file was truncated.
		f.offset = 0
	}
	if info.Size()-f.offset > maxBytesPerPoll {
		f.offset = info.Size() - maxBytesPerPoll
		f.inPartialLine = true
	}
	text := make([]byte, info.Size()-f.offset)
	n, _ := f.file.ReadAt(text, f.offset) // The next call tries the rest again.
	f.offset += int64(n)
	text = text[:n]
	if !f.inPartialLine {
		return text
	}
	lineEnd := bytes.IndexByte(text, '\n')
	if lineEnd < 0 {
		return nil
	}
	f.inPartialLine = false
	return text[lineEnd:]
}

// Close closes the files, after which the Tail follows none.
func (t *Tail) Close() {
	for _, f := range t.files {
		_ = f.file.Close()
	}
	t.files = nil
}
