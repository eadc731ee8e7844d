package collector

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/collector/internal/wire"
)

// socket is where a worker listens. Its name is known only in its own network namespace.
type socket struct {
	name      string
	neighbour int // any process in that namespace; 0 for ours
}

var workerAddress = regexp.MustCompile(`(?m) (` + regexp.QuoteMeta(wire.AddressPrefix) + `\w+)$`)

const socketTable = "/proc/%v/net/unix"

// workerSockets looks in the network namespace of every process that we can see.
func workerSockets() ([]socket, error) {
	own, err := os.Stat(fmt.Sprintf(socketTable, "self"))
	if err != nil {
		return nil, fmt.Errorf("cannot look for workers: %w", err)
	}
	// Each namespace has a table of its own, which unlike its link under ns/ anyone may see.
	tables, members := []os.FileInfo{own}, [][]int{nil}
	for _, pid := range allPIDs() {
		table, err := os.Stat(fmt.Sprintf(socketTable, pid))
		if err != nil {
			continue
		}
		at := slices.IndexFunc(tables, func(other os.FileInfo) bool { return os.SameFile(table, other) })
		if at < 0 {
			at, tables, members = len(tables), append(tables, table), append(members, nil)
		}
		members[at] = append(members[at], pid)
	}
	sockets := socketsBeside(0)
	for _, pids := range members[1:] {
		sockets = append(sockets, socketsBeside(oldest(pids))...) // a young one may be gone before we dial
	}
	return sockets, nil
}

func socketsBeside(neighbour int) (sockets []socket) {
	path := fmt.Sprintf(socketTable, neighbour)
	if neighbour == 0 {
		path = fmt.Sprintf(socketTable, "self")
	}
	table, _ := os.ReadFile(path) // the process may have gone
	for _, match := range workerAddress.FindAllSubmatch(table, -1) {
		// Each open connection repeats its listener's name.
		if s := (socket{string(match[1]), neighbour}); !slices.Contains(sockets, s) {
			sockets = append(sockets, s)
		}
	}
	return sockets
}

func (s socket) sharesNetworkWith(pid int) bool {
	return sameFile(fmt.Sprintf(socketTable, s.neighbour), fmt.Sprintf(socketTable, pid))
}

// innerPID returns the pid that a process has in a namespace below ours, or 0.
func innerPID(pid int) int {
	_, rest, _ := strings.Cut(string(procFile(pid, "status")), "\nNSpid:")
	line, _, _ := strings.Cut(rest, "\n")
	ids := strings.Fields(line)
	if len(ids) < 2 {
		return 0
	}
	inner, _ := strconv.Atoi(ids[len(ids)-1])
	return inner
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

// inOurContainer matters where a container shares the host's pids, and so sees its neighbours'.
func inOurContainer(pid int) bool {
	const outsideOurCgroupNamespace = ":/.."
	return containerOf(pid) == containerOf(os.Getpid()) &&
		!bytes.Contains(procFile(pid, "cgroup"), []byte(outsideOurCgroupNamespace))
}

var slurmStepTitle = regexp.MustCompile(`^slurmstepd: \[(\d+)[.+]`)

// slurmJobOf returns "" for a process that Slurm did not start.
func slurmJobOf(pid int) string {
	for _, ancestor := range lineage(pid) {
		if match := slurmStepTitle.FindSubmatch(procFile(ancestor, "cmdline")); match != nil {
			return string(match[1])
		}
	}
	return ""
}
