// Package jobs runs the browser's slow work, such as reading a trace, in the background.
//
// One goroutine owns the browser's state, and only that goroutine may call a Runner. A job never changes that state
// itself. It returns a function, which the Runner calls later on the owning goroutine.
package jobs

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
)

// Kind says what a job does. A tab may define kinds of its own.
type Kind string

// These are the kinds that more than one part of the browser refers to.
const (
	Open     Kind = "open"     // opens the trace
	Refresh  Kind = "refresh"  // takes a new snapshot of a live recording
	Overview Kind = "overview" // lays out all of one worker's events
	Detail   Kind = "detail"   // lays out one worker's events around the visible range
	Analysis Kind = "analysis" // runs the analyzers
	Logs     Kind = "logs"     // diagnoses the logs
	Seek     Kind = "seek"     // finds an event to select
	Explain  Kind = "explain"  // finds the launch and the stack of the selected event
	Measure  Kind = "measure"  // sums the marked range
	Export   Kind = "export"   // writes a file
)

// Key identifies a job. Only one job runs under each key.
type Key struct {
	Kind Kind
	// Worker is set for the kinds that run once for each worker.
	Worker int32
}

// Func is the background work of a job. It may return a function that applies its result, even together with an error.
type Func func(ctx context.Context) (apply func(), err error)

// Hooks connects a Runner to the browser. They are called on the owning goroutine.
type Hooks struct {
	// Retain is called as a job starts, to keep the trace that it reads open. Its result is called when the job ends.
	Retain func() (release func())
	// OnError is called with the error of a job that was not cancelled.
	OnError func(error)
	// OnPanic is called if a job panics. Without recovering, the terminal would be left in raw mode.
	OnPanic func(error)
}

// Runner starts jobs and applies their results.
type Runner struct {
	ctx   context.Context
	stop  context.CancelFunc
	hooks Hooks
	// active holds the jobs whose results are still wanted.
	active map[Key]*job
	// unfinished also counts the jobs that were cancelled and have not ended yet.
	unfinished int
	running    sync.WaitGroup
	ready      chan struct{}

	mu       sync.Mutex
	finished []*job
}

// job is one run of a Func, and then its outcome.
type job struct {
	key      Key
	cancel   context.CancelFunc
	release  func()
	apply    func()
	err      error
	panicErr error
}

// NewRunner returns a runner whose jobs are all cancelled when ctx ends.
func NewRunner(ctx context.Context, hooks Hooks) *Runner {
	r := &Runner{hooks: hooks, active: map[Key]*job{}, ready: make(chan struct{}, 1)}
	r.ctx, r.stop = context.WithCancel(ctx)
	return r
}

// Start runs a job in the background, and cancels any earlier job of the same kind.
func (r *Runner) Start(kind Kind, work Func) { r.StartKey(Key{Kind: kind}, work) }

// StartKey runs a job in the background, and cancels any earlier job with the same key.
func (r *Runner) StartKey(key Key, work Func) {
	r.Cancel(key)
	if r.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(r.ctx)
	j := &job{key: key, cancel: cancel, release: r.hooks.Retain()}
	r.active[key] = j
	r.unfinished++
	r.running.Go(func() {
		defer func() {
			if cause := recover(); cause != nil {
				j.panicErr = fmt.Errorf("the browser has a bug: %v\n%s", cause, debug.Stack())
			}
			cancel()
			r.markFinished(j)
		}()
		j.apply, j.err = work(ctx)
	})
}

// markFinished hands a job that has ended to the owning goroutine, and wakes Wait.
func (r *Runner) markFinished(j *job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = append(r.finished, j)
	select {
	case r.ready <- struct{}{}:
	default:
	}
}

// Cancel stops the job with the given key, if there is one, and discards its result.
func (r *Runner) Cancel(key Key) {
	if j := r.active[key]; j != nil {
		j.cancel()
		delete(r.active, key)
	}
}

// CancelAllExcept cancels every job that is not of one of the given kinds.
func (r *Runner) CancelAllExcept(kinds ...Kind) {
	for key := range r.active {
		if !slices.Contains(kinds, key.Kind) {
			r.Cancel(key)
		}
	}
}

// Has reports whether any job of a kind is active.
func (r *Runner) Has(kind Kind) bool { return r.Count(kind) > 0 }

// HasKey reports whether the job with a key is active.
func (r *Runner) HasKey(key Key) bool { return r.active[key] != nil }

// HasAny reports whether any job at all is active.
func (r *Runner) HasAny() bool { return len(r.active) > 0 }

// Count returns the number of active jobs of a kind.
func (r *Runner) Count(kind Kind) (count int) {
	for key := range r.active {
		if key.Kind == kind {
			count++
		}
	}
	return count
}

// Busy reports whether any job has not been collected yet, even a cancelled one.
func (r *Runner) Busy() bool { return r.unfinished > 0 }

// Wait blocks until some job has finished, and reports false if the runner is stopped first.
// Unlike the other methods, it may be called from any goroutine.
func (r *Runner) Wait() bool {
	select {
	case <-r.ready:
		return true
	case <-r.ctx.Done():
		return false
	}
}

// Collect applies the results of the jobs that have finished and were not cancelled.
func (r *Runner) Collect() {
	r.mu.Lock()
	finished := r.finished
	r.finished = nil
	r.mu.Unlock()
	for _, j := range finished {
		r.unfinished--
		j.release()
		if j.panicErr != nil {
			r.hooks.OnPanic(j.panicErr)
		}
		if r.active[j.key] != j {
			continue
		}
		delete(r.active, j.key)
		if j.err != nil && r.ctx.Err() == nil {
			r.hooks.OnError(j.err)
		}
		if j.apply != nil {
			j.apply()
		}
	}
}

// Close cancels every job, and waits until they have all ended.
func (r *Runner) Close() {
	r.stop()
	r.running.Wait()
	r.Collect()
}
