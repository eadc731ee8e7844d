package trace

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// AddFile stores a file, such as a log, in the trace's directory. Its name uses forward slashes. The manifest lists
// the file, so it is deleted when the trace is replaced or removed.
func (w *Writer) AddFile(name string, content []byte, mode fs.FileMode) error {
	if err := checkFileName(name); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.files, name) {
		w.files = append(w.files, name)
	}
	return w.wrapWriteError(writeFile(w.store.dir, name, content, mode))
}

// AddFile stores a file, such as a log, in a trace that is already closed, and lists it in the manifest.
func AddFile(dir, name string, content []byte, mode fs.FileMode) error {
	if err := checkFileName(name); err != nil {
		return err
	}
	m, err := readManifest(dir)
	if err != nil {
		return err
	}
	if !slices.Contains(m.Files, name) {
		m.Files = append(m.Files, name)
	}
	err = m.write(dir, true)
	if err == nil {
		err = writeFile(dir, name, content, mode)
	}
	if err != nil {
		return fmt.Errorf("%w %s: %w", ErrWrite, filepath.Join(dir, name), withoutPath(err))
	}
	return nil
}

// checkFileName refuses a name that would leave the trace's directory, or overwrite its manifest or a segment.
func checkFileName(name string) error {
	if !fs.ValidPath(name) || name == manifestFile || isSegmentName(name) {
		return fmt.Errorf("a file in a trace cannot be named %q", name)
	}
	return nil
}

// writeFile writes dir/name, creating any directories that it needs. It leaves no file behind if it fails.
func writeFile(dir, name string, content []byte, mode fs.FileMode) error {
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	err := os.WriteFile(path, content, mode)
	if err != nil {
		_ = os.Remove(path) // A part of the file would be read as the whole.
	}
	return err
}
