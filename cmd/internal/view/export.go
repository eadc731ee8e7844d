package view

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/export"
	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

var extensions = append([]string{".trace"}, export.Extensions()...)

// save never replaces a file.
func save(
	ctx context.Context, reader *trace.Reader, only analyze.Selection, path string,
	options export.Options, out *console.Console,
) error {
	if rest, atHome := strings.CutPrefix(path, "~/"); atHome { // no shell has seen it
		home, err := os.UserHomeDir()
		if err != nil {
			return err
		}
		path = filepath.Join(home, rest)
	}
	if strings.EqualFold(filepath.Ext(path), ".trace") {
		return copyTrace(ctx, reader, only, path)
	}
	options.Output = path
	return export.Reader(ctx, reader, only, options, out)
}

func copyTrace(ctx context.Context, part *trace.Reader, only analyze.Selection, path string) error {
	workers := part.Workers()
	if only.From.Known() {
		outline, err := analyze.BuildOutline(ctx, part)
		if err != nil {
			return err
		}
		for i, worker := range workers {
			workers[i].CutSteps = outline.CutSteps(worker, only)
		}
		part, err = outline.Select(ctx, only)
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
	if err := part.Scan(ctx, trace.Query{Columns: trace.AllColumns}, writer.Write); err != nil {
		return err
	}
	for _, warning := range part.Warnings() {
		writer.Warn(warning)
	}
	return writer.Close()
}
