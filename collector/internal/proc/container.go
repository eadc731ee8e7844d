package proc

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// ContainerPID returns the pid that a process has in a pid namespace below ours, or 0 if it is in ours.
func ContainerPID(pid int) int {
	status, _ := read(pid, procfs.Proc.NewStatus)
	if len(status.NSpids) < 2 {
		return 0
	}
	return int(status.NSpids[len(status.NSpids)-1])
}

var containerID = regexp.MustCompile(`\b[0-9a-f]{64}\b`)

// ContainerID returns the short id that Docker, Podman and containerd put in a cgroup's path, or "".
func ContainerID(pid int) string {
	const shortLength = 12
	groups, _ := read(pid, procfs.Proc.Cgroups)
	for _, group := range groups {
		if id := containerID.FindString(group.Path); id != "" {
			return id[:shortLength]
		}
	}
	return ""
}

// InOurContainer reports whether a process is in the same container as this one. A container that shares
// the host's pids also sees the processes of the host and of other containers.
func InOurContainer(pid int) bool {
	groups, _ := read(pid, procfs.Proc.Cgroups)
	outsideOurCgroupNamespace := slices.ContainsFunc(groups, func(group procfs.Cgroup) bool {
		return strings.HasPrefix(group.Path, "/..")
	})
	return !outsideOurCgroupNamespace && ContainerID(pid) == ContainerID(os.Getpid())
}

var slurmStepTitle = regexp.MustCompile(`^slurmstepd: \[(\d+)[.+]`)

// SlurmJob returns the id of the Slurm job that a process belongs to, or "" if Slurm did not start it.
func SlurmJob(pid int) string {
	for _, ancestor := range Lineage(pid) {
		if match := slurmStepTitle.FindStringSubmatch(strings.Join(CommandLine(ancestor), " ")); match != nil {
			return match[1]
		}
	}
	return ""
}
