package collector

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// mappedFiles returns the paths of what a process has mapped, as it sees them.
func mappedFiles(pid int) (paths []string) {
	for line := range strings.Lines(string(procFile(pid, "maps"))) {
		if at := strings.IndexByte(line, '/'); at >= 0 {
			paths = append(paths, strings.TrimSuffix(line[at:], "\n"))
		}
	}
	return slices.Compact(paths)
}

// usesCUDA leaves out the launchers that only import PyTorch, which loads the driver without starting it.
func usesCUDA(pid int) bool {
	if vendorOfRuntime(pid).name != nvidia {
		return false
	}
	_, noDevice := os.Stat(seenBy(pid, "/dev/nvidiactl")) // as under WSL
	return noDevice != nil || bytes.Contains(procFile(pid, "maps"), []byte(" /dev/nvidia"))
}

var (
	runtimeName = regexp.MustCompile(`/libcudart(?:-\w+)?\.so\.(\d+)(?:\.(\d+)\.\d+)?`)
	cuptiName   = regexp.MustCompile(`/libcupti(\.so|-)[^/]*$`)
)

// checkCUPTI foresees, from outside, whether the probe's search in libraries.c would succeed.
func checkCUPTI(pid int, getenv func(string) string) error {
	mapped := mappedFiles(pid)
	exists := func(name string) bool {
		_, err := os.Stat(seenBy(pid, name))
		if err != nil { // an absolute link leads into our root, not its own
			_, err = os.Readlink(seenBy(pid, name))
		}
		return err == nil
	}
	majors, runtime, packages := []int{13, 12}, "", ""
	for _, name := range mapped {
		if match := runtimeName.FindStringSubmatch(name); match != nil {
			major, _ := strconv.Atoi(match[1])
			if minor, err := strconv.Atoi(match[2]); major < 12 || major == 12 && err == nil && minor < 6 {
				return fmt.Errorf(
					"it uses CUDA %s, and the probe needs 12.6 or later; try --engine-url",
					strings.TrimSuffix(match[1]+"."+match[2], "."),
				)
			}
			majors, runtime = []int{major}, path.Dir(name)
		}
		if before, _, found := strings.Cut(name, "-packages/"); found {
			packages = before + "-packages"
		}
	}
	if slices.ContainsFunc(mapped, cuptiName.MatchString) {
		return nil
	}
	if chosen := getenv("KERNELIGHT_CUPTI"); chosen != "" {
		if strings.Contains(chosen, "/") && !exists(chosen) {
			return fmt.Errorf("its KERNELIGHT_CUPTI names %s, which is not there", chosen)
		}
		return nil
	}
	cache, _ := os.ReadFile(seenBy(pid, "/etc/ld.so.cache")) // not every image has one
	for _, major := range majors {
		name := fmt.Sprint("libcupti.so.", major)
		folders := strings.FieldsFunc(getenv("LD_LIBRARY_PATH"), func(r rune) bool { return r == ':' || r == ';' })
		for _, beside := range [][]string{
			{runtime, ".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64"},
			{packages, fmt.Sprintf("nvidia/cu%d/lib", major), "nvidia/cuda_cupti/lib"},
			{getenv("CUDA_HOME"), "lib64", "extras/CUPTI/lib64"},
			{"/usr/local/cuda", "lib64", "extras/CUPTI/lib64"},
		} {
			for _, folder := range beside[1:] {
				if beside[0] != "" {
					folders = append(folders, path.Join(beside[0], folder))
				}
			}
		}
		if bytes.Contains(cache, []byte(name)) ||
			slices.ContainsFunc(folders, func(folder string) bool { return exists(path.Join(folder, name)) }) {
			return nil
		}
	}
	wheel := "nvidia-cuda-cupti"
	if majors[0] == 12 {
		wheel += "-cu12"
	}
	return fmt.Errorf(
		"libcupti.so.%d is not installed; run `pip install '%s==%[1]d.*'` in the worker's environment, then attach again",
		majors[0],
		wheel,
	)
}
