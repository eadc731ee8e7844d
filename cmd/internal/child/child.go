// Package child runs this same binary in another role.
package child

import (
	"os"
	"os/exec"
)

// Self returns a command that runs kernelight with the arguments. Ctrl-C does
// not reach it: its parent decides when it ends.
func Self(arguments ...string) *exec.Cmd {
	path, err := os.Executable()
	command := exec.Command(path, arguments...)
	if err != nil {
		command.Err = err
	}
	command.SysProcAttr = childAttributes()
	return command
}
