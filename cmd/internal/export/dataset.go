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

// checkDataset accepts a folder that is there, since many traces share one.
func checkDataset(folder string, inputs []string) error {
	info, err := os.Stat(folder)
	switch {
	case err != nil:
		return outfile.Check(filepath.Clean(folder), false)
	case !info.IsDir():
		return fmt.Errorf("cannot write %s: parquet needs a folder, and it is a file", folder)
	case slices.ContainsFunc(inputs, func(input string) bool {
		other, err := os.Stat(input)
		return err == nil && os.SameFile(info, other)
	}):
		return fmt.Errorf("the output %s is also an input", folder)
	}
	return nil
}

func (j *job) writeParquet(ctx context.Context) error {
	source, err := j.source(ctx)
	if err != nil {
		return err
	}
	partition := filepath.Join(j.Output, filepath.FromSlash(exporter.Partition(source)))
	path := filepath.Join(partition, "events.parquet")
	var made []string
	for _, folder := range []string{j.Output, filepath.Dir(partition), partition} {
		if err == nil {
			err = os.Mkdir(folder, 0o777)
			if err == nil {
				made = append(made, folder)
			} else if errors.Is(err, fs.ErrExist) {
				err = nil
			}
		}
	}
	if err == nil {
		err = outfile.Check(path, j.Force)
	}
	if err == nil {
		err = outfile.Write(path, j.Force, func(w io.Writer) error { return exporter.Parquet(ctx, w, source) })
	}
	switch {
	case err == nil:
		j.out.Say("The table is in %s.", console.QuotePath(path))
		return nil
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%w (another trace of that day needs another --name)", err)
	}
	for _, folder := range slices.Backward(made) {
		_ = os.Remove(folder) // another export may have begun to use it
	}
	return err
}
