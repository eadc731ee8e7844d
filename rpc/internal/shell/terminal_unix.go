//go:build !windows

package shell

import "os/exec"

// AtTerminal is Detached for a command that may have to read the terminal, as
// a ProxyCommand can. It must then stay in our process group, so it ignores
// Ctrl-C instead, which ssh respects.
func AtTerminal(words ...string) *exec.Cmd {
	command := Detached(append([]string{"/bin/sh", "-c", `trap '' INT; exec "$@"`, "sh"}, words...)...)
	command.SysProcAttr.Setpgid = false
	return command
}
