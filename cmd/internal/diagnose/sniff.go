package diagnose

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze"
)

// otherKinds lie beside logs, and may quote errors that never happened. One is read only if it looks like a log.
var otherKinds = strings.Fields(`.json .yaml .yml .toml .ini .conf .cfg .md .rst .html .csv .tsv .py .pyc .sh .go .c
	.cc .cpp .h .cu .js .ipynb .svg .arrow .png .jpg .pdf .so .bin .safetensors .pt .pprof .db .sqlite`)

// whyNotALog says why a file in a folder is passed over. It returns "" for a log, and for a file that may be one
// but cannot be looked at, since reading that will say what is wrong.
func whyNotALog(path string) string {
	name := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(path), ".gz"), ".zst")
	kind := filepath.Ext(name)
	isOtherKind := slices.Contains(otherKinds, kind) && !strings.HasSuffix(name, ".log.json")
	info, err := os.Stat(path) // Kubernetes' log folders hold links.
	switch {
	case errors.Is(err, fs.ErrNotExist) && !mayHoldLogs(path):
		return "a link to nothing"
	case err != nil:
		return ""
	case !info.Mode().IsRegular():
		return "a pipe, socket or device"
	case !isOtherKind:
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	isLog, err := analyze.LooksLikeALog(file, kind == ".json")
	switch {
	case errors.Is(err, analyze.ErrNotALog):
		return binaryFile
	case err != nil || isLog:
		return ""
	}
	return "settings, source code or data"
}

const binaryFile = "a binary file"

var packedLogs = regexp.MustCompile(`(?i)\.(log|out|err)\b|\.(tar|tgz|zip|xz|bz2|7z|lz4|journal)(\.gz|\.zst)?$`)

// mayHoldLogs reports whether a file's name says that it is a log, or an archive. If such a file cannot be
// read, a log may have been missed.
func mayHoldLogs(path string) bool {
	name := filepath.Base(path)
	return name != "a.out" && (NamedLikeALog(name) || packedLogs.MatchString(name))
}
