package shell

import "syscall"

// detachedAttributes puts a child in its own process group.
func detachedAttributes(syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
