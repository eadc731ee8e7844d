package inject

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"

	"golang.org/x/sys/unix"
)

// orders tell the stub in collector/probe/src/stub.c what to do. It copies them
// to a page of their own, and puts its report after them.
type orders struct {
	Page, BlockedSignals                           uint64
	Create, Detach, Errno, Open, Symbol, LoadError uint64
	Entry                                          [32]byte
	Path                                           [256]byte
}

type report struct {
	_           uint64
	CreateError uint64
	Returned    unix.Timespec
	Loaded      uint64
	Problem     [1024]byte
}

const (
	stubSection = ".kernelight_stub"
	entryName   = "kernelight_start_late"
	// glibc's own two signals must get through, or a setuid would wait for us.
	programSignals = ^uint64(0) &^ (1<<(32-1) | 1<<(33-1))
	redZone        = 128 // below the stack pointer, and still a function's own
	syscallSize    = 2
)

func (p *Process) newOrders() (*orders, error) {
	o := &orders{BlockedSignals: programSignals}
	copy(o.Entry[:], entryName)
	for name, address := range map[string]*uint64{
		"pthread_create": &o.Create, "pthread_detach": &o.Detach, "__errno_location": &o.Errno,
		"dlopen": &o.Open, "dlsym": &o.Symbol, "dlerror": &o.LoadError,
	} {
		library := p.objectThat(func(o *object) bool { return o.isGlibc() && o.symbol(name) != 0 })
		if library == nil {
			return nil, errors.New("it has not loaded glibc's " + name + ", which --inject needs; use --engine-url")
		}
		*address = library.symbol(name)
	}
	// We must know the page's address beforehand. Linux itself puts nothing this low unless asked.
	const lowest, highest = 1 << 44, 5 << 44
	for range 100 {
		o.Page = (lowest + rand.Uint64N(highest-lowest)) &^ (pageSize - 1)
		if p.mappingAt(o.Page) == nil {
			return o, nil
		}
	}
	return nil, errors.New(
		"its address space is nearly all taken, as under a sanitizer; launch it with `kernelight run`",
	)
}

// roomFor finds so many bytes past the end of some code that is never unloaded.
func (p *Process) roomFor(size int) (uint64, error) {
	program := p.program()
	for _, lasts := range []func(*object) bool{
		(*object).isLibc, (*object).isLoader, func(o *object) bool { return o == program },
		func(o *object) bool { return o.isGlibc() && o.inode != 0 || lastingName.MatchString(o.name) },
	} {
		for _, o := range p.objects {
			if !lasts(o) {
				continue
			}
			start := o.codeEnd - uint64(size)
			// Reading it brings the page in before any thread has to wait for that.
			if l, err := o.headers(); err == nil && l.usedCodeEnd <= start && p.read(start, make([]byte, size)) == nil {
				return start, nil
			}
		}
	}
	return 0, errors.New(
		"none of its libraries has room for the code that loads the probe; launch it with `kernelight run`",
	)
}

// divert sends a stopped thread to the stub. Until the last step it has written only where nothing reads.
func (o *orders) divert(tid int, at snapshot, stub []byte, stubAddress uint64) error {
	block, err := binary.Append(little.AppendUint64(nil, at.Rip), little, o)
	if err != nil {
		return err
	}
	registers := at.PtraceRegs
	registers.Rsp, registers.Rip = at.Rsp-redZone-uint64(len(block)), stubAddress+syscallSize
	if _, err := unix.PtracePokeText(tid, uintptr(stubAddress), stub); err != nil {
		return err
	}
	if _, err := unix.PtracePokeData(tid, uintptr(registers.Rsp), block); err != nil {
		return err
	}
	return unix.PtraceSetRegs(tid, &registers)
}
