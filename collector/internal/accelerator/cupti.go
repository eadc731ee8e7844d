package accelerator

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/collector/internal/proc"
)

// The probe needs CUDA 12.6 or later.
const (
	minCUDAMajor = 12
	minCUDAMinor = 6
)

var (
	runtimeLibrary = regexp.MustCompile(`/libcudart(?:-\w+)?\.so\.(\d+)(?:\.(\d+)\.\d+)?`)
	cuptiLibrary   = regexp.MustCompile(`/libcupti(\.so|-)[^/]*$`)
)

// CheckCUPTI predicts whether the probe would find a usable CUPTI in a process, by repeating the search of
// libraries.c from outside. getenv reads that process's environment. The error says what to install.
func CheckCUPTI(pid int, getenv func(string) string) error {
	mapped := proc.MappedFiles(pid)
	search, err := newCUPTISearch(pid, mapped, getenv)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(mapped, cuptiLibrary.MatchString) {
		return nil
	}
	if chosen := getenv("KERNELIGHT_CUPTI"); chosen != "" {
		if strings.Contains(chosen, "/") && !search.exists(chosen) {
			return fmt.Errorf("its KERNELIGHT_CUPTI names %s, which is not there", chosen)
		}
		return nil
	}
	if slices.ContainsFunc(search.majorVersions, search.finds) {
		return nil
	}
	major := search.majorVersions[0]
	wheel := "nvidia-cuda-cupti"
	if major == 12 {
		wheel += "-cu12"
	}
	return fmt.Errorf("libcupti.so.%d is not installed; "+
		"run `pip install '%s==%[1]d.*'` in the worker's environment, then attach again", major, wheel)
}

// cuptiSearch holds what decides where the probe looks for CUPTI in one process.
type cuptiSearch struct {
	pid    int
	getenv func(string) string
	// majorVersions lists the versions of CUPTI that would do, the preferred one first.
	majorVersions []int
	// runtimeDirectory holds the process's libcudart, and sitePackages its Python packages. Either may be "".
	runtimeDirectory, sitePackages string
}

// newCUPTISearch examines a process's mapped files. It fails if its CUDA runtime is too old for the probe.
func newCUPTISearch(pid int, mapped []string, getenv func(string) string) (cuptiSearch, error) {
	search := cuptiSearch{pid: pid, getenv: getenv, majorVersions: []int{13, 12}}
	for _, file := range mapped {
		if match := runtimeLibrary.FindStringSubmatch(file); match != nil {
			major, _ := strconv.Atoi(match[1])
			minor, err := strconv.Atoi(match[2]) // A wheel's file name has no minor version.
			hasOldMinor := err == nil && major == minCUDAMajor && minor < minCUDAMinor
			if major < minCUDAMajor || hasOldMinor {
				version := strings.TrimSuffix(match[1]+"."+match[2], ".")
				return search, fmt.Errorf("it uses CUDA %s, and the probe needs 12.6 or later; "+
					"try --engine-url", version)
			}
			search.majorVersions = []int{major}
			search.runtimeDirectory = path.Dir(file)
		}
		if before, _, found := strings.Cut(file, "-packages/"); found {
			search.sitePackages = before + "-packages"
		}
	}
	return search, nil
}

// finds reports whether CUPTI of a major version is in the loader's cache, or in a directory that the probe tries.
func (s cuptiSearch) finds(major int) bool {
	name := fmt.Sprint("libcupti.so.", major)
	loaderCache, _ := os.ReadFile(proc.ResolvePath(s.pid, "/etc/ld.so.cache")) // Not every image has one.
	if bytes.Contains(loaderCache, []byte(name)) {
		return true
	}
	directories := strings.FieldsFunc(s.getenv("LD_LIBRARY_PATH"), func(r rune) bool { return r == ':' || r == ';' })
	addBelow := func(base string, relative ...string) {
		if base == "" {
			return
		}
		for _, directory := range relative {
			directories = append(directories, path.Join(base, directory))
		}
	}
	addBelow(s.runtimeDirectory, ".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64")
	addBelow(s.sitePackages, fmt.Sprintf("nvidia/cu%d/lib", major), "nvidia/cuda_cupti/lib")
	addBelow(s.getenv("CUDA_HOME"), "lib64", "extras/CUPTI/lib64")
	addBelow("/usr/local/cuda", "lib64", "extras/CUPTI/lib64")
	return slices.ContainsFunc(directories, func(directory string) bool { return s.exists(path.Join(directory, name)) })
}

// exists reports whether the process sees a file at the path.
func (s cuptiSearch) exists(file string) bool {
	resolved := proc.ResolvePath(s.pid, file)
	if _, err := os.Stat(resolved); err == nil {
		return true
	}
	// From here, an absolute symbolic link leads into our root and not the process's, so it cannot be followed.
	_, err := os.Readlink(resolved)
	return err == nil
}
