package child

import "syscall"

// childAttributes puts the child in its own process group, and has the kernel send it SIGTERM if its parent is
// killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}
