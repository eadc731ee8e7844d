package collector

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// procFile returns nothing for a process that has gone or is hidden.
func procFile(pid int, name string) []byte {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return content
}

func parentOf(pid int) (int, bool) {
	stat := procFile(pid, "stat")
	// The command's name comes first, in brackets, and may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 2 {
		return 0, false
	}
	parent, err := strconv.Atoi(fields[1])
	return parent, err == nil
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

var containerID = regexp.MustCompile(`\b[0-9a-f]{64}\b`)

// containerOf returns the short id that Docker, Podman and containerd put in a cgroup's path.
func containerOf(pid int) string {
	const shortLength = 12
	if id := containerID.Find(procFile(pid, "cgroup")); id != nil {
		return string(id[:shortLength])
	}
	return ""
}
