package collector

import (
	"bytes"
	"fmt"
	"os"
	"slices"
)

const (
	mostTailed = 256
	// tailStride is the most that one Poll takes of a file. Of a flood it takes the end.
	tailStride = 1 << 20
)

// Tail follows files as they grow. The zero value follows none.
type Tail struct{ files []*tailed }

type tailed struct {
	name   string
	file   *os.File
	info   os.FileInfo
	offset int64
	// midLine is set from a skip until the next line end. Without its beginning, a line with a prompt cannot be masked.
	midLine bool
	// replaced is set once another file has its name. It may yet have a few last lines.
	replaced bool
}

// Follow adds a regular file, unless it is followed already. One that takes another's name replaces it.
func (t *Tail) Follow(name, path string, fromStart bool) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	if i := slices.IndexFunc(t.files, func(f *tailed) bool { return os.SameFile(f.info, info) }); i >= 0 {
		if t.files[i].replaced { // it was renamed, and is no news
			t.files[i].name, t.files[i].replaced = name, false
		}
		return nil
	}
	if len(t.files) == mostTailed && fromStart { // one that made room for it would be found again, and read again
		return fmt.Errorf("%s: at most %d logs can be followed", name, mostTailed)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	added := &tailed{name: name, file: file, info: info}
	if !fromStart {
		added.offset = info.Size()
	}
	for _, f := range t.files {
		f.replaced = f.replaced || f.name == name
	}
	if len(t.files) == mostTailed {
		_ = t.files[0].file.Close() // it was only read
		t.files = t.files[1:]
	}
	t.files = append(t.files, added)
	return nil
}

// Poll passes on what has been added to each file.
func (t *Tail) Poll(take func(name string, text []byte)) {
	t.files = slices.DeleteFunc(t.files, func(f *tailed) bool {
		if text := f.read(); len(text) > 0 {
			take(f.name, text)
		}
		if f.replaced {
			_ = f.file.Close()
		}
		return f.replaced
	})
}

func (f *tailed) read() []byte {
	info, err := f.file.Stat()
	if err != nil {
		return nil
	}
	if info.Size() < f.offset { // it was emptied
		f.offset = 0
	}
	skips := info.Size()-f.offset > tailStride
	f.offset = max(f.offset, info.Size()-tailStride)
	text := make([]byte, info.Size()-f.offset)
	n, _ := f.file.ReadAt(text, f.offset) // the rest is tried again
	f.offset += int64(n)
	text = text[:n]
	f.midLine = f.midLine || skips
	if f.midLine {
		end := bytes.IndexByte(text, '\n')
		if end < 0 {
			return nil
		}
		text, f.midLine = text[end:], false
	}
	return text
}

// Close lets go of the files.
func (t *Tail) Close() {
	for _, f := range t.files {
		_ = f.file.Close()
	}
	t.files = nil
}
