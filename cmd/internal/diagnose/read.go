// Package diagnose finds the logs that a user has named, here or behind some hops.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/interrupt"
)

// Options says which logs to read, and with which rules.
type Options struct {
	// Paths are files, folders or "-", all on this machine.
	Paths []string
	Rules []string
	Route capture.Route
}

// Read returns a diagnoser that has read every log that it could, and knows which it could not.
// It fails if a log that was named cannot be read at all.
func Read(ctx context.Context, options Options, out *console.Console) (*analyze.Diagnoser, error) {
	defer out.EndProgress()
	r := &reader{ctx: ctx, out: out}
	if err := interrupt.Run(ctx, 0, func() error { return r.readLocal(options) }); err != nil {
		return nil, err
	}
	if !options.Route.IsLocal() {
		failures, err := options.Route.ReadLogs(ctx, out, r.read)
		if err != nil {
			return nil, err
		}
		for _, failure := range failures {
			place, _, _ := strings.Cut(failure.Error(), ": ")
			r.diagnoser.NoteUnread(place, failure)
		}
	}
	if r.size == 0 {
		return nil, cmp.Or(errors.Join(r.failures...), errNoText)
	}
	return r.diagnoser, nil
}

var errNoText = errors.New("there is nothing to diagnose: the logs are empty, or none is text")

// reader feeds a diagnoser, and shows how far it is.
type reader struct {
	ctx       context.Context
	diagnoser *analyze.Diagnoser
	out       *console.Console
	source    io.Reader
	size      int64
	failures  []error // of the logs that were found in folders
}

func (r *reader) Read(into []byte) (int, error) {
	n, err := r.source.Read(into)
	if r.ctx.Err() != nil {
		return n, r.ctx.Err()
	}
	r.size += int64(n)
	if r.size >= 1e6 {
		r.out.Progress("Reading logs: %d MB", r.size/1e6)
	}
	return n, err
}

func (r *reader) read(name string, log io.Reader) error {
	before := r.size
	r.source = log
	err := r.diagnoser.Read(r.ctx, name, r)
	if err != nil {
		r.size = before
	}
	return err
}

func (r *reader) readLocal(options Options) (err error) {
	r.diagnoser, err = analyze.NewDiagnoser(r.ctx, options.Rules...)
	if err != nil {
		return err
	}
	files, err := list(r.ctx, options.Paths)
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := r.readFile(f); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readFile(f file) error {
	if f.skip != "" {
		r.diagnoser.NoteSkipped(f.path, f.skip)
		return nil
	}
	name, err := r.readPath(f.path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	switch {
	case err == nil || r.ctx.Err() != nil:
		return r.ctx.Err()
	case !f.found:
		return fmt.Errorf("%s: %w", name, err)
	case errors.Is(err, analyze.ErrNotALog) && !mayHoldLogs(name):
		r.diagnoser.NoteSkipped(name, binaryFile)
	default:
		r.diagnoser.NoteUnread(name, err)
		r.failures = append(r.failures, fmt.Errorf("%s: %w", name, err))
	}
	return nil
}

func (r *reader) readPath(path string) (name string, err error) {
	if path == "-" {
		return "stdin", r.read("stdin", os.Stdin)
	}
	log, err := os.Open(path)
	if err != nil {
		return path, err
	}
	defer log.Close()
	return path, r.read(path, log)
}

// Incomplete returns an error that names the logs which a diagnosis could not read in full, or nil.
func Incomplete(diagnosis *analyze.Diagnosis) error {
	var failures []error
	for _, log := range diagnosis.Unread {
		failures = append(failures, fmt.Errorf("%s: %s", log.File, strings.TrimPrefix(log.Reason, log.File+": ")))
	}
	return errors.Join(failures...)
}
