package importer

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// This file decides how much to say about a file in a directory that was not read. If it may be a rank's profile,
// that is a warning, because a missing rank can make another look like the straggler. Only its name is left to go by.

// These say why something in a directory was not opened.
var (
	errTraceInDir = errors.New("a Kernelight trace is read only when it is named")
	errNotRegular = fmt.Errorf("%w: it is not a regular file", importkit.ErrUnknownFormat)
	errHidden     = fmt.Errorf("%w: it is hidden, as a copy in progress is", importkit.ErrUnknownFormat)
)

var (
	// addedSuffixes matches what packing, downloading or backing up adds to a name.
	addedSuffixes = regexp.MustCompile(
		`(?i)(\.(gz|zstd?|xz|bz2|lz4|br|zip|7z|tmp|part|partial|crdownload|bak|old))+$`)
	// fullExtension matches an extension together with what profilers put before it, as in .pt.trace.json.
	fullExtension = regexp.MustCompile(`(?i)(\.pt)?(\.trace|\.xplane)?\.[a-z-]+$`)
	// copyMarker matches what a file manager adds to the name of a copy.
	copyMarker = regexp.MustCompile(`(?i)( ?\(\d+\)|[ -]+copy( \d+)?)`)
	// rocprofSuffix matches what follows the prefix that the files of one rocprofv3 process share.
	rocprofSuffix = regexp.MustCompile(`_(results|kernel_trace)$`)

	// documentName matches the name of a file that no profiler writes its events to.
	documentName = regexp.MustCompile(`(?i)(\.(txt|md|rst|log|out|err|ya?ml|toml|ini|cfg|py|sh|ipynb|html?|svg|png|` +
		`jpe?g|pdf|docx?|lock|pid|done)([.-][\d-]+)?|^(readme|license|notes?|lost\+found))$`)
	// profilerFileName matches the names that profilers give to their files.
	profilerFileName = regexp.MustCompile(`(?i)(\.trace\.json|trace_view\.json|_results\.(json|db)|` +
		`kernel_(trace|details)\.csv|op_summary.*\.csv|` +
		`\.(nsys-rep|qdrep|qdstrm|ncu-rep|sqlite|rpd|pftrace|xplane\.pb))$|^ascend_.*profiler.*\.db$`)
	// rankFileName matches the name of a data file that has a rank in it.
	rankFileName = regexp.MustCompile(`(?i)(rank|worker|-TP)[_-]?\d+.*\.(json|csv|db)$`)
)

func isNamedLikeProfile(name string) bool {
	return profilerFileName.MatchString(name) || rankFileName.MatchString(name)
}

// plainName returns a file's base name without any addedSuffixes.
func plainName(path string) string { return addedSuffixes.ReplaceAllString(filepath.Base(path), "") }

// stemOf returns the path that a file shares with its copies and with its other formats.
func stemOf(path string) string {
	name := copyMarker.ReplaceAllString(filepath.Base(path), "")
	name = fullExtension.ReplaceAllString(plainName(name), "")
	name = rocprofSuffix.ReplaceAllString(name, "")
	return filepath.Join(filepath.Dir(path), name)
}

// namePatternOf returns a file's plain name with each number replaced, which is what the files of all ranks share.
func namePatternOf(path string) string { return digits.ReplaceAllString(plainName(path), "0") }

// finalNameOfHiddenCopy returns the name of the profile that a hidden file will become, or "" if it is no such file.
// While rsync copies NAME, for example, it calls it .NAME.XXXXXX.
func finalNameOfHiddenCopy(path string) string {
	name := strings.TrimPrefix(filepath.Base(path), ".")
	withoutRandomSuffix := strings.TrimSuffix(name, filepath.Ext(name))
	for _, candidate := range []string{plainName(name), plainName(withoutRandomSuffix)} {
		isMacMetadata := strings.HasPrefix(candidate, "_") // macOS keeps the attributes of NAME in ._NAME.
		if !isMacMetadata && isNamedLikeProfile(candidate) {
			return candidate
		}
	}
	return ""
}

// isUnknownFormat reports whether an error says that a file could be opened, but is empty or of no known format.
func isUnknownFormat(err error) bool {
	return errors.Is(err, importkit.ErrUnknownFormat) || errors.Is(err, importkit.ErrEmpty)
}

