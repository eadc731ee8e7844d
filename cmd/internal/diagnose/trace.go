package diagnose

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
)

// savedLogsDirectory is where watch and demo save logs inside a trace.
const savedLogsDirectory = "logs"

// ArchivedTraceHas reports whether a path is a zip or tar archive of one trace, and that trace holds a file or
// a directory of the given name.
func ArchivedTraceHas(archive, name string) bool {
	if !textio.IsArchive(archive) {
		return false
	}
	// The importer reports a damaged archive. A signal ends the command without waiting for this.
	members, _ := textio.ListArchive(context.Background(), archive)
	manifest := slices.IndexFunc(members, func(member string) bool { return path.Base(member) == "manifest.json" })
	if manifest < 0 {
		return false
	}
	root, _ := path.Split(members[manifest])
	isOutside := func(member string) bool { return !strings.HasPrefix(member, root) }
	isWanted := func(member string) bool { return strings.HasPrefix(member+"/", root+name+"/") }
	return !slices.ContainsFunc(members, isOutside) && slices.ContainsFunc(members, isWanted)
}

// WithTraceLogs returns the options with the logs that are saved inside a trace, if the user named no logs and the
// trace is the only input. Unless the user named rules, nobody asked for those logs, so they are optional: a failure to
// read them is only a warning.
func (o Options) WithTraceLogs(inputs []string) (resolved Options, optional bool, err error) {
	if len(o.Paths) > 0 {
		return o, false, nil
	}
	if len(inputs) == 1 {
		o.Encoding = "" // Kernelight saves logs in UTF-8.
		directory := filepath.Join(inputs[0], savedLogsDirectory)
		if entries, _ := os.ReadDir(directory); len(entries) > 0 && trace.IsTrace(inputs[0]) {
			o.Paths = []string{directory}
		} else if ArchivedTraceHas(inputs[0], savedLogsDirectory) {
			o.Paths = []string{inputs[0]}
			o.isArchivedTrace = true
		}
	}
	if len(o.Rules) > 0 && o.Paths == nil {
		return o, false, errors.New("--rules goes with --logs, or with a trace that holds logs")
	}
	return o, len(o.Rules) == 0, nil
}

// DiagnoseFunc returns a function that diagnoses these logs on a trace's timeline, or nil if there are no logs.
func (o Options) DiagnoseFunc(out *console.Console) func(context.Context, *trace.Reader) (*analyze.Diagnosis, error) {
	if len(o.Paths) == 0 {
		return nil
	}
	return func(ctx context.Context, reader *trace.Reader) (*analyze.Diagnosis, error) {
		diagnoser, err := Read(ctx, o, out)
		if err != nil {
			return nil, err
		}
		return diagnoser.DiagnoseDuring(ctx, reader)
	}
}

// OfTrace diagnoses, on a trace's timeline, the logs that the user named, or else those saved in the trace.
// The result is nil if there are no logs, or if they are optional and either healthy or unreadable.
func OfTrace(
	ctx context.Context, options Options, inputs []string, reader *trace.Reader, out *console.Console,
) (*analyze.Diagnosis, error) {
	options, optional, err := options.WithTraceLogs(inputs)
	if err != nil || len(options.Paths) == 0 {
		return nil, err
	}
	diagnose := options.DiagnoseFunc(out)
	diagnosis, err := diagnose(ctx, reader)
	if !optional {
		return diagnosis, err
	}
	if err != nil && ctx.Err() == nil {
		out.Printf("warning: the trace's logs are left out: %v", err)
	}
	if err != nil || diagnosis.Status == "healthy" {
		return nil, ctx.Err()
	}
	return diagnosis, nil
}
