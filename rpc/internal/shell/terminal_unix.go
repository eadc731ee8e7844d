//go:build !windows

package shell

import (
	"os/exec"
	"syscall"
)

// AtTerminal is Detached for a command that may have to read the terminal, as
// a ProxyCommand can. It must then stay in our process group, so it ignores
// the signals that end a capture instead, which ssh respects.
func AtTerminal(words ...string) *exec.Cmd {
	command := exec.Command("/bin/sh", append([]string{"-c", `trap '' INT TERM HUP; exec "$@"`, "sh"}, words...)...)
	command.SysProcAttr = detachedAttributes(syscall.SIGKILL)
	command.SysProcAttr.Setpgid = false
	return command
}
