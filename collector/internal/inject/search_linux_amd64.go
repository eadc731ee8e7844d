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
	// searchInterval is the rest between two rounds of the search, which keeps it from slowing a worker much.
	searchInterval = 5 * time.Millisecond
	// timedWaitDelay is how long the search goes on before it also tries threads that would notice a stop.
	timedWaitDelay = time.Second
)

// stopCost ranks threads by how much a stop would disturb them, from least to most.
type stopCost int

const (
	costIdle      stopCost = iota // Nobody waits for the thread, and its wait resumes exactly.
	costBusy                      // It is running, and may be the thread that launches kernels.
	costTimedWait                 // Its timeout would begin afresh, so it is stopped only once.
	costUnsafe                    // A stop could cut its system call short, as with a write or an ioctl.
)

// stopCostOf judges a thread by the system call that it is in now.
func (p *Process) stopCostOf(tid int) stopCost {
	const numberAndArguments = 7
	content, _ := os.ReadFile(p.path("task", tid, "syscall"))
	fields := strings.Fields(string(content))
	if len(fields) < numberAndArguments { // The thread is running, or waiting for a page.
		return costBusy
	}
	var call [5]uint64 // the call's number, and its first four arguments
	for i := range call {
		call[i], _ = strconv.ParseUint(fields[i], 0, 64)
	}
	number := call[0]
	if !isIdleWait(number, call[2], call[3]) {
		return costUnsafe
	}
	isEpollWait := number == unix.SYS_EPOLL_WAIT || number == unix.SYS_EPOLL_PWAIT
	hasTimeout := int32(call[4]) >= 0
	if number == unix.SYS_EPOLL_PWAIT2 || isEpollWait && hasTimeout {
		return costTimedWait
	}
	return costIdle
}

// threadSearch looks for a thread at a safe point, and diverts the first that it finds.
type threadSearch struct {
	*Process
	timeout time.Duration
	divert  func(tid int, at snapshot) error

	divertedAt   time.Time // when the stop of the diverted thread began
	longestPause time.Duration
	// unsafeReasons counts the reasons why stopped threads could not be used.
	unsafeReasons   map[string]int
	timedWaitsTried map[int]bool
}

// run tries the threads round after round, until one has been diverted or the timeout has passed.
func (s *threadSearch) run(ctx context.Context) error {
	s.unsafeReasons = map[string]int{}
	s.timedWaitsTried = map[int]bool{}
	began := time.Now()
	for time.Since(began) < s.timeout {
		if err := s.refreshMappings(); err != nil {
			return s.explainError(err)
		}
		diverted, err := s.tryEachThread(ctx, time.Since(began) > timedWaitDelay)
		if diverted || err != nil {
			return err
		}
		time.Sleep(searchInterval)
	}
	return s.timeoutError()
}

// tryEachThread makes one round, from the thread that is cheapest to stop. An error means that the search must end.
func (s *threadSearch) tryEachThread(ctx context.Context, includeTimedWaits bool) (diverted bool, err error) {
	costs := map[int]stopCost{}
	for _, tid := range s.threads() {
		cost := s.stopCostOf(tid)
		if cost < costTimedWait || cost == costTimedWait && includeTimedWaits && !s.timedWaitsTried[tid] {
			costs[tid] = cost
		}
	}
	// Among equals, the main thread comes last, because it has most to do.
	cheapestFirst := func(a, b int) int { return cmp.Or(cmp.Compare(costs[a], costs[b]), b-a) }
	for _, tid := range slices.SortedFunc(maps.Keys(costs), cheapestFirst) {
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		if s.stopCostOf(tid) > costs[tid] { // It has entered another call since.
			continue
		}
		err := s.tryThread(ctx, tid)
		if errors.Is(err, errPagesNotCached) { // They have been cached now.
			err = s.tryThread(ctx, tid)
		} else if costs[tid] == costTimedWait {
			s.timedWaitsTried[tid] = true
		}
		switch {
		case err == nil:
			return true, nil
		case errors.Is(err, errStopped):
			return false, err
		case errors.Is(err, unix.EPERM) && s.threadIsAlive(tid),
			errors.Is(err, unix.ENOSYS),
			errors.Is(err, unix.EACCES):
			return false, s.explainError(err)
		case !errors.Is(err, errPagesNotCached):
			s.unsafeReasons[err.Error()]++
		}
	}
	return false, nil
}

// threadIsAlive reports whether a thread exists and is not ending. The kernel refuses to trace an ending thread with
// the same error as for a lack of rights.
func (s *threadSearch) threadIsAlive(tid int) bool {
	state := readStatus(s.path("task", tid, "status"))["State"]
	return state != "" && state[0] != 'Z' && state[0] != 'X'
}

// tryThread stops a thread, and diverts it if it is at a safe point. Otherwise the error says why it was not.
func (s *threadSearch) tryThread(ctx context.Context, tid int) error {
	var state snapshot
	stopBegan, err := whileStopped(ctx, tid, func(registers unix.PtraceRegs) (err error) {
		s.cacheOnly = true
		defer func() { s.cacheOnly = false }()
		if unix.Access(s.path("task", tid), unix.F_OK) != nil { // Its id now belongs to a thread of another process.
			return errThreadGone
		}
		state, err = s.takeSnapshot(tid, registers)
		if err == nil {
			err = s.checkSafePoint(state)
		}
		if err == nil {
			err = s.divert(tid, state)
		}
		return err
	})
	if !errors.Is(err, errNoStop) {
		s.longestPause = max(s.longestPause, time.Since(stopBegan))
	}
	if err == nil {
		s.divertedAt = stopBegan
	}
	if errors.Is(err, errPagesNotCached) { // Unwinding again caches them, now that the thread runs.
		return cmp.Or(s.checkSafePoint(state), err)
	}
	return err
}

// timeoutError explains a search that found no thread, by the most frequent reason.
func (s *threadSearch) timeoutError() error {
	reason := "every thread stayed in a system call that a stop could cut short"
	if len(s.unsafeReasons) > 0 {
		byCount := func(a, b string) int { return s.unsafeReasons[a] - s.unsafeReasons[b] }
		mostFrequent := slices.MaxFunc(slices.Sorted(maps.Keys(s.unsafeReasons)), byCount)
		reason = "when one was stopped, most often " + mostFrequent
	}
	return fmt.Errorf("no thread came to a safe point in %v, so nothing was loaded: %s; try again, or use --engine-url",
		s.timeout, reason)
}
