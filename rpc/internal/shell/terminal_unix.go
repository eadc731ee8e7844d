//go:build !windows

package shell

import (
	"os/exec"
	"syscall"
)

// AtTerminal is Detached for a command that may have to read the terminal, as a ProxyCommand can. Such a command must
// stay in our process group. So it is started with the signals that end a capture ignored, and ssh leaves them so.
func AtTerminal(words ...string) *exec.Cmd {
	command := exec.Command("/bin/sh", append([]string{"-c", `trap '' INT TERM HUP; exec "$@"`, "sh"}, words...)...)
	command.SysProcAttr = detachedAttributes(syscall.SIGKILL)
	command.SysProcAttr.Setpgid = false
	return command
}
