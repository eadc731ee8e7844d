package inject

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	minFreeStack = 64 << 10  // The stub and pthread_create need far less.
	maxStackRead = 256 << 10 // Copying more would lengthen the stop. A deeper stack is not unwound.
	// A thread begins in two frames of the C library: clone and start_thread, or their like for main.
	startupFrames = 2
)

var (
	errInLoader      = errors.New("it was in the dynamic loader")
	errInAllocator   = errors.New("it was in the allocator")
	errInLibc        = errors.New("it was in the C library, and may have held one of its locks")
	errInHandler     = errors.New("it was in a signal handler")
	errUnusableStack = errors.New("its stack was nearly full, or not the thread's own")
)

// snapshot is a thread as it was when it stopped.
type snapshot struct {
	unix.PtraceRegs
	stack []byte // from Rsp up
}

// takeSnapshot copies a stopped thread's stack. It fails if that stack has no room for the stub, or is not the one
// that the thread began with.
func (p *Process) takeSnapshot(tid int, registers unix.PtraceRegs) (snapshot, error) {
	s := snapshot{PtraceRegs: registers}
	m := p.mappingAt(s.Rsp)
	if m == nil || s.Rsp-uint64(m.StartAddr) < minFreeStack {
		return s, errUnusableStack
	}
	top := uint64(m.EndAddr)
	if tid != p.pid || m.Pathname != "[stack]" {
		// glibc puts a thread's descriptor at the top of its stack. A coroutine's stack has none.
		if s.Fs_base <= s.Rsp || s.Fs_base >= top {
			return s, errUnusableStack
		}
		top = s.Fs_base
	}
	s.stack = make([]byte, min(top-s.Rsp, maxStackRead))
	return s, p.read(s.Rsp, s.stack)
}

// unwind returns the objects that the thread's frames are in, innermost first.
func (p *Process) unwind(s snapshot) (frames []*object, err error) {
	registers := [registerCount + 1]uint64{
		s.Rax, s.Rdx, s.Rcx, s.Rbx, s.Rsi, s.Rdi, s.Rbp, s.Rsp,
		s.R8, s.R9, s.R10, s.R11, s.R12, s.R13, s.R14, s.R15, s.Rip,
	}
	value := func(at location) (uint64, bool) {
		if at.register > cfaRegister {
			return 0, false
		}
		address := registers[at.register] + at.offset
		if !at.indirect {
			return address, true
		}
		if address < s.Rsp || address-s.Rsp+8 > uint64(len(s.stack)) {
			return 0, false
		}
		return littleEndian.Uint64(s.stack[address-s.Rsp:]), true
	}
	// A return address is moved back by one, because a call can be its function's last instruction.
	for code := s.Rip; ; code = registers[returnAddress] - 1 {
		o := p.objectAt(code)
		if o == nil {
			return frames, errCannotUnwind
		}
		frames = append(frames, o)
		rules, err := o.rulesAt(code)
		switch {
		case err != nil || rules.outermost:
			return frames, err
		case rules.signal:
			return frames, errInHandler
		}
		base, known := value(rules.cfa)
		if !known || base <= registers[stackPointer] || base-s.Rsp > uint64(len(s.stack)) {
			return frames, errCannotUnwind
		}
		registers[cfaRegister] = base
		callers := registers
		callers[stackPointer] = base
		callers[returnAddress] = 0
		for register, at := range rules.saved {
			if at == nil {
				continue
			}
			if saved, known := value(*at); known { // Otherwise an epilogue has popped it already.
				callers[register] = saved
			}
		}
		registers = callers
	}
}

// checkSafePoint returns nil if the thread could call pthread_create where it stands, and otherwise the reason why
// not. It must not be inside the loader, an allocator, or a part of glibc that may hold a lock.
func (p *Process) checkSafePoint(s snapshot) error {
	frames, err := p.unwind(s)
	switch {
	case errors.Is(err, errPagesNotCached):
		return err
	case slices.ContainsFunc(frames, (*object).isLoader):
		return errInLoader
	case err != nil:
		return err
	}
	if last := len(frames) - 1; !frames[last].isGlibc() {
		frames = frames[:last] // It is the program's _start.
	}
	for range startupFrames {
		if last := len(frames) - 1; last > 0 && frames[last].isGlibc() {
			frames = frames[:last]
		}
	}
	if s.waitsWithoutLock() {
		for len(frames) > 1 && frames[0].isGlibc() {
			frames = frames[1:]
		}
	}
	for _, o := range frames {
		switch {
		case o.isGlibc(): // glibc is at work, or has called back into the program.
			return errInLibc
		case o.layout.definesMalloc:
			return errInAllocator
		}
	}
	return nil
}

// These are the kernel's own codes for a call that it will restart, unless a signal's handler runs first.
const (
	firstRestartCode     = 512
	restartUnlessHandled = 514
	lastRestartCode      = 516
)

// waitsWithoutLock reports whether the thread was asleep in a call that glibc
// never makes while it holds a lock of malloc's, or of its list of threads.
func (s snapshot) waitsWithoutLock() bool {
	code := -int64(s.Rax)
	return code >= firstRestartCode && code <= lastRestartCode && isIdleWait(s.Orig_rax, s.Rsi, s.Rdx)
}

// isIdleWait reports whether a system call only waits, and can be restarted with no harm. It takes the call's
// number, and its second and third arguments.
func isIdleWait(call, second, third uint64) bool {
	const futexCommand, futexWait, futexWaitBitset = 0x7f, 0, 9
	switch call {
	case unix.SYS_FUTEX:
		// Conditions and semaphores wait in these ways. A lock waits for another value.
		return second&futexCommand == futexWaitBitset || second&futexCommand == futexWait && uint32(third) == 0
	case unix.SYS_POLL, unix.SYS_PPOLL, unix.SYS_SELECT, unix.SYS_PSELECT6,
		unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2,
		unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_PAUSE, unix.SYS_RT_SIGSUSPEND,
		unix.SYS_READ, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_WAIT4, unix.SYS_WAITID:
		return true
	}
	return false
}
