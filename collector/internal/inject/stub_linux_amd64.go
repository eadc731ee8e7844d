package inject

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"

	"golang.org/x/sys/unix"
)

// stubArguments tells the stub in collector/probe/src/stub.c what to do, and must match the offsets there. The stub
// copies it to a page of its own, and puts a stubResult after it.
type stubArguments struct {
	// Page is the address at which the stub maps its page. BlockedSignals is the mask for the new thread.
	Page, BlockedSignals uint64
	// These are the addresses of pthread_create, pthread_detach, __errno_location, dlopen, dlsym and dlerror.
	Create, Detach, Errno, Open, Symbol, LoadError uint64
	// Entry names the function to call, in the library at Path.
	Entry [32]byte
	Path  [256]byte
}

// stubResult is what the stub and the new thread write to that page.
type stubResult struct {
	_           uint64        // the new thread's id
	CreateError uint64        // the result of pthread_create
	Returned    unix.Timespec // when the diverted thread went back to its work
	Loaded      uint64        // nonzero once the new thread has finished
	Problem     [1024]byte    // what went wrong in that thread, as a C string
}

const (
	stubSection = ".kernelight_stub"
	entryName   = "kernelight_start_late"
	// glibc's own two signals must get through, or a setuid would wait for us.
	programSignals = ^uint64(0) &^ (1<<(32-1) | 1<<(33-1))
	redZone        = 128 // A function may use this many bytes below the stack pointer.
	syscallSize    = 2   // The kernel steps back this far to restart a system call.
)

// newStubArguments finds the glibc functions that the stub calls, and a free address for its page. It leaves Path
// empty.
func (p *Process) newStubArguments() (*stubArguments, error) {
	a := &stubArguments{BlockedSignals: programSignals}
	copy(a.Entry[:], entryName)
	for name, address := range map[string]*uint64{
		"pthread_create": &a.Create, "pthread_detach": &a.Detach, "__errno_location": &a.Errno,
		"dlopen": &a.Open, "dlsym": &a.Symbol, "dlerror": &a.LoadError,
	} {
		library := p.findObject(func(o *object) bool { return o.isGlibc() && o.symbolAddress(name) != 0 })
		if library == nil {
			return nil, errors.New("it has not loaded glibc's " + name + ", which --inject needs; use --engine-url")
		}
		*address = library.symbolAddress(name)
	}
	// We must know the page's address beforehand. Linux itself puts nothing this low unless asked.
	const lowest, highest, maxTries = 1 << 44, 5 << 44, 100
	for range maxTries {
		a.Page = (lowest + rand.Uint64N(highest-lowest)) &^ (pageSize - 1)
		if p.mappingAt(a.Page) == nil {
			return a, nil
		}
	}
	return nil, errors.New("its address space is nearly all taken, as under a sanitizer; " +
		"launch it with `kernelight run`")
}

// findRoomForStub returns the address of size bytes of padding, after the code of an object that is never unloaded.
func (p *Process) findRoomForStub(size int) (uint64, error) {
	program := p.executable()
	for _, isPermanent := range []func(*object) bool{
		(*object).isLibc, (*object).isLoader, func(o *object) bool { return o == program },
		func(o *object) bool { return o.isGlibc() && o.inode != 0 || permanentLibraryName.MatchString(o.name) },
	} {
		for _, o := range p.objects {
			if !isPermanent(o) {
				continue
			}
			start := o.codeEnd - uint64(size)
			if l, err := o.headers(); err != nil || l.usedCodeEnd > start {
				continue
			}
			// Reading the page brings it into memory before any thread has to wait for that.
			if p.read(start, make([]byte, size)) == nil {
				return start, nil
			}
		}
	}
	return 0, errors.New("none of its libraries has room for the code that loads the probe; " +
		"launch it with `kernelight run`")
}

// divert writes the stub and its arguments into the process, and points a stopped thread at the stub. Until that
// last step it writes only where nothing reads, so it is safe to be killed at any point.
func (a *stubArguments) divert(tid int, at snapshot, stub []byte, stubAddress uint64) error {
	block, err := binary.Append(littleEndian.AppendUint64(nil, at.Rip), littleEndian, a)
	if err != nil {
		return err
	}
	registers := at.PtraceRegs
	registers.Rsp = at.Rsp - redZone - uint64(len(block))
	registers.Rip = stubAddress + syscallSize
	if _, err := unix.PtracePokeText(tid, uintptr(stubAddress), stub); err != nil {
		return err
	}
	if _, err := unix.PtracePokeData(tid, uintptr(registers.Rsp), block); err != nil {
		return err
	}
	return unix.PtraceSetRegs(tid, &registers)
}
