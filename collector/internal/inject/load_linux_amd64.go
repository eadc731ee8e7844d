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
	// loadTime allows for the new thread waiting behind another's dlopen.
	loadTime = 30 * time.Second
	turnTime = 10 * time.Second
)

// Load loads the first of some builds of the probe that suits the process, and
// starts it. The process is not touched until all else is ready. The pause is
// the longest that any thread was kept from its work.
func (p *Process) Load(ctx context.Context, builds iter.Seq2[[]byte, error], searchTimeout time.Duration) (pause time.Duration, err error) {
	o, err := p.newOrders()
	if err != nil {
		return 0, err
	}
	library, stub, err := p.chooseBuild(builds)
	if err != nil {
		return 0, err
	}
	stubAddress, err := p.roomFor(len(stub))
	if err != nil {
		return 0, err
	}
	defer p.awaitTurn(ctx)()
	if err := p.survey(); err != nil {
		return 0, p.explain(err)
	}
	if slices.ContainsFunc(p.maps, func(m *procfs.ProcMap) bool { return strings.Contains(m.Pathname, ProbePrefix) }) {
		return 0, nil // another injection came first
	}
	path, remove, err := p.place(library, len(o.Path)-1)
	if err != nil {
		return 0, err
	}
	defer remove()
	copy(o.Path[:], path)

	s := search{Process: p, timeout: searchTimeout, divert: func(tid int, at snapshot) error { return o.divert(tid, at, stub, stubAddress) }}
	if err := s.run(ctx); err != nil {
		return s.longest, err
	}
	r, err := p.awaitReport(o.Page + uint64(binary.Size(o)))
	return max(s.longest, time.Unix(r.Returned.Unix()).Sub(s.diverted)), err
}

// awaitTurn keeps two injections apart. A namespace's file is the same one from
// the host and from inside, and anyone there may lock it, so the wait has an end.
func (p *Process) awaitTurn(ctx context.Context) (done func()) {
	lock, err := os.Open(p.path("ns", "mnt"))
	if err != nil {
		return func() {}
	}
	for began := time.Now(); time.Since(began) < turnTime && ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if !errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			break
		}
	}
	return func() { _ = lock.Close() }
}

// awaitReport takes no context: the library's file must stay until it has been opened.
func (p *Process) awaitReport(address uint64) (r report, err error) {
	content := make([]byte, binary.Size(r))
	for began := time.Now(); time.Since(began) < loadTime; time.Sleep(time.Millisecond) {
		if p.read(address, content) != nil { // the page is not there yet
			if err := p.survey(); err != nil {
				return r, p.explain(err)
			}
			continue
		}
		if _, err := binary.Decode(content, little, &r); err != nil {
			return r, err
		}
		problem, _, _ := bytes.Cut(r.Problem[:], []byte{0})
		switch {
		case r.Returned.Sec == 0:
		case r.CreateError != 0:
			return r, fmt.Errorf(
				"it could not start a thread for the probe: %w; it may be at its limit of threads or memory",
				unix.Errno(r.CreateError),
			)
		case r.Loaded != 0 && len(problem) > 0:
			return r, fmt.Errorf("it could not load the probe: %s", problem)
		case r.Loaded != 0:
			return r, nil
		}
	}
	return r, cmp.Or(
		p.obstacle(),
		fmt.Errorf("it had not loaded the probe after %v; another of its threads may be stuck in dlopen", loadTime),
	)
}
