package diagnose

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/internal/textio"
)

var (
	// logName matches server.log and its rotated forms, such as server.log.1 and server.log-20260302.
	logName = regexp.MustCompile(`(?i)\.(log|out|err|txt)([.-]\d[^/]*)?$`)
	// logExtension matches the extension of a log anywhere in a name, as in server.log.bak.
	logExtension = regexp.MustCompile(`(?i)\.(log|out|err)\b`)
	// archiveName matches the names of archives, including those that textio cannot read.
	archiveName = regexp.MustCompile(`(?i)\.(tar|tgz|tbz2?|txz|tzst|zip|xz|bz2|7z|rar|lz4|journal)(\.gz|\.zst)?$`)
)

// nonLogExtensions are those of files that lie beside logs, and that may quote errors which never happened.
// In a directory, such a file is read only if it begins like a log.
var nonLogExtensions = strings.Fields(`.json .yaml .yml .toml .ini .conf .cfg .md .rst .html .csv .tsv .py .pyc .sh
	.go .c .cc .cpp .h .cu .js .ipynb .svg .arrow .png .jpg .pdf .so .bin .safetensors .pt .pprof .db .sqlite`)

const skippedAsBinary = "a binary file"

// NamedLikeALog reports whether a path has the extension of a log, compressed or not, which no trace has.
func NamedLikeALog(path string) bool { return logName.MatchString(textio.TrimCompressionSuffix(path)) }

// mayHoldLogs reports whether a file's name says that it is a log or an archive.
// If such a file cannot be read, a log may have been missed.
func mayHoldLogs(path string) bool {
	name := filepath.Base(path)
	return name != "a.out" && (NamedLikeALog(name) || logExtension.MatchString(name) || archiveName.MatchString(name))
}

// reasonToSkip says why a file in a directory is not read. It returns "" for a log or an archive of logs, and for
// a file that cannot be examined, since reading that will say what is wrong.
func reasonToSkip(ctx context.Context, path, encoding string) string {
	info, err := os.Stat(path) // Kubernetes' log directories hold links, so follow them.
	switch {
	case errors.Is(err, fs.ErrNotExist) && !mayHoldLogs(path):
		return "a link to nothing"
	case err != nil:
		return ""
	case !info.Mode().IsRegular():
		return "a pipe, socket or device"
	case !mayHoldLogs(path) && textio.IsArchive(path): // Checkpoints and wheels are zip archives too.
		members, _ := textio.ListArchive(ctx, path) // What cannot be listed is not known to hold logs.
		if slices.ContainsFunc(members, logExtension.MatchString) {
			return ""
		}
		return skippedAsBinary
	}
	name := strings.ToLower(textio.TrimCompressionSuffix(path))
	extension := filepath.Ext(name)
	if !slices.Contains(nonLogExtensions, extension) || strings.HasSuffix(name, ".log.json") {
		return ""
	}
	return reasonToSkipByContent(path, encoding, extension == ".json")
}

// reasonToSkipByContent is reasonToSkip for a file whose name says that it is not a log.
func reasonToSkipByContent(path, encoding string, isNamedJSON bool) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	isLog, err := analyze.LooksLikeLog(file, encoding, isNamedJSON)
	switch {
	case isBinaryFileError(err):
		return skippedAsBinary
	case err != nil || isLog:
		return ""
	}
	return "settings, source code or data"
}

// isBinaryFileError reports whether reading a file failed only because it is not text in any form that we read.
func isBinaryFileError(err error) bool {
	return errors.Is(err, analyze.ErrNotALog) || errors.Is(err, textio.ErrUnsupportedPacking)
}
