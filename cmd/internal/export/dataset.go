package export

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/outfile"
	"github.com/kernelight/kernelight/trace/exporter"
)

// checkDatasetDirectory returns an error if a Parquet data set cannot be written to a directory.
// The directory may exist already, since many traces share one.
func checkDatasetDirectory(directory string, inputs []string) error {
	info, err := os.Stat(directory)
	isSameFile := func(input string) bool {
		other, err := os.Stat(input)
		return err == nil && os.SameFile(info, other)
	}
	switch {
	case err != nil:
		return outfile.Check(filepath.Clean(directory), false)
	case !info.IsDir():
		return fmt.Errorf("cannot write %s: parquet needs a directory, and it is a file", directory)
	case slices.ContainsFunc(inputs, isSameFile):
		return fmt.Errorf("the output %s is also an input", directory)
	}
	return nil
}

// writeParquet writes the trace's partition of the data set. If that fails, it removes the directories that it made.
func (e *traceExport) writeParquet(ctx context.Context) error {
	source, err := e.selectedSource(ctx)
	if err != nil {
		return err
	}
	partition := filepath.Join(e.Output, filepath.FromSlash(exporter.Partition(source)))
	path := filepath.Join(partition, "events.parquet")
	created, err := createDirectories(e.Output, filepath.Dir(partition), partition)
	if err == nil {
		err = outfile.Check(path, e.Force)
	}
	if err == nil {
		err = outfile.Write(path, e.Force, func(w io.Writer) error { return exporter.Parquet(ctx, w, source) })
	}
	switch {
	case err == nil:
		e.out.Printf("The table is in %s.", console.QuotePath(path))
		return nil
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%w (another trace of that day needs another --name)", err)
	}
	for _, directory := range slices.Backward(created) {
		_ = os.Remove(directory) // It fails, rightly, if another export has begun to use the directory.
	}
	return err
}

// createDirectories creates, in order, those of the directories that do not exist. It returns the ones that it created.
func createDirectories(directories ...string) (created []string, err error) {
	for _, directory := range directories {
		err := os.Mkdir(directory, 0o777)
		if err == nil {
			created = append(created, directory)
		} else if !errors.Is(err, fs.ErrExist) {
			return created, err
		}
	}
	return created, nil
}
