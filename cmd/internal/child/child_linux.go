package child

import "syscall"

// detached also has the kernel tell the child to end if its parent is killed.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}
