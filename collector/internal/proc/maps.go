package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// MappedFiles returns the paths of the libraries and other files that a process has mapped, as it sees them.
// It does not use procfs.Proc.ProcMaps, which changes a path that has two spaces in a row.
func MappedFiles(pid int) (paths []string) {
	table, _ := os.ReadFile(Path(pid, "maps"))
	for line := range strings.Lines(string(table)) {
		if start := strings.IndexByte(line, '/'); start >= 0 {
			paths = append(paths, strings.TrimSuffix(line[start:], "\n"))
		}
	}
	return slices.Compact(paths)
}

// HasMapped reports whether a process has mapped a file whose path contains the text.
func HasMapped(pid int, text string) bool {
	return slices.ContainsFunc(MappedFiles(pid), func(path string) bool { return strings.Contains(path, text) })
}

var sitePackages = regexp.MustCompile(`^(/.*?/(?:site|dist)-packages)/`)

// SitePackages returns the directories from which a Python process has loaded native modules, as paths that
// this process can open.
func SitePackages(pid int) []string {
	var directories []string
	for _, path := range MappedFiles(pid) {
		if match := sitePackages.FindStringSubmatch(path); match != nil && !slices.Contains(directories, match[1]) {
			directories = append(directories, match[1])
		}
	}
	for i, directory := range directories {
		directories[i] = ResolvePath(pid, directory)
	}
	return directories
}

// PythonPackageVersion returns the version of a package that is installed for a Python process, or "".
func PythonPackageVersion(pid int, name string) string {
	for _, directory := range SitePackages(pid) {
		if matches, _ := filepath.Glob(fmt.Sprintf("%s/%s-[0-9]*.dist-info", directory, name)); len(matches) == 1 {
			return strings.TrimSuffix(strings.TrimPrefix(filepath.Base(matches[0]), name+"-"), ".dist-info")
		}
	}
	return ""
}
