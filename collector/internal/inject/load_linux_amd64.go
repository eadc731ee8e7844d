package inject

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	// loadTimeout allows for the new thread waiting behind another's dlopen.
	loadTimeout = 30 * time.Second
	// lockTimeout bounds the wait for another injection, because any process in the namespace may hold that lock.
	lockTimeout = 10 * time.Second
)

// Load loads the first of the probe's builds that suits the process, and starts it. It looks for a thread at a safe
// point for up to searchTimeout, and does not touch the process until everything else is ready. The pause is the
// longest that any thread was kept from its work.
func (p *Process) Load(
	ctx context.Context,
	builds iter.Seq2[[]byte, error],
	searchTimeout time.Duration,
) (pause time.Duration, err error) {
	arguments, err := p.newStubArguments()
	if err != nil {
		return 0, err
	}
	library, stub, err := p.chooseBuild(builds)
	if err != nil {
		return 0, err
	}
	stubAddress, err := p.findRoomForStub(len(stub))
	if err != nil {
		return 0, err
	}
	unlock := p.lockInjection(ctx)
	defer unlock()
	if err := p.refreshMappings(); err != nil {
		return 0, p.explainError(err)
	}
	if slices.ContainsFunc(p.maps, func(m *procfs.ProcMap) bool { return strings.Contains(m.Pathname, ProbePrefix) }) {
		return 0, nil // Another injection came first.
	}
	path, remove, err := p.installLibrary(library, len(arguments.Path)-1)
	if err != nil {
		return 0, err
	}
	defer remove()
	copy(arguments.Path[:], path)

	divert := func(tid int, at snapshot) error { return arguments.divert(tid, at, stub, stubAddress) }
	s := threadSearch{Process: p, timeout: searchTimeout, divert: divert}
	if err := s.run(ctx); err != nil {
		return s.longestPause, err
	}
	r, err := p.waitForResult(arguments.Page + uint64(binary.Size(arguments)))
	return max(s.longestPause, time.Unix(r.Returned.Unix()).Sub(s.divertedAt)), err
}

// lockInjection waits until no other injection into the same mount namespace is running, or for lockTimeout. It
// locks the namespace's file, which is the same one from the host and from inside a container.
func (p *Process) lockInjection(ctx context.Context) (unlock func()) {
	lock, err := os.Open(p.path("ns", "mnt"))
	if err != nil {
		return func() {}
	}
	for began := time.Now(); time.Since(began) < lockTimeout && ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if !errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			break
		}
	}
	return func() { _ = lock.Close() }
}

// waitForResult polls the stub's result in the process's memory, until the probe has loaded or failed to. It takes
// no context, because the library's file must stay until it has been opened.
func (p *Process) waitForResult(address uint64) (r stubResult, err error) {
	content := make([]byte, binary.Size(r))
	for began := time.Now(); time.Since(began) < loadTimeout; time.Sleep(time.Millisecond) {
		if p.read(address, content) != nil { // The stub has not mapped its page yet.
			if err := p.refreshMappings(); err != nil {
				return r, p.explainError(err)
			}
			continue
		}
		if _, err := binary.Decode(content, littleEndian, &r); err != nil {
			return r, err
		}
		problem, _, _ := bytes.Cut(r.Problem[:], []byte{0})
		switch {
		case r.Returned.Sec == 0: // The diverted thread is still in the stub.
		case r.CreateError != 0:
			return r, fmt.Errorf("it could not start a thread for the probe: %w; "+
				"it may be at its limit of threads or memory", unix.Errno(r.CreateError))
		case r.Loaded != 0 && len(problem) > 0:
			return r, fmt.Errorf("it could not load the probe: %s", problem)
		case r.Loaded != 0:
			return r, nil
		}
	}
	return r, cmp.Or(
		p.checkInjectable(),
		fmt.Errorf("it had not loaded the probe after %v; another of its threads may be stuck in dlopen", loadTimeout),
	)
}
