package view

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/export"
	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

const traceExtension = ".trace"

// saveSelection writes the selected events to a new file, in the format that its extension names.
// It never replaces a file.
func saveSelection(
	ctx context.Context, reader *trace.Reader, only analyze.Selection, path string,
	options export.Options, out *console.Console,
) error {
	// The path was typed in the browser, so no shell has expanded it.
	if rest, isInHome := strings.CutPrefix(path, "~/"); isInHome {
		home, err := os.UserHomeDir()
		if err != nil {
			return err
		}
		path = filepath.Join(home, rest)
	}
	if strings.EqualFold(filepath.Ext(path), traceExtension) {
		return copyTrace(ctx, reader, only, path)
	}
	options.Output = path
	return export.FromReader(ctx, reader, only, options, out)
}

// copyTrace writes the selected events as a new trace, with the workers and the warnings of the original.
func copyTrace(ctx context.Context, reader *trace.Reader, only analyze.Selection, path string) error {
	workers := reader.Workers()
	if only.From.Known() {
		outline, err := inspect.BuildOutline(ctx, reader)
		if err != nil {
			return err
		}
		for i, worker := range workers {
			workers[i].CutSteps = outline.CutSteps(worker, only)
		}
		reader, err = outline.Select(ctx, only)
		if err != nil {
			return err
		}
	}
	writer, err := trace.Create(path, trace.WriteOptions{})
	if err != nil {
		return err
	}
	defer writer.Abort()
	for _, worker := range workers {
		worker.Arguments = redact.Arguments(worker.Arguments) // Older traces kept more of a command line.
		writer.SetWorker(worker)
	}
	if err := reader.Scan(ctx, trace.Query{Columns: trace.AllColumns}, writer.Write); err != nil {
		return err
	}
	for _, warning := range reader.Warnings() {
		writer.Warn(warning)
	}
	return writer.Close()
}