// fileIndex holds the names of the files that were read, by which the other files are judged.
type fileIndex struct {
	stems, namePatterns map[string]bool
	// pathEndings holds each file's path, and each ending of it that starts at a directory or at the file's name.
	pathEndings map[string]bool
}

func newFileIndex() fileIndex {
	return fileIndex{stems: map[string]bool{}, namePatterns: map[string]bool{}, pathEndings: map[string]bool{}}
}

func (x fileIndex) addImported(path string) {
	x.stems[stemOf(path)] = true
	x.namePatterns[namePatternOf(path)] = true
}

func (x fileIndex) addPathEndings(path string) {
	plainPath := filepath.Join(filepath.Dir(path), plainName(path))
	parts := strings.Split(filepath.ToSlash(plainPath), "/")
	for i := range parts {
		x.pathEndings[strings.Join(parts[i:], "/")] = true
	}
}

// mayBeMissingProfile reports whether a file that was not read may hold a worker that the trace lacks.
func (x fileIndex) mayBeMissingProfile(in *input) bool {
	name := plainName(in.Path)
	isDocumentName := documentName.MatchString(name)
	isCopyOfImported := x.stems[stemOf(in.Path)] && !in.isUnlistedDir
	isNamedLikeImported := x.namePatterns[namePatternOf(in.Path)]
	switch {
	case in.explainsEmptyDir, in.wasGiven():
		return true
	case errors.Is(in.Err, errTraceInDir), errors.Is(in.Err, errArchiveAddsNothing), isCopyOfImported:
		return false
	case errors.Is(in.Err, errHidden):
		finalPath := filepath.Join(filepath.Dir(in.Path), finalNameOfHiddenCopy(in.Path))
		return !x.pathEndings[filepath.ToSlash(finalPath)]
	case isNamedLikeImported && (!isDocumentName || !isUnknownFormat(in.Err)):
		return true
	case isDocumentName:
		return false
	case !isUnknownFormat(in.Err):
		return true
	case errors.Is(in.Err, importkit.ErrEmpty), errors.Is(in.Err, importkit.ErrNotJSON):
		return profilerFileName.MatchString(name) || strings.EqualFold(filepath.Ext(name), ".json")
	}
	// A benchmark's results are often named like rocprofv3's.
	return profilerFileName.MatchString(name) && !strings.HasSuffix(name, "_results.json")
}

// isDocument reports whether a file that was not read is plainly text or settings, of which a report says nothing.
func isDocument(in *input) bool {
	name := plainName(in.Path)
	return documentName.MatchString(name) || errors.Is(in.Err, errOtherJSON) && !rankFileName.MatchString(name)
}

// warnOfSkippedFiles reports the files that were not read. Each that may be a rank's profile gets a warning, the
// documents share a note, and the rest share one harmless warning.
func (t *importTask) warnOfSkippedFiles(w *trace.Writer) {
	index := newFileIndex()
	for _, in := range t.inputs {
		if in.Err == nil {
			index.addPathEndings(in.Path)
		}
		if in.isImported() {
			index.addImported(in.Path)
		}
	}
	var harmless, documents []string
	for _, in := range t.inputs {
		switch {
		case in.Err == nil:
		case index.mayBeMissingProfile(in):
			t.warn(w, trace.Warning{
				ID:      unreadableInput,
				Message: in.errWithPath().Error() + "; it is left out",
				Advice: "If it is a rank's profile, the totals lack that rank and another may be blamed for it. " +
					"Repair it and import again, or move it out of the directory.",
			})
		case errors.Is(in.Err, errTraceInDir):
			harmless = append(harmless, in.Path+" (a Kernelight trace)")
		case isDocument(in):
			documents = append(documents, in.Path)
		default:
			harmless = append(harmless, in.Path)
		}
	}
	if len(documents) > 0 {
		t.note(fmt.Sprintf("skipped %d file(s) that are not profiles: %s", len(documents), listSome(documents, ", ")))
	}
	if len(harmless) > 0 {
		t.warn(w, trace.Warning{
			ID:      trace.SkippedInput,
			Message: fmt.Sprintf("skipped %d file(s) that add no worker: %s", len(harmless), listSome(harmless, ", ")),
			Advice:  "To read one of them, or to see why it cannot be read, name it as an input.",
		})
	}
}
