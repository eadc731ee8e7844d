package tui

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
)

// slot names a job. A new job cancels the one that held its slot.
type slot struct {
	task   string
	worker int32
}

// work runs apart from the browser, and returns what is then to be done to it.
type work func(ctx context.Context) (apply func(), err error)

type job struct {
	slot   slot
	cancel context.CancelFunc
	run    *run // that it reads, and that must stay open meanwhile
	apply  func()
	err    error
	panic  error
}

type jobs struct {
	ctx     context.Context
	stop    context.CancelFunc
	current map[slot]*job
	pending int           // with those that were cancelled and have yet to end
	ready   chan struct{} // signals that some have finished

	mu       sync.Mutex
	finished []*job
}

func (j *jobs) busy() bool { return j.pending > 0 }

func (j *jobs) has(task string) bool { return j.count(task) > 0 }

func (j *jobs) count(task string) (n int) {
	for s := range j.current {
		if s.task == task {
			n++
		}
	}
	return n
}

func (j *jobs) cancel(s slot) {
	if old := j.current[s]; old != nil {
		old.cancel()
		delete(j.current, s)
	}
}

func (b *browser) start(task string, do work) { b.startIn(slot{task: task}, do) }

func (b *browser) startIn(s slot, do work) {
	j := &b.jobs
	j.cancel(s)
	if j.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(j.ctx)
	started := &job{slot: s, cancel: cancel, run: b.run}
	j.current[s], j.pending, b.run.users = started, j.pending+1, b.run.users+1
	go func() {
		defer func() {
			if cause := recover(); cause != nil { // or the terminal would stay raw
				started.panic = fmt.Errorf("the browser has a bug: %v\n%s", cause, debug.Stack())
			}
			cancel()
			j.mu.Lock()
			defer j.mu.Unlock()
			j.finished = append(j.finished, started)
			select {
			case j.ready <- struct{}{}:
			default:
			}
		}()
		started.apply, started.err = do(ctx)
	}()
}

// collect applies the results of the jobs that have finished.
func (b *browser) collect() {
	j := &b.jobs
	j.mu.Lock()
	finished := j.finished
	j.finished = nil
	j.mu.Unlock()
	for _, done := range finished {
		j.pending--
		done.run.release()
		if done.panic != nil {
			b.fail(done.panic)
		}
		if j.current[done.slot] != done {
			continue
		}
		delete(j.current, done.slot)
		if done.err != nil && j.ctx.Err() == nil {
			b.complain("%v", done.err)
		}
		if done.apply != nil {
			done.apply()
		}
	}
}

// close ends every job, and then lets go of the trace.
func (b *browser) close() {
	for b.jobs.stop(); b.jobs.busy(); b.collect() {
		<-b.jobs.ready
	}
	b.run.release()
}
