package proc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// OwnNetwork stands for this process's network namespace, where a function takes a pid to name a namespace.
const OwnNetwork = 0

// ErrOtherNetwork means that a process is in a network namespace that this process may not enter.
var ErrOtherNetwork = errors.New("it is in another network namespace")

// socketTable returns the path of the list of Unix sockets in a process's network namespace. Each namespace has
// a table of its own, which anyone may see, unlike the link under ns/. So the table identifies the namespace.
func socketTable(pid int) string {
	if pid == OwnNetwork {
		// /proc/self follows the main thread, which InNetwork may have moved to another namespace for a moment.
		return "/proc/thread-self/net/unix"
	}
	return Path(pid, "net/unix")
}

// Networks returns OwnNetwork, followed by one process from each other visible network namespace.
// It chooses the oldest process, because a young one may exit before its namespace is entered.
func Networks() ([]int, error) {
	ownTable, err := os.Stat(socketTable(OwnNetwork))
	if err != nil {
		return nil, fmt.Errorf("cannot look for workers: %w", err)
	}
	type namespace struct {
		table os.FileInfo
		pids  []int
	}
	var others []namespace
	for _, pid := range AllPIDs() {
		if pid == os.Getpid() { // Its main thread may be in another namespace for a moment, in InNetwork.
			continue
		}
		table, err := os.Stat(socketTable(pid))
		if err != nil || os.SameFile(table, ownTable) {
			continue
		}
		i := slices.IndexFunc(others, func(other namespace) bool { return os.SameFile(table, other.table) })
		if i < 0 {
			i = len(others)
			others = append(others, namespace{table: table})
		}
		others[i].pids = append(others[i].pids, pid)
	}
	networks := []int{OwnNetwork}
	for _, other := range others {
		networks = append(networks, oldest(other.pids))
	}
	return networks, nil
}

// SameNetwork reports whether two processes are in one network namespace.
func SameNetwork(a, b int) bool { return sameFile(socketTable(a), socketTable(b)) }

// UnixSockets returns the distinct names that begin with the prefix, among the Unix sockets in a process's
// network namespace. It does not use procfs.FS.NetUNIX, which rejects the whole table if any program has put
// a line break in the name of a socket.
func UnixSockets(pid int, prefix string) (names []string) {
	table, _ := os.ReadFile(socketTable(pid))
	for line := range strings.Lines(string(table)) {
		name := strings.TrimSuffix(line[strings.LastIndexByte(line, ' ')+1:], "\n")
		// Each open connection repeats the name of its listener.
		if strings.HasPrefix(name, prefix) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
