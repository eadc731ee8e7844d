//go:build !linux

package child

import "syscall"

func childAttributes() *syscall.SysProcAttr { return nil }
