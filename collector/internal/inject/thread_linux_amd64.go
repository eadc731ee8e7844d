package inject

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var (
	errSignalled  = errors.New("it was taking a signal")
	errThreadGone = errors.New("it had ended")
	errNoStop     = errors.New("it was busy in the kernel")
)

// stopTimeout is how long a thread may take to stop. It is not paused meanwhile.
const stopTimeout = time.Second

// whileStopped stops one thread, calls work with its registers, and lets it go. It returns the time at which it
// asked for the stop. If the thread does not stop within stopTimeout it returns errNoStop, and never calls work.
func whileStopped(ctx context.Context, tid int, work func(unix.PtraceRegs) error) (stopBegan time.Time, err error) {
	var mu sync.Mutex
	var abandoned, working bool
	done := make(chan error, 1)
	var began time.Time
	// Only the thread that attached may detach, so it waits for as long as it takes.
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		began = time.Now()
		done <- stopAndDetach(tid, func(registers unix.PtraceRegs) error {
			mu.Lock()
			working = !abandoned
			mu.Unlock()
			if !working {
				return nil
			}
			return work(registers)
		})
	}()
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	select {
	case err := <-done:
		return began, err
	case <-ctx.Done():
	}
	mu.Lock()
	abandoned = true
	begun := working
	mu.Unlock()
	if begun {
		err = <-done
		return began, err
	}
	return time.Time{}, errNoStop
}

// childInfo is siginfo_t as waitid fills it.
type childInfo struct {
	_      [2]int32
	code   int32
	_      [3]int32
	status int32
	_      [25]int32
}

// stopAndDetach makes the ptrace calls for whileStopped, with no timeout. It must run on one OS thread throughout.
// It skips work if the thread stopped for a signal, and passes that signal on.
func stopAndDetach(tid int, work func(unix.PtraceRegs) error) error {
	const trapped = 4 // CLD_TRAPPED
	// Seizing, unlike attaching, sends no SIGSTOP that could outlive us.
	if err := unix.PtraceSeize(tid); err != nil {
		return err
	}
	_ = unix.PtraceInterrupt(tid) // If it has just ended, the wait says so.
	// With WNOWAIT a signal that it stopped for stays its own, even if we are killed.
	var info childInfo
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		const options = unix.WSTOPPED | unix.WEXITED | unix.WALL | unix.WNOWAIT
		err = unix.Waitid(unix.P_PID, tid, (*unix.Siginfo)(unsafe.Pointer(&info)), options, nil)
	}
	var registers unix.PtraceRegs
	if err != nil || info.code != trapped || unix.PtraceGetRegs(tid, &registers) != nil {
		return reap(tid)
	}
	// A few calls, such as epoll_wait, fail with EINTR after any stop. They are restarted like the rest.
	inRestartableCall := int64(registers.Orig_rax) >= 0 && registers.Orig_rax != unix.SYS_CLOSE
	if inRestartableCall && -int64(registers.Rax) == int64(unix.EINTR) {
		registers.Rax = 1<<64 - restartUnlessHandled
		_ = unix.PtraceSetRegs(tid, &registers) // This fails only if it was killed.
	}
	var pendingSignal uintptr
	switch signal := unix.Signal(info.status & 0xff); {
	case info.status>>8 != unix.PTRACE_EVENT_STOP:
		pendingSignal = uintptr(signal)
		err = errSignalled
	case signal != unix.SIGTRAP:
		err = errStopped
	default:
		err = work(registers)
	}
	// unix.PtraceDetach cannot pass a signal on.
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, pendingSignal, 0, 0)
	if errno != 0 {
		return reap(tid)
	}
	return err
}

// reap hands a thread that ended while we traced it on to its real parent. It always returns errThreadGone.
func reap(tid int) error {
	for {
		if _, err := unix.Wait4(tid, nil, unix.WALL, nil); !errors.Is(err, unix.EINTR) {
			return errThreadGone
		}
	}
}
