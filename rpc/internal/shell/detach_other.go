//go:build !linux && !windows

package shell

import "syscall"

// detachedAttributes puts a child in its own process group.
func detachedAttributes(syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
