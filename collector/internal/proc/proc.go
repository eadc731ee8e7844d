// Package proc reads facts about this machine's processes from /proc.
//
// Processes come and go, and some belong to other users. So these functions return no errors: for a process
// that has exited or that may not be read, they give an empty result.
package proc

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

var procFS = sync.OnceValues(procfs.NewDefaultFS)

// read calls one of procfs's readers on a process. It returns false if that fails.
func read[T any](pid int, reader func(procfs.Proc) (T, error)) (value T, ok bool) {
	fs, err := procFS()
	if err != nil {
		return value, false
	}
	process, err := fs.Proc(pid)
	if err != nil {
		return value, false
	}
	value, err = reader(process)
	return value, err == nil
}

// Path returns the path of an entry in a process's directory under /proc.
func Path(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

// AllPIDs lists the processes that this process can see.
func AllPIDs() (pids []int) {
	processes, _ := procfs.AllProcs() // Discovery reports a missing /proc when it lists sockets.
	for _, process := range processes {
		pids = append(pids, process.PID)
	}
	return pids
}

// CommandLine returns a process's arguments, or the title that it has written over them.
// It returns nil for a zombie or a kernel thread.
func CommandLine(pid int) []string {
	arguments, _ := read(pid, procfs.Proc.CmdLine)
	if strings.Join(arguments, "") == "" {
		return nil
	}
	return arguments
}

// IsAlive reports whether a process exists and is not a zombie.
func IsAlive(pid int) bool { return CommandLine(pid) != nil }

// Getenv returns the value that a variable had when the process started. Setting a title can wipe the variables.
func Getenv(pid int, name string) string {
	environment, _ := read(pid, procfs.Proc.Environ)
	for _, entry := range environment {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// Parent returns the pid of a process's parent, and false if the process does not exist.
func Parent(pid int) (int, bool) {
	stat, ok := read(pid, procfs.Proc.Stat)
	return stat.PPID, ok
}

// StartTime returns when a process started, in clock ticks since the machine booted.
func StartTime(pid int) (uint64, bool) {
	stat, ok := read(pid, procfs.Proc.Stat)
	return stat.Starttime, ok
}

// oldest returns the pid of the process that started first. pids must not be empty.
func oldest(pids []int) int {
	oldestPID := pids[0]
	earliest := uint64(math.MaxUint64)
	for _, pid := range pids {
		if started, alive := StartTime(pid); alive && started < earliest {
			oldestPID = pid
			earliest = started
		}
	}
	return oldestPID
}

// Lineage returns a process followed by its ancestors, nearest first.
func Lineage(pid int) (pids []int) {
	for pid > 0 && !slices.Contains(pids, pid) {
		pids = append(pids, pid)
		pid, _ = Parent(pid)
	}
	return pids
}

// ResolvePath converts a path as another process sees it to a path that this process can open.
// The two differ if that process is in a container, or if the path is relative.
func ResolvePath(pid int, path string) string {
	base := Path(pid, "root")
	if !filepath.IsAbs(path) {
		base = Path(pid, "cwd")
	}
	if _, err := os.Stat(base); err != nil {
		return path
	}
	if resolved, err := os.Readlink(base); err == nil && sameFile(resolved, base) {
		return filepath.Join(resolved, path)
	}
	return base + "/" + path
}

// sameFile reports whether two paths both exist and lead to one file.
func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
