//go:build !linux

package gpu

import (
	"errors"
	"syscall"
)

// ownProcessGroup changes nothing, because kernelight-nvml runs only on Linux.
func ownProcessGroup() *syscall.SysProcAttr { return nil }

// StoreInMemory fails, because it needs Linux.
func StoreInMemory([]byte) (string, error) { return "", errors.ErrUnsupported }
