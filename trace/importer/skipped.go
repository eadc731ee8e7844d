package importer

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// These say why something in a folder was not opened.
var (
	errTraceInFolder = errors.New("a Kernelight trace is read only when it is named")
	errNotRegular    = fmt.Errorf("%w: it is not a regular file", intake.ErrUnknownFormat)
	errHidden        = fmt.Errorf("%w: it is hidden, as a copy in progress is", intake.ErrUnknownFormat)
)

var (
	// wrapping is what packing or a download adds to a name.
	wrapping = regexp.MustCompile(`(?i)(\.(gz|zstd?|xz|bz2|lz4|br|zip|7z|tmp|part|partial|crdownload|bak|old))+$`)
	// extension includes what profilers put before .json, so that a file and its other forms have one stem.
	extension = regexp.MustCompile(`(?i)(\.pt)?(\.trace|\.xplane)?\.[a-z-]+$`)
	copyMark  = regexp.MustCompile(`(?i)( ?\(\d+\)|[ -]+copy( \d+)?)`)
	// documentName is that of a file which no profiler writes its events to.
	documentName = regexp.MustCompile(`(?i)(\.(txt|md|rst|log|out|err|ya?ml|toml|ini|cfg|py|sh|ipynb|html?|svg|png|` +
		`jpe?g|pdf|docx?|lock|pid|done)([.-][\d-]+)?|^(readme|license|notes?|lost\+found))$`)
	profileName = regexp.MustCompile(`(?i)(\.trace\.json|trace_view\.json|_results\.(json|db)|` +
		`kernel_(trace|details)\.csv|op_summary.*\.csv|` +
		`\.(nsys-rep|qdrep|qdstrm|ncu-rep|sqlite|rpd|pftrace|xplane\.pb))$|^ascend_.*profiler.*\.db$`)
	rankName = regexp.MustCompile(`(?i)(rank|worker|-TP)[_-]?\d+.*\.(json|csv|db)$`)
	// processFile is what follows the prefix that all of one rocprofv3 process's files share.
	processFile = regexp.MustCompile(`_(results|kernel_trace)$`)
)

func unwrapped(path string) string { return wrapping.ReplaceAllString(filepath.Base(path), "") }

// stemOf returns the path that the forms and copies of one file share.
func stemOf(path string) string {
	name := extension.ReplaceAllString(unwrapped(copyMark.ReplaceAllString(filepath.Base(path), "")), "")
	return filepath.Join(filepath.Dir(path), processFile.ReplaceAllString(name, ""))
}

// patternOf returns the name that the files of all ranks share.
func patternOf(path string) string { return digits.ReplaceAllString(unwrapped(path), "0") }

// isUnknown reports whether a file could be opened, and was of no known format.
func isUnknown(err error) bool {
	return errors.Is(err, intake.ErrUnknownFormat) || errors.Is(err, intake.ErrEmpty)
}

// readFiles describes the files that were read, by which the others are judged.
type readFiles struct {
	stems, patterns map[string]bool
	// endings holds each one's path, and each ending of it that begins at a folder or at its name.
	endings map[string]bool
}

func (r readFiles) addEndings(file string) {
	parts := strings.Split(filepath.ToSlash(filepath.Join(filepath.Dir(file), unwrapped(file))), "/")
	for i := range parts {
		r.endings[strings.Join(parts[i:], "/")] = true
	}
}

// mayBeProfile reports whether a file that was not read may hold a worker that the trace lacks.
func (r readFiles) mayBeProfile(ctx context.Context, in *input) bool {
	name := unwrapped(in.Path)
	switch {
	case in.standsForFolder, in.folder == "":
		return true
	case errors.Is(in.Err, errTraceInFolder), r.stems[stemOf(in.Path)] && !in.isFolder:
		return false
	case errors.Is(in.Err, errHidden):
		return !r.endings[filepath.ToSlash(filepath.Join(filepath.Dir(in.Path), hiddenCopyOf(in.Path)))]
	case r.patterns[patternOf(in.Path)] && (!documentName.MatchString(name) || !isUnknown(in.Err)):
		return true
	case documentName.MatchString(name):
		return false
	case errors.Is(in.Err, errPacked):
		return r.mayHoldProfile(ctx, in.Path)
	case !isUnknown(in.Err):
		return true
	case errors.Is(in.Err, intake.ErrEmpty), errors.Is(in.Err, intake.ErrNotJSON):
		return profileName.MatchString(name) || strings.EqualFold(filepath.Ext(name), ".json")
	}
	// A benchmark's results are often named like rocprofv3's.
	return profileName.MatchString(name) && !strings.HasSuffix(name, "_results.json")
}

// hiddenCopyOf returns the name of the profile that a hidden file is on its way to become, or "".
// While rsync copies NAME, it calls it .NAME.XXXXXX.
func hiddenCopyOf(path string) string {
	name := strings.TrimPrefix(filepath.Base(path), ".")
	for _, name := range []string{unwrapped(name), unwrapped(strings.TrimSuffix(name, filepath.Ext(name)))} {
		if !strings.HasPrefix(name, "_") && (profileName.MatchString(name) || rankName.MatchString(name)) {
			return name
		}
	}
	return ""
}

// isDocument reports whether a file is plainly text or settings, of which a report need say nothing.
func isDocument(in *input) bool {
	name := unwrapped(in.Path)
	return documentName.MatchString(name) || errors.Is(in.Err, errOtherJSON) && !rankName.MatchString(name)
}

// warnOfSkipped stores a warning for each file that may be a rank's, and one finding for the others but documents.
func (j *job) warnOfSkipped(ctx context.Context, w *trace.Writer) {
	read := readFiles{map[string]bool{}, map[string]bool{}, map[string]bool{}}
	for _, in := range j.inputs {
		if in.Err == nil {
			read.addEndings(in.Path)
		}
		if in.isRead() {
			read.stems[stemOf(in.Path)], read.patterns[patternOf(in.Path)] = true, true
		}
	}
	var harmless, documents []string
	for _, in := range j.inputs {
		switch {
		case in.Err == nil || ctx.Err() != nil:
		case read.mayBeProfile(ctx, in):
			w.Warn(trace.Warning{
				ID: "unreadable-input", Message: in.failure().Error() + "; it is left out",
				Advice: "If it is a rank's profile, the totals lack that rank and another may be blamed for it. " +
					"Mend it and import again, or move it out of the folder.",
			})
		case errors.Is(in.Err, errTraceInFolder):
			harmless = append(harmless, in.Path+" (a Kernelight trace)")
		case isDocument(in):
			documents = append(documents, in.Path)
		default:
			harmless = append(harmless, in.Path)
		}
	}
	if len(documents) > 0 {
		j.Note(fmt.Sprintf("skipped %d file(s) that are no profile: %s", len(documents), someOf(documents, ", ")))
	}
	if len(harmless) > 0 {
		w.Warn(trace.Warning{
			ID:      trace.SkippedInput,
			Message: fmt.Sprintf("skipped %d file(s) that add no worker: %s", len(harmless), someOf(harmless, ", ")),
			Advice:  "To read one of them, or to see why it cannot be read, name it as an input.",
		})
	}
}
