package gpu

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// ownProcessGroup keeps the terminal's Ctrl-C from reaching the program, so that only we end it.
func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// StoreInMemory keeps a program in memory for as long as this process lives, and returns a path that runs it.
func StoreInMemory(program []byte) (string, error) {
	descriptor, err := unix.MemfdCreate("kernelight-nvml", unix.MFD_CLOEXEC)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(descriptor), "kernelight-nvml")
	defer file.Close() // Linux runs no file that is open for writing.
	if _, err := file.Write(program); err != nil {
		return "", err
	}
	readOnly, err := unix.Open(fmt.Sprint("/proc/self/fd/", descriptor), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), readOnly), err
}
