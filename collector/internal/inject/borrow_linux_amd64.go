package inject

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// searchRest keeps the search from slowing a worker much.
	searchRest = 5 * time.Millisecond
	// lastResortAfter is when threads that would notice a stop are tried too.
	lastResortAfter = time.Second
)

// fitness ranks threads by how little a stop costs them.
type fitness int

const (
	idle      fitness = iota // nobody waits for it, and its wait resumes exactly
	busy                     // it may be the one that launches kernels
	timedWait                // its timeout would begin afresh, so it is stopped only once
	unfit                    // a stop could cut its call short, as of a write or an ioctl
)

func (p *Process) fitnessOf(tid int) fitness {
	content, _ := os.ReadFile(p.path("task", tid, "syscall"))
	fields := strings.Fields(string(content))
	if len(fields) < 7 { // running, or waiting for a page
		return busy
	}
	var call [5]uint64
	for i := range call {
		call[i], _ = strconv.ParseUint(fields[i], 0, 64)
	}
	switch number, timeout := call[0], int32(call[4]); {
	case !isIdleWait(number, call[2], call[3]):
		return unfit
	case number == unix.SYS_EPOLL_PWAIT2,
		(number == unix.SYS_EPOLL_WAIT || number == unix.SYS_EPOLL_PWAIT) && timeout >= 0:
		return timedWait
	}
	return idle
}

// search looks for a thread at a safe point.
type search struct {
	*Process
	timeout  time.Duration
	divert   func(tid int, at snapshot) error
	diverted time.Time // when the stop of that thread began
	longest  time.Duration
	hazards  map[string]int
	stopped  map[int]bool
}

func (s *search) run(ctx context.Context) error {
	s.hazards, s.stopped = map[string]int{}, map[int]bool{}
	for began := time.Now(); time.Since(began) < s.timeout; time.Sleep(searchRest) {
		if err := s.survey(); err != nil {
			return s.explain(err)
		}
		ranks := map[int]fitness{}
		for _, tid := range s.threads() {
			if f := s.fitnessOf(
				tid,
			); f < timedWait ||
				f == timedWait && !s.stopped[tid] && time.Since(began) > lastResortAfter {
				ranks[tid] = f
			}
		}
		// The main thread comes last, as it has most to do.
		for _, tid := range slices.SortedFunc(maps.Keys(ranks), func(a, b int) int { return cmp.Or(cmp.Compare(ranks[a], ranks[b]), b-a) }) {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if s.fitnessOf(tid) > ranks[tid] { // it has moved on since
				continue
			}
			err := s.try(ctx, tid)
			if errors.Is(err, errUnread) {
				err = s.try(ctx, tid)
			} else if ranks[tid] == timedWait {
				s.stopped[tid] = true
			}
			switch {
			case err == nil:
				return nil
			case errors.Is(err, errStopped):
				return err
			case errors.Is(err, unix.EPERM) && s.isLive(tid), errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EACCES):
				return s.explain(err)
			case !errors.Is(err, errUnread):
				s.hazards[err.Error()]++
			}
		}
	}
	return s.failure()
}

// isLive tells a refusal from a thread that was just ending, which the kernel reports alike.
func (s *search) isLive(tid int) bool {
	state := statusOf(s.path("task", tid, "status"))["State"]
	return state != "" && state[0] != 'Z' && state[0] != 'X'
}

// try diverts a thread if it is at a safe point.
func (s *search) try(ctx context.Context, tid int) error {
	var seen snapshot
	asked, err := whileStopped(ctx, tid, func(registers unix.PtraceRegs) (err error) {
		s.hurried = true
		defer func() { s.hurried = false }()
		if unix.Access(s.path("task", tid), unix.F_OK) != nil { // its number has gone to a stranger
			return errThreadGone
		}
		seen, err = s.takeSnapshot(tid, registers)
		if err == nil {
			err = s.hazard(seen)
		}
		if err == nil {
			err = s.divert(tid, seen)
		}
		return err
	})
	if !errors.Is(err, errNoStop) {
		s.longest = max(s.longest, time.Since(asked))
	}
	if err == nil {
		s.diverted = asked
	}
	if errors.Is(err, errUnread) { // read them now that it runs
		return cmp.Or(s.hazard(seen), err)
	}
	return err
}

func (s *search) failure() error {
	why := "every thread stayed in a system call that a stop could cut short"
	if len(s.hazards) > 0 {
		why = "when one was stopped, most often " + slices.MaxFunc(
			slices.Sorted(maps.Keys(s.hazards)),
			func(a, b string) int { return s.hazards[a] - s.hazards[b] },
		)
	}
	return fmt.Errorf(
		"no thread came to a safe point in %v, so nothing was loaded: %s; try again, or use --engine-url",
		s.timeout,
		why,
	)
}
