package collector

import "slices"

// succession keeps a scope's pids alive: when one exits, a new process with the same command line takes its place.
type succession struct {
	pids     []int
	commands [][]string
	rivals   []int // that had such a command line from the start
}

func newSuccession(scope Scope) *succession {
	s := &succession{}
	for _, pid := range scope.PIDs {
		for inner, outer := range scope.HostPIDs {
			if outer == pid && commandLine(pid) == nil {
				pid = inner
			}
		}
		s.pids, s.commands = append(s.pids, pid), append(s.commands, commandLine(pid))
		s.rivals = append(s.rivals, running(commandLine(pid))...)
	}
	return s
}

func (s *succession) current() []int {
	for i, command := range s.commands {
		if command == nil || commandLine(s.pids[i]) != nil {
			continue
		}
		alike := running(command)
		for _, pid := range alike {
			// A fork has its parent's command line too.
			if parent, _ := parentOf(
				pid,
			); !slices.Contains(alike, parent) && !slices.Contains(s.rivals, pid) &&
				!slices.Contains(s.pids, pid) {
				s.pids[i] = pid
				break
			}
		}
	}
	return s.pids
}

func running(command []string) []int {
	return slices.DeleteFunc(
		allPIDs(),
		func(pid int) bool { return command == nil || !slices.Equal(commandLine(pid), command) },
	)
}
