package shell

import "syscall"

// detachedAttributes puts a child in its own process group, and has the kernel send it a signal if we are killed.
func detachedAttributes(onParentDeath syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: onParentDeath}
}
