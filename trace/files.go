package trace

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// AddFile stores a file, such as a log, beside the events. Its name has forward slashes. The manifest lists it, so
// it goes when the trace is replaced or removed.
func (w *Writer) AddFile(name string, content []byte, mode fs.FileMode) error {
	if err := checkFileName(name); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.files, name) {
		w.files = append(w.files, name)
	}
	return w.cannotWrite(writeFile(w.workspace.folder, name, content, mode))
}

// AddFile is Writer.AddFile for a trace that the caller has just closed.
func AddFile(folder, name string, content []byte, mode fs.FileMode) error {
	if err := checkFileName(name); err != nil {
		return err
	}
	m, err := readManifest(folder)
	if err != nil {
		return err
	}
	if !slices.Contains(m.Files, name) {
		m.Files = append(m.Files, name)
	}
	err = m.write(folder, true)
	if err == nil {
		err = writeFile(folder, name, content, mode)
	}
	if err != nil {
		return fmt.Errorf("%w %s: %w", ErrWrite, filepath.Join(folder, name), causeOf(err))
	}
	return nil
}

func checkFileName(name string) error {
	if !fs.ValidPath(name) || name == manifestFile || isSegmentName(name) {
		return fmt.Errorf("a file in a trace cannot be named %q", name)
	}
	return nil
}

func writeFile(folder, name string, content []byte, mode fs.FileMode) error {
	path := filepath.Join(folder, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	err := os.WriteFile(path, content, mode)
	if err != nil {
		_ = os.Remove(path) // A part of the file would be read as the whole.
	}
	return err
}
