package watch

import (
	"slices"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/proc"
)

// restartTracker keeps a scope's pids current. When one of those processes exits, a new process with the same
// command line replaces it.
type restartTracker struct {
	pids []int
	// commands holds each pid's command line from the start, or nil if there was no such process.
	commands [][]string
	// preexisting holds the processes that had one of those command lines from the start, and so are no restart.
	preexisting []int
}

// newRestartTracker notes the command lines of the scope's pids. It translates a host's pid to our own.
func newRestartTracker(scope discovery.Scope) *restartTracker {
	t := &restartTracker{}
	for _, pid := range scope.PIDs {
		for ownPID, hostPID := range scope.HostPIDs {
			if hostPID == pid && !proc.IsAlive(pid) {
				pid = ownPID
			}
		}
		command := proc.CommandLine(pid)
		t.pids = append(t.pids, pid)
		t.commands = append(t.commands, command)
		t.preexisting = append(t.preexisting, pidsRunning(command)...)
	}
	return t
}

// anyExisted reports whether any of the pids was a process at the start.
func (t *restartTracker) anyExisted() bool {
	return slices.ContainsFunc(t.commands, func(command []string) bool { return command != nil })
}

// currentPIDs returns the pids, having replaced each that has exited by its restart if there is one yet.
func (t *restartTracker) currentPIDs() []int {
	for i, command := range t.commands {
		if proc.IsAlive(t.pids[i]) {
			continue
		}
		candidates := pidsRunning(command)
		for _, pid := range candidates {
			parent, _ := proc.Parent(pid)
			isFork := slices.Contains(candidates, parent) // A fork has its parent's command line too.
			if !isFork && !slices.Contains(t.preexisting, pid) && !slices.Contains(t.pids, pid) {
				t.pids[i] = pid
				break
			}
		}
	}
	return t.pids
}

// pidsRunning returns the processes that have exactly this command line. It returns none for nil.
func pidsRunning(command []string) []int {
	if command == nil {
		return nil
	}
	runsAnother := func(pid int) bool { return !slices.Equal(proc.CommandLine(pid), command) }
	return slices.DeleteFunc(proc.AllPIDs(), runsAnother)
}
