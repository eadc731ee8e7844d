// Package diagnose finds and reads the logs that a user has named: files, directories, archives and standard input on
// this machine, and the logs of remote containers and hosts.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/interrupt"
	"github.com/kernelight/kernelight/internal/textio"
)

// Options says which logs to read, and how.
type Options struct {
	// Paths holds files, directories, archives or "-", all on this machine.
	Paths []string
	// Rules holds the paths of the user's rule files.
	Rules []string
	// Encoding names the encoding of the logs that have no byte order mark. Empty means UTF-8.
	Encoding string
	// Route adds the logs of containers, pods or hosts.
	Route capture.Route

	// isArchivedTrace is set if the only path is an archive of a trace, of which only the saved logs are to be read.
	isArchivedTrace bool
}

var errNoText = errors.New("there is nothing to diagnose: the logs are empty, or none is text")

// cleanUpTime is how long an interrupted read gets to remove the logs that it has unpacked, which are not masked.
const cleanUpTime = 200 * time.Millisecond

// Read returns a diagnoser that has read every log that it could, and knows which it could not.
// It fails if a log that the user named cannot be read at all.
func Read(ctx context.Context, options Options, out *console.Console) (*analyze.Diagnoser, error) {
	defer out.EndProgress()
	r := &logReader{ctx: ctx, out: out, lister: newFileLister(ctx, options.Encoding)}
	if err := interrupt.Run(ctx, cleanUpTime, func() error { return r.readLocalLogs(options) }); err != nil {
		return nil, err
	}
	if !options.Route.IsLocal() {
		failures, err := options.Route.ReadLogs(ctx, out, r.readLog)
		if err != nil {
			return nil, err
		}
		for _, failure := range failures {
			target, _, _ := strings.Cut(failure.Error(), ": ")
			r.diagnoser.NoteUnread(target, failure)
		}
	}
	if r.bytesRead == 0 {
		return nil, cmp.Or(errors.Join(r.failures...), errNoText)
	}
	return r.diagnoser, nil
}

// logReader passes logs to a diagnoser, and shows its progress.
type logReader struct {
	ctx       context.Context
	out       *console.Console
	diagnoser *analyze.Diagnoser
	lister    *fileLister
	unpacker  textio.Unpacker
	bytesRead int64
	// unarchivedLogs holds the absolute paths of the logs to read that are in no archive.
	unarchivedLogs []string
	// failures holds the errors of the files that the user did not name.
	failures []error
}

// readLocalLogs creates the diagnoser, and has it read the logs on this machine.
func (r *logReader) readLocalLogs(options Options) (err error) {
	r.diagnoser, err = analyze.NewDiagnoser(r.ctx, options.Rules...)
	if err != nil {
		return err
	}
	r.diagnoser.SetEncoding(options.Encoding)
	defer r.unpacker.Close()
	if options.isArchivedTrace {
		archive, err := r.unpacker.Unpack(r.ctx, options.Paths[0])
		if err != nil {
			return fmt.Errorf("%s: %w", options.Paths[0], err)
		}
		return r.readArchive(archive, savedLogsDirectory, true)
	}
	files, err := r.lister.list(options.Paths)
	if err != nil {
		return err
	}
	for _, f := range files {
		if absolute, err := filepath.Abs(f.path); err == nil && f.skipReason == "" {
			r.unarchivedLogs = append(r.unarchivedLogs, absolute)
		}
	}
	return r.readFiles(files)
}

// readFiles reads some files. It stops only if one that the user named cannot be read, and notes other failures
// in the diagnosis.
func (r *logReader) readFiles(files []file) error {
	for _, f := range files {
		name := r.unpacker.DisplayPath(f.path)
		if f.path == stdinPath {
			name = "stdin"
		}
		if f.skipReason != "" {
			r.diagnoser.NoteSkipped(name, f.skipReason)
			continue
		}
		if r.isCompressedCopy(f) {
			continue
		}
		err := r.readFile(f, name)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		switch {
		case r.ctx.Err() != nil:
			return r.ctx.Err()
		case err == nil:
		case !f.isFromDirectory:
			return fmt.Errorf("%s: %w", name, err)
		case isBinaryFileError(err) && !mayHoldLogs(name):
			r.diagnoser.NoteSkipped(name, skippedAsBinary)
		default:
			r.noteUnread(name, err)
		}
	}
	return nil
}

// noteUnread records that a file which the user did not name could not be read.
func (r *logReader) noteUnread(name string, err error) {
	r.diagnoser.NoteUnread(name, err)
	r.failures = append(r.failures, fmt.Errorf("%s: %w", name, err))
}

// readFile reads one log, or all the logs in one archive.
func (r *logReader) readFile(f file, name string) error {
	source := os.Stdin
	if f.path != stdinPath {
		opened, err := os.Open(f.path)
		if err != nil {
			return err
		}
		defer opened.Close()
		source = opened
	}
	stream, isArchive := textio.PeekArchive(source)
	if !isArchive {
		return r.readLog(name, stream)
	}
	var archive *textio.Archive
	var err error
	if f.path != stdinPath && textio.IsArchive(f.path) {
		archive, err = r.unpacker.Unpack(r.ctx, f.path)
	} else { // A pipe cannot be opened again.
		archive, err = r.unpacker.UnpackStream(r.ctx, name, stream)
	}
	if err != nil {
		return err
	}
	return r.readArchive(archive, ".", !f.isFromDirectory)
}

// readArchive reads the logs under one directory of an unpacked archive.
func (r *logReader) readArchive(archive *textio.Archive, directory string, mustHoldLog bool) error {
	for _, problem := range archive.Problems {
		if unpackErr, ok := errors.AsType[*textio.UnpackError](problem); ok {
			r.noteUnread(unpackErr.Path, unpackErr.Err)
		} else {
			r.noteUnread(r.unpacker.DisplayPath(archive.Dir), problem)
		}
	}
	walk, err := r.lister.walkDirectory(filepath.Join(archive.Dir, directory))
	if err != nil {
		return err
	}
	if mustHoldLog && !walk.hasLog && len(archive.Problems) == 0 {
		return walk.noLogError("archive")
	}
	members := slices.DeleteFunc(walk.files, func(member file) bool { return r.isArchivedCopy(archive, member) })
	return r.readFiles(members)
}

// readLog passes one log to the diagnoser.
func (r *logReader) readLog(name string, log io.Reader) error {
	before := r.bytesRead
	err := r.diagnoser.Read(r.ctx, name, progressReader{r, log})
	if err != nil {
		r.bytesRead = before
	}
	return err
}

// progressReader counts the bytes of a log for a logReader, and fails once that has been cancelled.
type progressReader struct {
	owner  *logReader
	source io.Reader
}

// Read reads from the log, and updates the progress line.
func (p progressReader) Read(into []byte) (int, error) {
	const megabyte = 1e6
	n, err := p.source.Read(into)
	if err := p.owner.ctx.Err(); err != nil {
		return n, err
	}
	p.owner.bytesRead += int64(n)
	if p.owner.bytesRead >= megabyte {
		p.owner.out.Progress("Reading logs: %d MB", p.owner.bytesRead/megabyte)
	}
	return n, err
}

// UnreadError returns an error that names the logs which a diagnosis could not read in full, or nil if there are none.
func UnreadError(diagnosis *analyze.Diagnosis) error {
	var failures []error
	for _, log := range diagnosis.Unread {
		failures = append(failures, fmt.Errorf("%s: %s", log.File, strings.TrimPrefix(log.Reason, log.File+": ")))
	}
	return errors.Join(failures...)
}
