package proc

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// InNetwork calls open in a process's network namespace. A socket that open creates stays in that namespace.
// It returns ErrOtherNetwork if the namespace is not ours and cannot be entered, which takes root.
func InNetwork(pid int, open func() error) error {
	if pid == OwnNetwork || SameNetwork(pid, OwnNetwork) {
		return open()
	}
	theirs, err := os.Open(Path(pid, "ns/net"))
	if err != nil {
		return ErrOtherNetwork
	}
	defer theirs.Close()
	ours, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return ErrOtherNetwork
	}
	defer ours.Close()

	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET) != nil {
			runtime.UnlockOSThread()
			result <- ErrOtherNetwork
			return
		}
		err := open()
		// A thread that cannot return to our namespace stays locked, and so ends with this goroutine.
		if unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}
