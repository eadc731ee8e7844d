package shell

import "syscall"

// detached also has the kernel tell the child to end if we are killed.
func detached(ending syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: ending}
}
