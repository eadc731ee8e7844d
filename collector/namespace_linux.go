package collector

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// inNetworkOf calls open in a process's network namespace, or for pid 0 in ours.
// A socket stays in the namespace where it was made.
func inNetworkOf(pid int, open func() error) error {
	if pid == 0 {
		return open()
	}
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return errOtherNetwork
	}
	defer theirs.Close()
	ours, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return errOtherNetwork
	}
	defer ours.Close()

	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		err, home := errOtherNetwork, true
		if unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET) == nil {
			err = open()
			home = unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET) == nil
		}
		if home { // otherwise the thread ends with this goroutine
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}
