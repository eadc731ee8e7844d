package collector

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// procFile returns nothing for a process that has gone or is hidden.
func procFile(pid int, name string) []byte {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return content
}

func allPIDs() (pids []int) {
	entries, _ := os.ReadDir("/proc") // Discover has already reported a missing /proc
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// variable returns what a process's environment held at launch, if its title has not wiped that.
func variable(pid int, name string) string {
	for entry := range strings.SplitSeq(string(procFile(pid, "environ")), "\x00") {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// seenBy returns our way to a path as a process sees it, which differs if that is in a container.
func seenBy(pid int, path string) string {
	start := fmt.Sprintf("/proc/%d/root", pid)
	if !filepath.IsAbs(path) {
		start = fmt.Sprintf("/proc/%d/cwd", pid)
	}
	if _, err := os.Stat(start); err != nil {
		return path
	}
	if resolved, err := os.Readlink(start); err == nil && sameFile(resolved, start) {
		return filepath.Join(resolved, path)
	}
	return start + "/" + path
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// statField returns a number from /proc/PID/stat, counting fields as proc(5) does.
func statField(pid, number int) (int, bool) {
	stat := procFile(pid, "stat")
	// The second is the command's name, in brackets, and may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < number-2 {
		return 0, false
	}
	value, err := strconv.Atoi(fields[number-3])
	return value, err == nil
}

func parentOf(pid int) (int, bool) { return statField(pid, 4) }

// startTimeOf is in clock ticks since the machine started.
func startTimeOf(pid int) (int, bool) { return statField(pid, 22) }

func oldest(pids []int) int {
	first, earliest := pids[0], math.MaxInt
	for _, pid := range pids {
		if started, alive := startTimeOf(pid); alive && started < earliest {
			first, earliest = pid, started
		}
	}
	return first
}

// lineage returns a process and its ancestors.
func lineage(pid int) (pids []int) {
	for pid > 0 && !slices.Contains(pids, pid) {
		pids = append(pids, pid)
		pid, _ = parentOf(pid)
	}
	return pids
}

func commandLine(pid int) []string {
	line := strings.TrimRight(string(procFile(pid, "cmdline")), "\x00")
	if line == "" {
		return nil
	}
	return strings.Split(line, "\x00")
}
