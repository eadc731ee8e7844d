package report

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/cmd/internal/outfile"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

// Opener reads traces, other profilers' files, and folders of them.
type Opener struct {
	Out *console.Console
	// Collectives match more kernels to count as collectives. A trace is then read through a copy.
	Collectives []*regexp.Regexp
}

func (o Opener) options() importer.Options {
	return importer.Options{
		Collectives: o.Collectives,
		Note:        func(text string) { o.Out.Say("%s", text) },
		Progress:    func(done, total int64) { o.Out.Progress("Reading: %d of %d MB", done/1e6, max(done, total)/1e6) },
	}
}

// With closes the inputs before anything is printed, since a broken pipe
// would end the process and strand their temporary trace.
func (o Opener) With(ctx context.Context, paths []string, use func(*trace.Reader) error) error {
	defer o.Out.EndProgress()
	reader, err := importer.Open(ctx, paths, o.options())
	if err != nil {
		return pointToDiagnose(err, paths)
	}
	defer reader.Close()
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40) // the analyzers' memory has few pointers, so collecting it often costs little
	}
	return use(reader)
}

// Import writes the inputs to a new trace.
func (o Opener) Import(ctx context.Context, inputs []string, output string, replace bool) error {
	defer o.Out.EndProgress()
	if err := outfile.SparesInputs(output, inputs); err != nil {
		return err
	}
	if err := importer.Create(ctx, inputs, output, trace.WriteOptions{Replace: replace}, o.options()); err != nil {
		return pointToDiagnose(err, inputs)
	}
	return nil
}

func pointToDiagnose(err error, paths []string) error {
	i := slices.IndexFunc(paths, func(path string) bool {
		_, statErr := os.Stat(path)
		return statErr == nil && diagnose.NamedLikeALog(path) && strings.HasPrefix(err.Error(), path+":")
	})
	if i < 0 {
		return err
	}
	return fmt.Errorf("%w. For a log, run: kernelight diagnose %s", err, console.QuotePath(paths[i]))
}
