//go:build !linux && !windows

package shell

import "syscall"

func detached(syscall.Signal) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
