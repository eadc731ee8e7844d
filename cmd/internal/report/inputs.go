package report

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/cmd/internal/outfile"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
)

// analysisGCPercent makes the garbage collector run more often than by default. The analyzers' memory has
// few pointers, so that costs little time and lowers the peak.
const analysisGCPercent = 40

// Opener reads traces, other profilers' files, and directories or archives of them.
type Opener struct {
	Out *console.Console
	// Collectives match the names of more kernels to count as collectives. A trace is then read through a copy.
	Collectives []*regexp.Regexp
	// Encoding names the encoding of text files that have no byte order mark. It is UTF-8 if empty.
	Encoding string
}

// importOptions returns the importer's options, with its notes and progress going to the console.
func (o Opener) importOptions() importer.Options {
	return importer.Options{
		Collectives: o.Collectives,
		Encoding:    o.Encoding,
		Note:        func(text string) { o.Out.Printf("%s", text) },
		Progress:    func(done, total int64) { o.Out.Progress("Reading: %d of %d MB", done/1e6, max(done, total)/1e6) },
	}
}

// WithTrace opens the inputs as one trace, calls use with it, and closes it. Print results only after it returns:
// a broken pipe would end the process and leave the temporary trace behind.
func (o Opener) WithTrace(ctx context.Context, paths []string, use func(*trace.Reader) error) error {
	defer o.Out.EndProgress()
	reader, err := importer.Open(ctx, paths, o.importOptions())
	if err != nil {
		return suggestDiagnose(err, paths)
	}
	defer reader.Close()
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(analysisGCPercent)
	}
	return use(reader)
}

// Import converts the inputs to a new trace at output.
func (o Opener) Import(ctx context.Context, inputs []string, output string, replace bool) error {
	defer o.Out.EndProgress()
	if err := outfile.CheckInputsAreSafe(output, inputs); err != nil {
		return err
	}
	err := importer.Create(ctx, inputs, output, trace.WriteOptions{Replace: replace}, o.importOptions())
	if err != nil {
		return suggestDiagnose(err, inputs)
	}
	return nil
}

// suggestDiagnose adds a hint to an import's error if the file that it names looks like a log.
func suggestDiagnose(err error, paths []string) error {
	for _, path := range paths {
		_, statErr := os.Stat(path)
		if statErr == nil && diagnose.NamedLikeALog(path) && strings.HasPrefix(err.Error(), path+":") {
			return fmt.Errorf("%w. For a log, run: kernelight diagnose %s", err, console.QuotePath(path))
		}
	}
	return err
}
