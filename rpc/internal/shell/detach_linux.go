package shell

import "syscall"

// detachedAttributes also has the kernel tell the child to end if we are killed.
func detachedAttributes(ending syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: ending}
}
