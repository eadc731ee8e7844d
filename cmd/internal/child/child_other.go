//go:build !linux

package child

import "syscall"

func detached() *syscall.SysProcAttr { return nil }
